//! Where a lane's gateway comes from: the simulator, or OpenShell's Helm chart.

pub mod chart;
pub mod connect;
mod forward;
mod helm;
pub mod install;
mod layout;
pub mod leftovers;
pub mod openshift;
pub mod simulator;
pub mod uninstall;

pub use self::chart::RELEASE;
pub use self::forward::{Forward, Ports};
pub use self::helm::Helm;
