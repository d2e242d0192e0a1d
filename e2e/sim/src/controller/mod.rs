//! Stands in for the Agent Sandbox controller: v1.0.13 for `v1beta1`, and v0.4.6 for `v1alpha1`.
//!
//! It gives each running Sandbox its volume claims and a Pod. Services, expiry and the adoption of
//! Pods are left out, as OpenShell uses none of them.

mod status;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{Api, DeleteParams, DynamicObject, Preconditions};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher::Config;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use self::status::{Failure, Observed};
use crate::objects::{Kube, NODE, RETRY_AFTER, SteadyBackoff, api_status, ensure, is_suspended, patch};

const NAME_HASH_LABEL: &str = "agents.x-k8s.io/sandbox-name-hash";
const POD_NAME_ANNOTATION: &str = "agents.x-k8s.io/pod-name";

pub(crate) async fn run(kube: Kube) {
    let reconcile = |sandbox: Arc<DynamicObject>, kube: Arc<Kube>| async move {
        reconcile(&sandbox, &kube).await.map(|()| Action::await_change()).map_err(std::io::Error::other)
    };
    let retry = |sandbox: Arc<DynamicObject>, error: &std::io::Error, _| {
        log!("controller: {}: {error}", sandbox.name_any());
        Action::requeue(RETRY_AFTER)
    };
    Controller::new_with(kube.all_sandboxes(), Config::default(), kube.sandbox.clone())
        .trigger_backoff(SteadyBackoff)
        .owns(Api::<Pod>::all(kube.client.clone()), Config::default())
        .run(reconcile, retry, Arc::new(kube))
        .for_each(|_| async {})
        .await;
}

async fn reconcile(cached: &DynamicObject, kube: &Kube) -> Result<()> {
    if !cached.data["spec"]["podTemplate"].is_object() {
        return Ok(());
    }
    let (name, namespace) = (cached.name_any(), cached.namespace().unwrap_or_default());
    let (sandboxes, pods) = (kube.sandboxes(&namespace), kube.within::<Pod>(&namespace));
    let (sandbox, pod) = tokio::try_join!(sandboxes.get_opt(&name), pods.get_opt(&name))?;
    let Some(sandbox) = sandbox.filter(|sandbox| sandbox.metadata.deletion_timestamp.is_none()) else { return Ok(()) };

    let result = reconcile_pod(&sandbox, pod, kube).await;
    let pod = result.as_ref().ok().and_then(Option::as_ref);
    let error = result.as_ref().err().map(|error| match api_status(error) {
        Some(status) => Failure { message: status.message.clone(), is_invalid: status.reason == "Invalid" },
        None => Failure { message: error.to_string(), is_invalid: false },
    });

    // An error goes into the Ready condition, which is all that a user sees of a quota or a refused Pod.
    let status = Observed { sandbox: &sandbox, pod, error, alpha: kube.is_alpha() }.status();
    let is_new = |(field, value): (&String, &Value)| sandbox.data["status"][field] != *value;
    if status.as_object().into_iter().flatten().any(is_new) {
        patch(&sandboxes, &name, json!({ "metadata": { "uid": sandbox.uid() }, "status": status })).await?;
    }
    // 1.0 no longer writes this annotation.
    let pod_name = pod.filter(|_| kube.is_alpha()).map(|_| &name);
    if sandbox.annotations().get(POD_NAME_ANNOTATION) != pod_name {
        let metadata = json!({ "uid": sandbox.uid(), "annotations": { POD_NAME_ANNOTATION: pod_name } });
        patch(&sandboxes, &name, json!({ "metadata": metadata })).await?;
    }
    result.map(drop)
}

/// Creates or deletes the Pod as the spec asks, and returns the Pod that the status should describe.
async fn reconcile_pod(sandbox: &DynamicObject, pod: Option<Pod>, kube: &Kube) -> Result<Option<Pod>> {
    let Some(pod) = pod else {
        return if is_suspended(sandbox) { Ok(None) } else { launch(sandbox, kube).await.map(Some) };
    };
    check_owner("pod", &pod, sandbox)?;
    if !is_suspended(sandbox) {
        return Ok(Some(pod));
    }
    if pod.metadata.deletion_timestamp.is_none() {
        let this_pod = DeleteParams::default().preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        kube.within::<Pod>(&pod.namespace().unwrap_or_default()).delete_opt(&pod.name_any(), &this_pod).await?;
    }
    // v0.4.6 reports no Pod as soon as it has asked for the delete.
    Ok(Some(pod).filter(|_| !kube.is_alpha()))
}

async fn launch(sandbox: &DynamicObject, kube: &Kube) -> Result<Pod> {
    let (name, namespace) = (sandbox.name_any(), sandbox.namespace().unwrap_or_default());
    let from_template = |template: &Value, object_name: &str| {
        let mut object = template.clone();
        object["metadata"]["name"] = object_name.into();
        object["metadata"]["labels"][NAME_HASH_LABEL] = name_hash(&name).into();
        object["metadata"]["ownerReferences"] = kube.owned_by(sandbox, true);
        object
    };
    for template in sandbox.data["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let volume_name = format!("{}-{name}", template["metadata"]["name"].as_str().unwrap_or_default());
        let volume_claims = kube.within::<PersistentVolumeClaim>(&namespace);
        check_owner("PVC", &ensure(&volume_claims, from_template(template, &volume_name)).await?, sandbox)?;
    }
    let mut pod = from_template(&sandbox.data["spec"]["podTemplate"], &name);
    // There is no scheduler.
    pod["spec"]["nodeName"] = NODE.into();
    ensure(&kube.within::<Pod>(&namespace), pod).await
}

/// Fails for an object that has the right name but another owner, such as an earlier Sandbox of this name.
fn check_owner(kind: &str, object: &impl Resource, sandbox: &DynamicObject) -> Result<()> {
    let name = object.name_any();
    match object.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) if Some(&owner.uid) == sandbox.metadata.uid.as_ref() => Ok(()),
        Some(owner) => bail!(
            "{kind} {name:?} is owned by {}/{} (UID: {}), not by sandbox {:?}",
            owner.kind,
            owner.name,
            owner.uid,
            sandbox.name_any()
        ),
        None => bail!("cannot adopt unowned {kind} {name:?}"),
    }
}

/// The 32-bit FNV-1a hash of a Sandbox's name, by which the real controller finds its Pod.
fn name_hash(name: &str) -> String {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{hash:08x}")
}
