//! Where a lane's gateway comes from: the simulator, or OpenShell's Helm chart.

pub mod chart;
pub mod connect;
mod forward;
pub mod helm;
pub mod install;
mod layout;
pub mod leftovers;
mod mutual_tls;
pub mod openshift;
pub mod simulator;
mod tunnels;
pub mod uninstall;

pub use sandbox_harness_core::policy::lane::RELEASE;

pub use self::forward::{Forward, Ports};
pub use self::helm::Helm;
