//! The steps that undo a lane, as they are stored. `teardown` carries them out.

use std::collections::BTreeSet;

use sandbox_harness_core::model::names::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layout::Layout;
use crate::Provider;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum TeardownStep {
    Cluster {
        provider: Provider,
    },
    Namespace {
        name: String,
    },
    /// The ConfigMap and the Lease of [`in_cluster`](super::in_cluster).
    ClusterRecord {
        lease: RunId,
    },
    AgentSandbox(Installed),
    Grant(Grant),
    /// The lane's own PostgreSQL.
    Database,
    /// Its relay Pod.
    Relay,
    Release(Release),
}

/// The installation of Agent Sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    /// The manifest's path or URL.
    pub source: String,
    /// The kind, name and namespace of each object in it.
    pub objects: Vec<Value>,
}

/// A binding of the lane's own. `oc adm policy` would edit one that others share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// `None` for managed workspaces. One ClusterRoleBinding then names the account in each of their namespaces.
    pub namespace: Option<String>,
    pub account: String,
}

/// The Helm release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub layout: Layout,
    /// The UIDs of the objects that looked like the release's before it was installed.
    pub there_before: BTreeSet<String>,
    /// Set once the release has proved to be this lane's, so that leftovers are worth looking for.
    pub uninstalling: bool,
}
