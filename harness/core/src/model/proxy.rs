//! What a run's command is told about the gateway proxy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::names::RunId;

/// Holds a [`Detour`], as JSON.
pub const PROXY_VARIABLE: &str = "SANDBOX_E2E_PROXY";

/// How a command's calls have been led through the gateway proxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detour {
    pub run: RunId,
    /// The socket of the lane's supervisor.
    pub socket: PathBuf,
    /// The variables that lead to the proxy.
    pub proxied: BTreeMap<String, String>,
    /// What those were before. The harness's own calls use these, so that no removal depends on the proxy.
    pub direct: BTreeMap<String, Option<String>>,
}
