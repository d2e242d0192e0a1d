//! Where a lane's gateway comes from: the simulator, or OpenShell's Helm chart.

pub mod chart;
mod chart_install;
pub mod connect;
pub mod database;
pub mod install;
mod labels;
mod login;
mod mutual_tls;
pub mod openshift;
mod reroute;
mod route;
pub mod simulator;
pub mod test_fixtures;
mod uninstall;
mod values;
