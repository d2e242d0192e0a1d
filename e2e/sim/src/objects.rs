//! The Sandbox API, in either version, and the Kubernetes plumbing that the parts share.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::runtime::utils::Backoff;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const NODE: &str = "simulated-node";

/// `true` on a Pod whose connections are intercepted, and which so gets no proxy variables.
pub(crate) const INTERCEPT_ANNOTATION: &str = "sandbox-sim/intercept";

/// On a Pod: how long it takes to go once it is deleted.
pub(crate) const LINGER_ANNOTATION: &str = "sandbox-sim/linger";

/// On a workload Pod: the gateway's id of its sandbox. The real driver uses `.io` here too.
pub(crate) const ID_ANNOTATION: &str = "openshell.io/sandbox-id";

/// How long every part waits before it tries a failed request again.
pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(500);

const GROUP: &str = "agents.x-k8s.io";

/// A schemaless CustomResourceDefinition that serves one `version` of the Sandbox API.
pub fn sandbox_crd(version: &str) -> Value {
    json!({
        "metadata": { "name": format!("sandboxes.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": "Sandbox", "plural": "sandboxes", "singular": "sandbox" },
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": { "status": {} },
                "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } },
            }],
        },
    })
}

#[derive(Clone)]
pub(crate) struct Kube {
    pub(crate) client: Client,
    /// The certificates of the cluster's authority, as DER.
    pub(crate) authority: Vec<Vec<u8>>,
    pub(crate) sandbox: ApiResource,
}

impl Kube {
    /// Connects to the current context of `KUBECONFIG`.
    pub(crate) async fn connect(version: &str) -> Result<Self> {
        let mut config = kube::Config::from_kubeconfig(&Default::default()).await?;
        config.proxy_url = None;
        // The parts retry by themselves, from a fresh read. The client's own retries last for minutes.
        config.default_retry = false;
        Ok(Self {
            authority: config.root_cert.clone().unwrap_or_default(),
            client: config.try_into()?,
            sandbox: ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, version, "Sandbox"), "sandboxes"),
        })
    }

    pub(crate) fn is_alpha(&self) -> bool {
        self.sandbox.version == "v1alpha1"
    }

    pub(crate) fn sandboxes(&self, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), namespace, &self.sandbox)
    }

    pub(crate) fn all_sandboxes(&self) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &self.sandbox)
    }

    pub(crate) fn within<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The part of a Sandbox's spec that says whether it has a Pod.
    pub(crate) fn mode(&self, suspended: bool) -> Value {
        match (self.is_alpha(), suspended) {
            (true, _) => json!({ "replicas": u8::from(!suspended) }),
            (false, true) => json!({ "operatingMode": "Suspended" }),
            (false, false) => json!({ "operatingMode": "Running" }),
        }
    }

    /// The `ownerReferences` of an object that belongs to `sandbox`.
    pub(crate) fn owned_by(&self, sandbox: &DynamicObject, controller: bool) -> Value {
        let (name, uid) = (sandbox.name_any(), sandbox.uid());
        json!([{ "apiVersion": self.sandbox.api_version, "kind": "Sandbox", "name": name, "uid": uid, "controller": controller }])
    }
}

pub(crate) fn is_suspended(sandbox: &DynamicObject) -> bool {
    sandbox.data["spec"]["operatingMode"] == "Suspended" || sandbox.data["spec"]["replicas"] == 0
}

/// Creates `object`, or returns the one that has its name.
pub(crate) async fn ensure<K: Resource + Clone + Debug + Serialize + DeserializeOwned>(
    api: &Api<K>,
    object: Value,
) -> Result<K> {
    let object: K = serde_json::from_value(object)?;
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(api.get(&object.name_any()).await?),
        created => created.with_context(|| format!("could not create {}", object.name_any())),
    }
}

/// Sends a merge patch, to the status subresource if it has a `status`.
pub(crate) async fn patch<K: Resource + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
    patch: Value,
) -> Result<K> {
    let (params, is_status, patch) = (PatchParams::default(), patch.get("status").is_some(), Patch::Merge(patch));
    Ok(if is_status {
        api.patch_status(name, &params, &patch).await?
    } else {
        api.patch(name, &params, &patch).await?
    })
}

/// The API server's answer, if that is what caused `error`.
pub(crate) fn api_status(error: &anyhow::Error) -> Option<&kube::core::Status> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status),
        _ => None,
    }
}

/// Whether the request was lost, or the API server was too busy for it.
pub(crate) fn is_transient(error: &anyhow::Error) -> bool {
    api_status(error).is_none_or(|status| matches!(status.code, 408 | 429 | 500..))
}

/// Restarts a failed watch at a steady pace. kube's default pause grows to 30 s during an outage.
pub(crate) struct SteadyBackoff;

impl Iterator for SteadyBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(RETRY_AFTER)
    }
}

impl Backoff for SteadyBackoff {
    fn reset(&mut self) {}
}

/// Each change to the objects of `api`, with whether the object is gone.
pub(crate) fn changes<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = (K, bool)>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher(api, config).backoff(SteadyBackoff).filter_map(|event| async {
        match event.inspect_err(|error| log!("watch: {error}")).ok()? {
            watcher::Event::Apply(object) | watcher::Event::InitApply(object) => Some((object, false)),
            watcher::Event::Delete(object) => Some((object, true)),
            watcher::Event::Init | watcher::Event::InitDone => None,
        }
    })
}
