//! The records that the CLI and the gateway share, and the node's protocol.
//!
//! A request to the node is one line of JSON, and it answers with frames. For the gateway, see [`crate::grpc`].

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Ready;
use crate::scratch::SandboxFiles;

pub(crate) type Labels = BTreeMap<String, String>;
pub(crate) type Variables = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope<T> {
    pub(crate) token: String,
    pub(crate) request: T,
}

impl<T: Serialize> Envelope<T> {
    pub(crate) fn line(&self) -> serde_json::Result<Vec<u8>> {
        Ok(format!("{}\n", serde_json::to_string(self)?).into())
    }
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) configuration_admission: Option<Admission>,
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

/// What 0.1 says of a sandbox's policy and providers before it starts the workload.
#[derive(Clone, Serialize, Deserialize, prost::Message)]
pub(crate) struct Admission {
    #[prost(string, tag = "1")]
    pub(crate) state: String,
    #[prost(string, tag = "2")]
    pub(crate) error: String,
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

/// A sandbox template or a secret.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Asset {
    pub(crate) kind: AssetKind,
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) workspace: String,
    pub(crate) labels: Labels,
    pub(crate) created_at: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum AssetKind {
    Template,
    Secret,
}

impl fmt::Display for AssetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Template => "sandbox template",
            Self::Secret => "secret",
        })
    }
}

/// A time as the real CLI prints it.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', "")
}

/// The numbers are those of the gateway's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, prost::Enumeration)]
pub(crate) enum Phase {
    Provisioning = 1,
    Ready = 2,
    Error = 3,
    Deleting = 4,
    Stopping = 6,
    Stopped = 7,
    Starting = 8,
    Completed = 9,
}

pub(crate) enum Deletion {
    Completed,
    /// The sandbox with this id is on its way out.
    Accepted {
        id: String,
    },
    /// There was no such thing, or the gateway dropped its record without having deleted a resource.
    NothingDeleted,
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
