//! Reading a tracked sandbox's Kubernetes objects in full.

use std::time::Duration;

use serde_json::Value;

use super::TrackedSandbox;
use crate::clients::kubernetes::Select;
use crate::model::agreement::disagreement;
use crate::model::claim::Place;
use crate::model::object::{Kind, Object};
use crate::model::timeline::What;
use crate::model::timeline::describe::asks_to_suspend;
use crate::util::deadline::Deadline;
use crate::util::threads::Cancel;
use crate::{Phase, Result};

/// The Sandbox resource, or `None` if there is none now.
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

/// The Pods that `resource` owns.
pub fn pods(sandbox: &TrackedSandbox, resource: &Value, deadline: Deadline) -> Result<Vec<Value>> {
    let cluster = sandbox.context.cluster()?.by(deadline);
    let metadata = &resource["metadata"];
    let mut pods = cluster.list(Kind::POD, &Select::within(metadata["namespace"].as_str().unwrap_or_default()))?;
    pods.retain(|pod| pod.owner_references.iter().any(|owner| metadata["uid"] == owner.uid));
    pods.iter().filter_map(|pod| cluster.read_whole(pod).transpose()).collect()
}

/// What Kubernetes still lacks to agree with the gateway's `phase`. With no cluster, nothing.
pub fn lack(sandbox: &TrackedSandbox, phase: &Phase, deadline: Deadline) -> Result<Option<&'static str>> {
    if sandbox.context.cluster().is_err() {
        return Ok(None);
    }
    Ok(match resource(sandbox, deadline)? {
        Some(resource) if *phase == Phase::Stopped => {
            disagreement(phase, &resource, pods(sandbox, &resource, deadline)?.len())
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
            resource(sandbox, deadline)?.filter(|found| found["metadata"]["deletionTimestamp"].is_null())
        else {
            return Ok(false);
        };
        let wanted = if asks_to_suspend(&resource) { Phase::Stopped } else { Phase::Ready };
        let pods = if wanted == Phase::Stopped { pods(sandbox, &resource, deadline)?.len() } else { 0 };
        Ok(disagreement(&wanted, &resource, pods).is_some()
            && sandbox.find_record(&sandbox.cli().by(deadline))?.is_some_and(|record| record.phase == wanted))
    };
    deadline
        .ticks_at_least_every(Duration::from_millis(100))
        .find(|()| cancel.is_cancelled() || !is_under_way().unwrap_or(false));
}
