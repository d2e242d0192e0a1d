//! Kinds of Kubernetes object, and the metadata that the harness reads of them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A kind of Kubernetes object, with the parts of its URL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    /// Such as `Pod`.
    pub name: &'static str,
    /// Such as `v1` or `batch/v1`.
    pub api_version: &'static str,
    /// Such as `pods`.
    pub plural: &'static str,
}

#[expect(missing_docs, reason = "the names say it all")]
impl Kind {
    pub const PVC: Self = Self::new("PersistentVolumeClaim", "v1", "persistentvolumeclaims");
    pub const DEPLOYMENT: Self = Self::new("Deployment", "apps/v1", "deployments");
    pub const EVENT: Self = Self::new("Event", "v1", "events");
    pub const JOB: Self = Self::new("Job", "batch/v1", "jobs");
    pub const LEASE: Self = Self::new("Lease", "coordination.k8s.io/v1", "leases");
    pub const NAMESPACE: Self = Self::new("Namespace", "v1", "namespaces");
    pub const NETWORK_POLICY: Self = Self::new("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies");
    pub const NODE: Self = Self::new("Node", "v1", "nodes");
    pub const PERSISTENT_VOLUME: Self = Self::new("PersistentVolume", "v1", "persistentvolumes");
    pub const POD: Self = Self::new("Pod", "v1", "pods");
    pub const REPLICA_SET: Self = Self::new("ReplicaSet", "apps/v1", "replicasets");
    pub const SECRET: Self = Self::new("Secret", "v1", "secrets");
    pub const SERVICE: Self = Self::new("Service", "v1", "services");
    pub const STATEFUL_SET: Self = Self::new("StatefulSet", "apps/v1", "statefulsets");
    pub const STORAGE_CLASS: Self = Self::new("StorageClass", "storage.k8s.io/v1", "storageclasses");

    /// The versions of the Sandbox API, in the order in which the gateway tries them.
    pub const SANDBOXES: [Self; 2] = [
        Self::new("Sandbox", "agents.x-k8s.io/v1beta1", "sandboxes"),
        Self::new("Sandbox", "agents.x-k8s.io/v1alpha1", "sandboxes"),
    ];

    /// What a Sandbox may own, directly or through another of these.
    pub const DEPENDENTS: [Self; 7] =
        [Self::POD, Self::PVC, Self::SERVICE, Self::NETWORK_POLICY, Self::SECRET, Self::DEPLOYMENT, Self::REPLICA_SET];

    pub const fn new(name: &'static str, api_version: &'static str, plural: &'static str) -> Self {
        Self { name, api_version, plural }
    }

    /// A kind that is known only at run time. A cluster has few, so their names are never freed.
    pub fn discovered(name: &str, api_version: &str, plural: &str) -> Self {
        Self::new(name.to_owned().leak(), api_version.to_owned().leak(), plural.to_owned().leak())
    }

    /// The API group, which is empty for the core kinds, and the version.
    pub fn group_and_version(self) -> (&'static str, &'static str) {
        self.api_version.split_once('/').unwrap_or(("", self.api_version))
    }
}

/// The metadata of one object. Annotations are left out: a Secret's may repeat its data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Object {
    #[serde(skip)]
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    #[serde(with = "humantime_serde")]
    pub creation_timestamp: Option<SystemTime>,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Object {
    /// Marks a sandbox whose name does not show whose it is. The value is its claim's token.
    pub(crate) const CLAIM_LABEL: &str = "sandbox-harness/claim";
    pub(crate) const ID_LABEL: &str = "openshell.ai/sandbox-id";
    pub(crate) const NAME_LABEL: &str = "openshell.ai/sandbox-name";
    pub(crate) const WORKSPACE_LABEL: &str = "openshell.ai/sandbox-workspace";

    /// The metadata of a whole object.
    pub fn of(kind: Kind, whole: &serde_json::Value) -> Self {
        Self { kind, ..Self::deserialize(&whole["metadata"]).unwrap_or_default() }
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The gateway's id of the sandbox that this belongs to.
    pub fn sandbox_id(&self) -> Option<&str> {
        self.label(Self::ID_LABEL)
    }

    /// The gateway's name for the sandbox, or else the object's own name.
    pub fn sandbox_name(&self) -> &str {
        self.label(Self::NAME_LABEL).unwrap_or(&self.name)
    }

    /// The workspace of the sandbox.
    pub fn workspace(&self) -> &str {
        self.label(Self::WORKSPACE_LABEL).unwrap_or("default")
    }

    /// Whether it was deleted and has not gone yet.
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Its age by this machine's clock. Clocks differ, so no decision may use this.
    pub fn age(&self) -> Duration {
        self.creation_timestamp.and_then(|created| created.elapsed().ok()).unwrap_or_default()
    }

    /// Why it is still there.
    pub fn why_it_remains(&self) -> String {
        match (self.is_terminating(), self.finalizers.as_slice()) {
            (false, _) => "not being deleted".into(),
            (true, []) => "still terminating".into(),
            (true, [finalizer]) => format!("held by finalizer {finalizer}"),
            (true, finalizers) => format!("held by finalizers {}", finalizers.join(", ")),
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}
