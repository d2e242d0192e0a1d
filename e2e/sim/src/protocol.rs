//! What the CLI sends to the gateway and the node, and what they answer.
//!
//! A request is one line of JSON. The gateway answers with a JSON `Result`, and the node with frames.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::scratch::SandboxFiles;
use crate::{Behaviour, Ready};

pub(crate) type Labels = BTreeMap<String, String>;
pub(crate) type Variables = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope<T> {
    pub(crate) token: String,
    pub(crate) request: T,
}

/// A request to the gateway.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) behaviour: Behaviour,
    pub(crate) workspace: String,
    pub(crate) operation: Operation,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Operation {
    Create(Spec),
    List { selector: String, all_workspaces: bool },
    On { name: String, action: Action },
    Workspace(WorkspaceOperation),
    Provider(ProviderOperation),
    Profile { global: bool, operation: ProfileOperation },
}

/// An operation on a sandbox that exists.
#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    Get,
    Locate,
    AwaitProvisioned(Duration),
    Stop,
    Start,
    Delete,
    SetPolicy(Value),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum WorkspaceOperation {
    Create { name: String, labels: Labels },
    Get(String),
    List { selector: String },
    Delete(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ProviderOperation {
    /// With the values of its credentials.
    Create(Provider, Variables),
    Get(String),
    List {
        all_workspaces: bool,
    },
    Delete(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ProfileOperation {
    Import(Value),
    List,
    Export(String),
    Delete(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) name: Option<String>,
    pub(crate) labels: Labels,
    pub(crate) env: Variables,
    pub(crate) image: Option<String>,
    pub(crate) command: Vec<String>,
    pub(crate) providers: Vec<String>,
    pub(crate) policy: Option<Value>,
}

/// A sandbox, with the fields of the real CLI's JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) created_at: String,
    pub(crate) current_policy_version: u32,
    pub(crate) id: String,
    pub(crate) labels: Labels,
    pub(crate) name: String,
    pub(crate) phase: Phase,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(crate) provisioning: Value,
    pub(crate) resource_version: u64,
    pub(crate) workspace: String,
}

/// A workspace, with the fields of the real CLI's JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Workspace {
    pub(crate) created_at: String,
    pub(crate) id: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: Labels,
    pub(crate) name: String,
    pub(crate) resource_version: u64,
    pub(crate) status: WorkspaceStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum WorkspaceStatus {
    Active,
    Terminating,
}

/// A provider, with the fields of the real CLI's JSON. Those leave out the values of its keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Provider {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) config_keys: Vec<String>,
    pub(crate) credential_keys: Vec<String>,
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) resource_version: u64,
    pub(crate) r#type: String,
    pub(crate) workspace: String,
}

/// A time as the real CLI prints it.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', "")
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

/// What the CLI needs to reach into a sandbox.
#[derive(Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) record: Record,
    pub(crate) files: SandboxFiles,
    /// The namespace and name of its Pod.
    pub(crate) pod: (String, String),
    pub(crate) node: Option<Ready>,
}

/// A request to the node. `stdin_bytes` raw bytes follow its line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Exec {
    pub(crate) pod: (String, String),
    pub(crate) command: Vec<String>,
    pub(crate) env: Variables,
    pub(crate) workdir: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) stdin_bytes: usize,
}

/// The first byte of each frame that the node answers with. A big-endian `u32` length follows, then the data.
pub(crate) mod frame {
    pub(crate) const STDOUT: u8 = 1;
    pub(crate) const STDERR: u8 = 2;
    /// The last frame. Its one byte is the exit status.
    pub(crate) const EXIT: u8 = 3;
    /// The last frame. Its text says why the command could not run.
    pub(crate) const FAILURE: u8 = 4;
}

/// An error with a gRPC status, worded as the real CLI prints it.
pub(crate) enum Status {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    Internal,
}

impl Status {
    pub(crate) fn error(self, message: impl fmt::Display) -> anyhow::Error {
        let code = match self {
            Self::InvalidArgument => "Client specified an invalid argument",
            Self::NotFound => "Some requested entity was not found",
            Self::AlreadyExists => "Some entity that we attempted to create already exists",
            Self::FailedPrecondition => "The system is not in a state required for the operation's execution",
            Self::Internal => "Internal error",
        };
        anyhow::anyhow!("code: '{code}', message: \"{message}\"")
    }
}
