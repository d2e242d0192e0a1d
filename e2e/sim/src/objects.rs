//! The Sandbox API, in either version, and the Kubernetes plumbing that the parts share.

use std::fmt::Debug;

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const NODE: &str = "simulated-node";

/// On a Pod: how long it takes to go once it is deleted.
pub(crate) const LINGER_ANNOTATION: &str = "sandbox-sim/linger";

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
    pub(crate) sandbox: ApiResource,
}

impl Kube {
    pub(crate) fn new(client: Client, version: &str) -> Self {
        Self {
            client,
            sandbox: ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, version, "Sandbox"), "sandboxes"),
        }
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

/// Each change to the objects of `api`, with whether the object is gone.
pub(crate) fn changes<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = (K, bool)>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher(api, config).default_backoff().filter_map(|event| async {
        match event.inspect_err(|error| eprintln!("watch: {error}")).ok()? {
            watcher::Event::Apply(object) | watcher::Event::InitApply(object) => Some((object, false)),
            watcher::Event::Delete(object) => Some((object, true)),
            watcher::Event::Init | watcher::Event::InitDone => None,
        }
    })
}
