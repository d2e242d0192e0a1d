//! Where a lane's gateway comes from: the simulator, or OpenShell's Helm chart.

pub mod chart;
pub mod connect;
pub mod database;
pub mod install;
mod labels;
mod mutual_tls;
pub mod openshift;
mod recipe;
pub mod simulator;
pub mod test_fixtures;
mod uninstall;
mod values;
