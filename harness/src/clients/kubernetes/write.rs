//! Writing: create, patch and delete.

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use serde_json::Value;

use super::link::Failure;
use super::{Cluster, api, to_json};
use crate::model::object::{Kind, Object};
use crate::{Error, Result};

impl Cluster {
    /// Creates `object`, filling in its kind, and returns it as stored.
    pub fn create(&self, kind: Kind, mut object: Value) -> Result<Value> {
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        let action = format!("create {} {}", kind.name, object["metadata"]["name"].as_str().unwrap_or_default());
        self.call(action.trim(), move |client| async move {
            let object: DynamicObject = serde_json::from_value(object).map_err(Failure::other)?;
            let api = api(client, kind, object.metadata.namespace.as_deref());
            Ok(to_json(api.create(&PostParams::default(), &object).await?))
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

    /// Deletes `object` by UID, so never a successor of the same name. It may be gone already.
    ///
    /// A Sandbox is refused: only the library's cleanup layer may decide to delete one.
    pub fn delete(&self, object: &Object) -> Result<()> {
        if Kind::SANDBOXES.contains(&object.kind) {
            return Err(Error::Invalid(format!("{object} can be deleted only through its claim")));
        }
        self.delete_by_uid(object)
    }

    pub(crate) fn delete_by_uid(&self, object: &Object) -> Result<()> {
        let (action, object) = (format!("delete {object}"), object.clone());
        unless_gone(self.call(&action, |client| async move {
            api(client, object.kind, object.namespace.as_deref()).delete(&object.name, &only(&object)).await?;
            Ok(())
        }))
    }
}

fn only(object: &Object) -> DeleteParams {
    DeleteParams::background().preconditions(Preconditions { uid: Some(object.uid.clone()), resource_version: None })
}

/// 404 means that the object is gone, and 409 that its name now belongs to another UID.
fn unless_gone(result: Result<()>) -> Result<()> {
    result.or_else(|error| if matches!(error.http_status(), Some(404 | 409)) { Ok(()) } else { Err(error) })
}
