//! Reading a tracked sandbox's Kubernetes objects in full.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::TrackedSandbox;
use crate::clients::kubernetes::Select;
use crate::model::agreement::disagreement;
use crate::model::claim::Place;
use crate::model::fields::{decode, text};
use crate::model::object::{Kind, Object};
use crate::model::sandbox::Sandbox;
use crate::model::timeline::What;
use crate::util::deadline::Deadline;
use crate::util::threads::Cancel;
use crate::{Phase, Result};

/// The JSON of the Sandbox resource, or `None` if there is none now.
pub fn resource(sandbox: &TrackedSandbox, deadline: Deadline) -> Result<Option<Value>> {
    let cluster = sandbox.context.cluster()?.by(deadline);
    let mut claim = sandbox.claim();
    if claim.resource.is_none() {
        sandbox.context.process.backends.resource(&mut claim, deadline).known()?;
    }
    let Some(Place { namespace, name, uid }) = claim.resource else { return Ok(None) };
    let kind = cluster.sandbox_kind()?;
    cluster.read_whole(&Object { kind, namespace: Some(namespace), name, uid, ..Object::default() })
}

/// The JSON of the Pods that `resource` owns.
pub fn pods(sandbox: &TrackedSandbox, resource: &Value, deadline: Deadline) -> Result<Vec<Value>> {
    let cluster = sandbox.context.cluster()?.by(deadline);
    let pods = list_pods(sandbox, &decode(resource), deadline)?;
    pods.iter().filter_map(|pod| cluster.read_whole(pod).transpose()).collect()
}

pub(super) fn typed_resource(sandbox: &TrackedSandbox, deadline: Deadline) -> Result<Option<Sandbox>> {
    Ok(resource(sandbox, deadline)?.as_ref().map(decode))
}

pub(super) fn typed_pods(sandbox: &TrackedSandbox, resource: &Sandbox, deadline: Deadline) -> Result<Vec<Pod>> {
    let cluster = sandbox.context.cluster()?.by(deadline);
    let pods = list_pods(sandbox, resource, deadline)?;
    pods.iter().filter_map(|pod| cluster.read_typed(pod).transpose()).collect()
}

/// The metadata of the Pods that `resource` owns.
fn list_pods(sandbox: &TrackedSandbox, resource: &Sandbox, deadline: Deadline) -> Result<Vec<Object>> {
    let cluster = sandbox.context.cluster()?.by(deadline);
    let mut pods = cluster.list(Kind::POD, &Select::within(text(&resource.metadata.namespace)))?;
    pods.retain(|pod| pod.owner_references.iter().any(|owner| owner.uid == text(&resource.metadata.uid)));
    Ok(pods)
}

/// What Kubernetes still lacks to agree with the gateway's `phase`. With no cluster, nothing.
pub fn lack(sandbox: &TrackedSandbox, phase: &Phase, deadline: Deadline) -> Result<Option<&'static str>> {
    if sandbox.context.cluster().is_err() {
        return Ok(None);
    }
    Ok(match typed_resource(sandbox, deadline)? {
        Some(resource) if *phase == Phase::Stopped => {
            disagreement(phase, &resource, list_pods(sandbox, &resource, deadline)?.len())
        }
        Some(resource) => disagreement(phase, &resource, 0),
        None => Some("there is no Sandbox resource"),
    })
}

/// Gives the controller until `deadline` to finish with a sandbox that the gateway calls Ready or
/// Stopped, because a stop, start or delete can conflict with its writes. Whatever keeps it from
/// that is for the call itself to run into.
pub fn await_controller(sandbox: &TrackedSandbox, deadline: Deadline, cancel: &Cancel) {
    // The watch saves a request if it has seen the controller's last write.
    let history = sandbox.context.cli.recorder.history(&sandbox.name);
    let last = history.events().iter().rfind(|event| matches!(event.what, What::Resource { .. }));
    if last.is_some_and(|event| matches!(event.what, What::Resource { ready: true, suspended: false, .. })) {
        return;
    }
    let is_under_way = || -> Result<bool> {
        let Some(resource) =
            typed_resource(sandbox, deadline)?.filter(|found| found.metadata.deletion_timestamp.is_none())
        else {
            return Ok(false);
        };
        let wanted = if resource.asks_to_suspend() { Phase::Stopped } else { Phase::Ready };
        let pods = if wanted == Phase::Stopped { list_pods(sandbox, &resource, deadline)?.len() } else { 0 };
        Ok(disagreement(&wanted, &resource, pods).is_some()
            && sandbox.find_record(&sandbox.cli().by(deadline))?.is_some_and(|record| record.phase == wanted))
    };
    deadline
        .ticks_at_least_every(Duration::from_millis(100))
        .find(|()| cancel.is_cancelled() || !is_under_way().unwrap_or(false));
}
