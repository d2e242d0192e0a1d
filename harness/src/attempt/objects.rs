//! Reading a tracked sandbox's Kubernetes objects in full.

use std::time::Duration;

use serde_json::Value;

use super::sandbox::TrackedSandbox;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::agreement::disagreement;
use crate::model::claim::Place;
use crate::model::object::{Kind, Object};
use crate::model::timeline::describe::asks_to_suspend;
use crate::util::deadline::Deadline;
use crate::util::threads::Cancel;
use crate::{Error, Phase, Result};

impl TrackedSandbox {
    /// The Sandbox resource, or `None` if there is none now.
    pub(crate) fn resource(&self, deadline: Deadline) -> Result<Option<Value>> {
        let cluster = self.context.cluster()?.by(deadline);
        let mut claim = self.claim();
        if claim.resource.is_none() {
            self.context.process.backends.resource(&mut claim, deadline).known()?;
        }
        let Some(Place { namespace, name, uid }) = claim.resource else { return Ok(None) };
        read_whole(
            &cluster,
            &Object { kind: cluster.sandbox_kind()?, namespace: Some(namespace), name, uid, ..Object::default() },
        )
    }

    /// The Pods that `resource` owns.
    pub(crate) fn pods(&self, resource: &Value, deadline: Deadline) -> Result<Vec<Value>> {
        let cluster = self.context.cluster()?.by(deadline);
        let metadata = &resource["metadata"];
        let mut pods = cluster.list(Kind::POD, &Select::within(metadata["namespace"].as_str().unwrap_or_default()))?;
        pods.retain(|pod| pod.owner_references.iter().any(|owner| metadata["uid"] == owner.uid));
        pods.iter().filter_map(|pod| read_whole(&cluster, pod).transpose()).collect()
    }

    /// What Kubernetes still lacks to agree with the gateway's `phase`. With no cluster, nothing.
    pub(crate) fn disagreement(&self, phase: &Phase, deadline: Deadline) -> Result<Option<&'static str>> {
        if self.context.cluster().is_err() {
            return Ok(None);
        }
        Ok(match self.resource(deadline)? {
            Some(resource) if *phase == Phase::Stopped => {
                disagreement(phase, &resource, self.pods(&resource, deadline)?.len())
            }
            Some(resource) => disagreement(phase, &resource, 0),
            None => Some("there is no Sandbox resource"),
        })
    }

    /// Gives the controller until `deadline` to finish with a sandbox that the gateway calls Ready or
    /// Stopped, because a stop, start or delete can conflict with its writes. Whatever keeps it from
    /// that is for the call itself to run into.
    pub(crate) fn await_controller(&self, deadline: Deadline, cancel: &Cancel) {
        let is_under_way = || -> Result<bool> {
            let Some(resource) =
                self.resource(deadline)?.filter(|found| found["metadata"]["deletionTimestamp"].is_null())
            else {
                return Ok(false);
            };
            let wanted = if asks_to_suspend(&resource) { Phase::Stopped } else { Phase::Ready };
            let pods = if wanted == Phase::Stopped { self.pods(&resource, deadline)?.len() } else { 0 };
            Ok(disagreement(&wanted, &resource, pods).is_some()
                && self.find_record(&self.cli().by(deadline))?.is_some_and(|record| record.phase == wanted))
        };
        deadline
            .ticks_at_least_every(Duration::from_millis(100))
            .find(|()| cancel.is_cancelled() || !is_under_way().unwrap_or(false));
    }
}

impl super::context::Context {
    /// The cluster, for a call that cannot do without one.
    pub(crate) fn cluster(&self) -> Result<&Cluster> {
        self.process.backends.cluster.as_ref().ok_or_else(|| Error::Setting {
            name: "OPENSHELL_E2E_KUBE_CONTEXT",
            problem: "not set, and this call needs Kubernetes; set it to the context of the gateway's cluster".into(),
        })
    }
}

fn read_whole(cluster: &Cluster, object: &Object) -> Result<Option<Value>> {
    let select = Select::within(object.namespace.as_deref().unwrap_or_default()).named(&object.name);
    let found =
        cluster.list_whole(object.kind, &select)?.into_iter().find(|whole| whole["metadata"]["uid"] == object.uid);
    // The items of a list leave these two out.
    Ok(found.map(|mut whole| {
        whole["apiVersion"] = object.kind.api_version.into();
        whole["kind"] = object.kind.name.into();
        whole
    }))
}
