//! One client for each outside thing: the OpenShell CLI, Kubernetes and the environment.

pub(crate) mod cli;
pub(crate) mod control;
pub(crate) mod environment;
pub(crate) mod gateway;
pub(crate) mod kubernetes;
pub(crate) mod settings;
