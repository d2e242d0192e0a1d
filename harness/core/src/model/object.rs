//! Kinds of Kubernetes object, and the metadata that the harness reads of them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::{apps, batch, coordination, core, networking, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{Metadata, Resource};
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
    pub const PVC: Self = Self::of::<core::v1::PersistentVolumeClaim>();
    pub const DEPLOYMENT: Self = Self::of::<apps::v1::Deployment>();
    pub const EVENT: Self = Self::of::<core::v1::Event>();
    pub const JOB: Self = Self::of::<batch::v1::Job>();
    pub const LEASE: Self = Self::of::<coordination::v1::Lease>();
    pub const NAMESPACE: Self = Self::of::<core::v1::Namespace>();
    pub const NETWORK_POLICY: Self = Self::of::<networking::v1::NetworkPolicy>();
    pub const NODE: Self = Self::of::<core::v1::Node>();
    pub const PERSISTENT_VOLUME: Self = Self::of::<core::v1::PersistentVolume>();
    pub const POD: Self = Self::of::<core::v1::Pod>();
    pub const REPLICA_SET: Self = Self::of::<apps::v1::ReplicaSet>();
    pub const SECRET: Self = Self::of::<core::v1::Secret>();
    pub const SERVICE: Self = Self::of::<core::v1::Service>();
    pub const STATEFUL_SET: Self = Self::of::<apps::v1::StatefulSet>();
    pub const STORAGE_CLASS: Self = Self::of::<storage::v1::StorageClass>();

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

    /// The kind of one of `k8s-openapi`'s types.
    pub const fn of<K: Resource>() -> Self {
        Self::new(K::KIND, K::API_VERSION, K::URL_PATH_SEGMENT)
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

    /// What the harness keeps of `metadata`.
    pub fn new(kind: Kind, metadata: ObjectMeta) -> Self {
        let owners = metadata.owner_references.into_iter().flatten();
        Self {
            kind,
            name: metadata.name.unwrap_or_default(),
            namespace: metadata.namespace,
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            creation_timestamp: metadata.creation_timestamp.map(|time| time.0.into()),
            deletion_timestamp: metadata.deletion_timestamp.map(|time| time.0.to_string()),
            labels: metadata.labels.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            owner_references: owners
                .map(|owner| Owner { kind: owner.kind, name: owner.name, uid: owner.uid })
                .collect(),
        }
    }

    /// The metadata of an object's JSON.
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

impl<K: Metadata<Ty = ObjectMeta>> From<&K> for Object {
    fn from(typed: &K) -> Self {
        Self::new(Kind::of::<K>(), typed.metadata().clone())
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name)
    }
}
