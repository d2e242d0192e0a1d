//! Stands in for the Agent Sandbox controller: a Pod and a claim for each running Sandbox.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, Preconditions};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::watcher::Config;
use serde_json::{Value, json};

use crate::objects::{Kube, NODE, ensure, is_suspended, patch};

pub(crate) async fn run(kube: Kube) {
    let reconcile = |sandbox: Arc<DynamicObject>, kube: Arc<Kube>| async move {
        reconcile(&sandbox, &kube).await.map(|()| Action::await_change()).map_err(std::io::Error::other)
    };
    let retry = |sandbox: Arc<DynamicObject>, error: &std::io::Error, _| {
        eprintln!("controller: {}: {error}", sandbox.name_any());
        Action::requeue(Duration::from_millis(500))
    };
    Controller::new_with(kube.all_sandboxes(), Config::default(), kube.sandbox.clone())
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

    let is_ours =
        |pod: &&Pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == sandbox.metadata.uid.as_ref());
    // The Pod of an earlier Sandbox of this name has yet to go, and its going will not wake us.
    anyhow::ensure!(pod.as_ref().is_none_or(|pod| is_ours(&pod)), "another Sandbox's Pod has the name");
    let live = pod.as_ref().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    match (is_suspended(&sandbox), live) {
        (false, _) if pod.is_none() => launch(&sandbox, kube).await?,
        (true, Some(pod)) => {
            let ours = Preconditions { uid: pod.uid(), resource_version: None };
            pods.delete_opt(&name, &DeleteParams::default().preconditions(ours)).await?;
        }
        _ => {}
    }
    let conditions = conditions(&sandbox, pod.is_some(), live, kube.is_alpha());
    if sandbox.data["status"]["conditions"] != conditions {
        patch(
            &sandboxes,
            &name,
            json!({ "metadata": { "uid": sandbox.uid() }, "status": { "conditions": conditions } }),
        )
        .await?;
    }
    Ok(())
}

async fn launch(sandbox: &DynamicObject, kube: &Kube) -> Result<()> {
    let (name, namespace, owners) =
        (sandbox.name_any(), sandbox.namespace().unwrap_or_default(), kube.owned_by(sandbox, true));
    let claim = json!({
        "metadata": { "name": format!("workspace-{name}"), "ownerReferences": owners },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    });
    ensure(&kube.within::<PersistentVolumeClaim>(&namespace), claim).await?;
    let mut pod = sandbox.data["spec"]["podTemplate"].clone();
    pod["metadata"]["name"] = name.into();
    pod["metadata"]["ownerReferences"] = owners;
    pod["spec"]["nodeName"] = NODE.into();
    ensure(&kube.within::<Pod>(&namespace), pod).await.map(drop)
}

fn conditions(sandbox: &DynamicObject, has_pod: bool, live: Option<&Pod>, alpha: bool) -> Value {
    let condition = |kind: &str, holds: bool, reason: &str| {
        let status = if holds { "True" } else { "False" };
        json!({ "type": kind, "status": status, "reason": reason, "observedGeneration": sandbox.metadata.generation })
    };
    let readiness = |ready| condition("Ready", ready, if ready { "DependenciesReady" } else { "DependenciesNotReady" });
    let finished = |reason| json!([condition("Ready", false, reason), condition("Finished", true, reason)]);
    match live.and_then(|pod| pod.status.as_ref()?.phase.as_deref()) {
        _ if is_suspended(sandbox) && alpha => json!([readiness(!has_pod)]),
        _ if is_suspended(sandbox) => json!([
            condition("Ready", false, "SandboxSuspended"),
            condition("Suspended", !has_pod, if has_pod { "PodNotTerminated" } else { "PodTerminated" }),
        ]),
        Some("Succeeded") => finished("PodSucceeded"),
        Some("Failed") => finished("PodFailed"),
        phase => json!([readiness(phase == Some("Running"))]),
    }
}
