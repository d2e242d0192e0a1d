//! Writing: create, patch, delete and evict.

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    Api, DeleteParams, DynamicObject, EvictParams, ListParams, Patch, PatchParams, PostParams, Preconditions,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::{Class, Failure};
use super::retry::pause;
use super::{Cluster, api, to_json};
use crate::Result;
use crate::model::fields::decode;
use crate::model::object::{Kind, Object};
use crate::policy::Permit;

impl Cluster {
    /// Creates `object`, and returns it as stored.
    pub fn create_typed<K: Resource + Serialize + DeserializeOwned + Default>(&self, object: &K) -> Result<K> {
        let unwritable = |cause| self.failed(&format!("create {}", K::KIND), Failure::other(cause));
        let whole = serde_json::to_value(object).map_err(unwritable)?;
        Ok(decode(&self.create(Kind::of::<K>(), whole)?))
    }

    /// Creates an object from its JSON, filling in its kind, and returns it as stored.
    pub fn create(&self, kind: Kind, mut object: Value) -> Result<Value> {
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        let action = format!("create {} {}", kind.name, object["metadata"]["name"].as_str().unwrap_or_default());
        self.call(action.trim(), move |client| async move {
            let object: DynamicObject = serde_json::from_value(object).map_err(Failure::other)?;
            create_once(&api(client, kind, object.metadata.namespace.as_deref()), &object).await.map(to_json)
        })
    }

    /// Applies a merge patch to `name`, which may end in `/status`, and returns the object as stored.
    pub fn patch(&self, kind: Kind, namespace: Option<&str>, name: &str, patch: Value) -> Result<Value> {
        let (action, namespace, name) =
            (format!("patch {} {name}", kind.name), namespace.map(String::from), name.to_owned());
        self.call(&action, move |client| async move {
            let (api, params, patch) =
                (api(client, kind, namespace.as_deref()), PatchParams::default(), Patch::Merge(patch));
            Ok(to_json(match name.split_once('/') {
                Some((name, part)) => api.patch_subresource(part, name, &params, &patch).await?,
                None => api.patch(&name, &params, &patch).await?,
            }))
        })
    }

    /// Applies a merge patch to the object at `path`, such as `/api/v1/namespaces/NAMESPACE/pods/NAME`.
    pub fn patch_path(&self, path: &str, patch: Value) -> Result<Value> {
        let request = http::Request::patch(path).header(http::header::CONTENT_TYPE, "application/merge-patch+json");
        self.call(&format!("patch {path}"), |client| async move {
            Ok(client.request(request.body(patch.to_string().into()).map_err(Failure::other)?).await?)
        })
    }

    /// Deletes `object` by UID, so never a successor of the same name. It may be gone already.
    pub fn delete(&self, object: &Permit<Object>) -> Result<()> {
        unless_gone(self.send_delete(object, only(object)))
    }

    /// Like [`delete`](Self::delete), but gives a Pod one second: the least that leaves it in place until
    /// its process is dead.
    pub fn kill(&self, pod: &Permit<Object>) -> Result<()> {
        unless_gone(self.send_delete(pod, only(pod).grace_period(1)))
    }

    /// Removes a Pod that is terminating from the API at once. Its kubelet still ends its processes.
    pub fn force_delete(&self, pod: &Permit<Object>) -> Result<()> {
        unless_gone(self.send_delete(pod, only(pod).grace_period(0)))
    }

    /// Asks, by a dry run, whether `object` could be deleted. An error gives the API server's refusal.
    pub(super) fn try_out_delete(&self, object: &Object) -> Result<()> {
        self.send_delete(object, only(object).dry_run())
    }

    fn send_delete(&self, object: &Object, params: DeleteParams) -> Result<()> {
        let (action, object) = (format!("delete {object}"), object.clone());
        self.call(&action, |client| async move {
            api(client, object.kind, object.namespace.as_deref()).delete(&object.name, &params).await?;
            Ok(())
        })
    }

    /// Evicts `pod` by UID, as a node drain would. It may be gone already.
    pub fn evict(&self, pod: &Permit<Object>) -> Result<()> {
        let pod = Object::clone(pod);
        let action = format!("evict {pod}");
        unless_gone(self.call(&action, |client| async move {
            let params = EvictParams { delete_options: Some(only(&pod)), ..EvictParams::default() };
            Api::<Pod>::namespaced(client, pod.namespace.as_deref().unwrap_or_default())
                .evict(&pod.name, &params)
                .await?;
            Ok(())
        }))
    }
}

/// If a create's answer is lost, it is sent again only after a look has shown that the name is still
/// free. If the name is taken, nothing shows by whom, so the first failure stands.
async fn create_once(api: &Api<DynamicObject>, object: &DynamicObject) -> Result<DynamicObject, Failure> {
    let (mut lost, mut failures) = (None, 0);
    loop {
        let failure = match api.create(&PostParams::default(), object).await {
            Ok(created) => return Ok(created),
            Err(error) => Failure::from(error),
        };
        let Some(name) = object.metadata.name.as_ref().filter(|_| failure.class == Class::Uncertain) else {
            return Err(lost.filter(|_| failure.status == Some(409)).unwrap_or(failure));
        };
        failures += 1;
        let named = api.list_metadata(&ListParams::default().fields(&format!("metadata.name={name}"))).await;
        // The same 500 three times is an answer, such as that of a broken admission webhook.
        if !named.is_ok_and(|named| named.items.is_empty()) || failures >= 3 && failure.status == Some(500) {
            return Err(failure);
        }
        tokio::time::sleep(pause(failures, failure.retry_after)).await;
        lost = Some(failure);
    }
}

fn only(object: &Object) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions { uid: Some(object.uid.clone()), resource_version: None })
}

/// 404 means that the object is gone, and 409 that its name now belongs to another UID.
fn unless_gone(result: Result<()>) -> Result<()> {
    result.or_else(|error| if matches!(error.http_status(), Some(404 | 409)) { Ok(()) } else { Err(error) })
}
