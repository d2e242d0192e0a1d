//! A sandbox as the gateway reports it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize};

/// The gateway's record of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The gateway's id. A name can be reused; an id cannot.
    pub id: String,
    /// The name, which is unique in its workspace.
    pub name: String,
    /// The workspace.
    pub workspace: String,
    /// The phase.
    pub phase: Phase,
    /// The labels, except the ownership label that the harness adds when a test chooses the name.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The exit status of the main process, once that has ended.
    ///
    /// Gateways before 0.1 do not report it. `wait_for_exit`
    /// finds it out on those too.
    #[serde(default)]
    pub exit_code: Option<i32>,
    /// When it was created, to the second and by the gateway's clock.
    #[serde(default, deserialize_with = "time_if_readable")]
    pub created_at: Option<SystemTime>,
    /// Whether the gateway is waiting for its driver, and meanwhile refuses to stop, start or delete it.
    #[serde(default, rename = "provisioning", deserialize_with = "is_pending")]
    pub operation_pending: bool,
    /// Why the sandbox's policy or providers were rejected (0.1 and later). It does not start until they are mended.
    #[serde(flatten, deserialize_with = "rejection")]
    pub configuration_error: Option<String>,
}

/// Reads the rejection from the record's admission, or else from its conditions.
fn rejection<'de, D: Deserializer<'de>>(other_fields: D) -> Result<Option<String>, D::Error> {
    let fields = serde_json::Value::deserialize(other_fields)?;
    let admission = &fields["configuration_admission"];
    let mut conditions = fields["conditions"].as_array().into_iter().flatten();
    let message = if admission["state"] == "rejected" {
        Some(&admission["error"])
    } else {
        conditions.find(|found| found["reason"] == "ConfigurationInvalid").map(|found| &found["message"])
    };
    Ok(message.map(|message| message.as_str().unwrap_or_default().into()))
}

fn is_pending<'de, D: Deserializer<'de>>(provisioning: D) -> Result<bool, D::Error> {
    Ok(serde_json::Value::deserialize(provisioning)?["driver_operation_pending"] == true)
}

/// Reads a time as the CLI prints it.
pub(crate) fn time_if_readable<'de, D: Deserializer<'de>>(printed: D) -> Result<Option<SystemTime>, D::Error> {
    Ok(serde_json::Value::deserialize(printed)?.as_str().and_then(|text| humantime::parse_rfc3339_weak(text).ok()))
}

/// Where a sandbox is in its life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// Being created.
    Provisioning,
    /// Running, and taking commands.
    Ready,
    /// On its way to [`Stopped`](Self::Stopped).
    Stopping,
    /// Not running; its workspace is kept.
    Stopped,
    /// On its way back to [`Ready`](Self::Ready).
    Starting,
    /// On its way to [`Suspended`](Self::Suspended) (0.1.6 and later).
    Suspending,
    /// Paused, with its memory kept (0.1.6 and later).
    Suspended,
    /// Its main process ended with status 0 (0.1 and later).
    Completed,
    /// It failed. Before 0.1, any end of the main process leads here.
    Error,
    /// Being deleted.
    Deleting,
    /// Any other phase, as the gateway spells it.
    #[serde(untagged)]
    Other(String),
}

impl Phase {
    /// Whether the main process has ended, or never started.
    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Error | Self::Completed)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(name) => f.write_str(name),
            known => fmt::Debug::fmt(known, f),
        }
    }
}
