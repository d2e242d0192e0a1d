//! Where a lane's gateway comes from: the simulator, or OpenShell's Helm chart.

pub mod chart;
mod forward;
mod leftovers;
pub mod openshift;
pub mod release;
pub mod simulator;
