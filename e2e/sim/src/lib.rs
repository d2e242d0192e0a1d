//! A simulator of OpenShell: its CLI and gateway, the Agent Sandbox controller, and a node.
//!
//! It exists so that the harness can be tried anywhere, and can be shown to catch faults.
//! Kubernetes is never simulated: the daemon needs a real API server. Its sandboxes are plain
//! processes in a scratch folder, **with no isolation**.
//!
//! The [`cli`] is configured by its environment, which travels with each request, so one daemon
//! serves clients with different faults. See [`Behaviour`].

mod behaviour;
pub mod cli;
mod controller;
mod daemon;
mod gateway;
mod kubelet;
mod node;
mod objects;
mod protocol;

pub use behaviour::Behaviour;
pub use daemon::{Ready, serve};
pub use objects::sandbox_crd;
