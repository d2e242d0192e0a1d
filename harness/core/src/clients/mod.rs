//! One client for each outside thing: the OpenShell CLI, Kubernetes and the environment.

pub mod cli;
pub mod control;
pub mod environment;
pub mod explorer;
pub mod gateway;
pub mod kubernetes;
pub mod settings;
pub mod state_folder;
