//! What the CLI and the daemon say to each other: one line of JSON each way.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Behaviour;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// The daemon runs commands, and any local user can reach a loopback port.
    pub(crate) token: String,
    pub(crate) behaviour: Behaviour,
    pub(crate) workspace: String,
    pub(crate) operation: Operation,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    Create(Spec),
    List { selector: String },
    CreateWorkspace(String),
    DeleteWorkspace(String),
    On { name: String, action: Action },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    Get,
    AwaitProvisioned,
    Stop,
    Start,
    Delete,
    Exec {
        command: Vec<String>,
        timeout_seconds: u64,
    },
    /// Asks where the sandbox's files and its main process's log are.
    Locate,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) name: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) command: Vec<String>,
}

/// The fields are in the order in which the real CLI prints them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) created_at: String,
    pub(crate) current_policy_version: u32,
    pub(crate) id: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) name: String,
    pub(crate) phase: Phase,
    pub(crate) resource_version: u64,
    pub(crate) workspace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Provisioning,
    Ready,
    Stopping,
    Stopped,
    Starting,
    Completed,
    Error,
    Deleting,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Deletion {
    Accepted,
    /// The gateway dropped its record without having deleted a resource.
    NothingDeleted,
    AlreadyAbsent,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Executed {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) home: PathBuf,
    pub(crate) log: PathBuf,
}

/// An error with a gRPC status, worded as the real CLI prints it.
pub(crate) enum Status {
    InvalidArgument,
    NotFound,
    FailedPrecondition,
    Internal,
}

impl Status {
    pub(crate) fn error(self, message: impl fmt::Display) -> anyhow::Error {
        let code = match self {
            Self::InvalidArgument => "Client specified an invalid argument",
            Self::NotFound => "Some requested entity was not found",
            Self::FailedPrecondition => "The system is not in a state required for the operation's execution",
            Self::Internal => "Internal error",
        };
        anyhow::anyhow!("code: '{code}', message: \"{message}\"")
    }
}
