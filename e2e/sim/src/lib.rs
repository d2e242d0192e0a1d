//! A simulator of OpenShell: its CLI and gateway, the Agent Sandbox controller, and a node.
//!
//! It lets the harness run on any machine, and shows that the harness catches faults. Kubernetes is
//! never simulated: the servers need a real API server. Sandboxes are plain processes in a scratch
//! folder. They can [write only there](confinement), and have no other isolation.
//!
//! The [`cli`] reads its settings from the environment and sends them with each request, so one
//! gateway can serve clients that ask for different faults. See [`Behaviour`]. The gateway speaks
//! the real one's gRPC, so the real SDKs can call it too. Their calls get the gateway's own settings.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

/// Writes a line with a timestamp to the server's log, which is its stderr.
macro_rules! log {
    ($($message:tt)*) => {
        eprintln!("{} {}", humantime::format_rfc3339_millis(std::time::SystemTime::now()), format_args!($($message)*))
    };
}

mod behaviour;
pub mod cli;
pub mod confinement;
mod controller;
mod credential;
mod daemon;
mod gateway;
mod grpc;
mod node;
mod objects;
mod policy;
mod protocol;
mod scratch;
mod server;

pub use behaviour::{Behaviour, HOST};
pub use daemon::{Part, serve, serve_part};
pub use objects::sandbox_crd;
pub use scratch::cut_session;
pub use server::Ready;
