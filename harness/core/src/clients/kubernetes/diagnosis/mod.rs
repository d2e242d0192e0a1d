//! What Kubernetes says about something that does not come up, or does not go.
//!
//! This file reads the objects, and its siblings hold the rules. A diagnosis only adds to an error,
//! so whatever cannot be read in a few seconds is left out.

mod cause;
mod coming_up;
mod going;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::time::Duration;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::LogParams;
use serde::de::DeserializeOwned;

pub use self::cause::{Cause, Outlook};
use self::cause::{last_seen, one_line};
use super::{Cluster, Select};
use crate::Error;
use crate::model::fields::{decode, text};
use crate::model::object::{Kind, Object};
use crate::model::pod::{is_ready, phase, volume_claims};
use crate::util::deadline::Deadline;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MOST_CAUSES: usize = 3;
const POD_OWNERS: [Kind; 3] = [Kind::STATEFUL_SET, Kind::REPLICA_SET, Kind::JOB];

impl Cluster {
    /// Why the selected Pods are not ready, worst first. If there are none, why a controller in
    /// their namespace could not create one.
    pub fn why_not_up(&self, pods: &Select) -> Vec<Cause> {
        let reader = Reader::new(self, pods.namespace.as_deref());
        let pods = reader.list::<Pod>(pods);
        if !pods.is_empty() {
            return worst_first(reader.causes_of_pods(&pods));
        }
        let refusals = reader.list::<Event>(&reader.namespace.clone().for_reason("FailedCreate"));
        if refusals.is_empty() {
            return Vec::new();
        }
        // Events outlive their subject, and an earlier install's are no reason for this one.
        let owners: Vec<_> = POD_OWNERS.into_iter().flat_map(|kind| reader.metadata(kind)).collect();
        let is_current = |event: &&Event| owners.iter().any(|owner| text(&event.involved_object.uid) == owner.uid);
        let latest = refusals.iter().filter(is_current).max_by_key(|event| last_seen(event));
        latest.map(coming_up::of_failed_create).into_iter().collect()
    }

    /// Why a Sandbox is not ready, worst first.
    pub(crate) fn why_sandbox_is_not_up(&self, sandbox: &Object) -> Vec<Cause> {
        let reader = Reader::new(self, sandbox.namespace.as_deref());
        let Some(resource) = reader.read(sandbox) else { return Vec::new() };
        let pods: Vec<_> = reader.owned_by(sandbox, Kind::POD).iter().filter_map(|pod| reader.read(pod)).collect();
        let mut causes = reader.causes_of_pods(&pods);
        causes.extend(coming_up::of_sandbox(&resource));
        worst_first(causes)
    }

    /// Why a deleted object is still there, beyond what its own metadata shows.
    pub fn why_not_gone(&self, object: &Object) -> Vec<String> {
        Reader::new(self, object.namespace.as_deref()).why_not_gone(object)
    }
}

fn worst_first(mut causes: Vec<Cause>) -> Vec<Cause> {
    causes.sort_by_key(|cause| Reverse(cause.outlook));
    causes.dedup();
    causes.truncate(MOST_CAUSES);
    causes
}

/// Reads from one namespace until a deadline, and takes a failure for "nothing to add".
struct Reader {
    cluster: Cluster,
    namespace: Select,
}

impl Reader {
    fn new(cluster: &Cluster, namespace: Option<&str>) -> Self {
        let namespace = namespace.map_or_else(Select::everywhere, Select::within);
        Self { cluster: cluster.by(Deadline::after(TIME_LIMIT)), namespace }
    }

    fn list<K: Resource + DeserializeOwned + Default>(&self, select: &Select) -> Vec<K> {
        self.cluster.list_typed(select).unwrap_or_default()
    }

    fn metadata(&self, kind: Kind) -> Vec<Object> {
        self.cluster.list(kind, &self.namespace).unwrap_or_default()
    }

    fn read<K: DeserializeOwned + Default>(&self, object: &Object) -> Option<K> {
        self.cluster.read_typed(object).unwrap_or_default()
    }

    fn owned_by(&self, owner: &Object, kind: Kind) -> Vec<Object> {
        let mut objects = self.metadata(kind);
        objects.retain(|object| object.owner_references.iter().any(|reference| reference.uid == owner.uid));
        objects
    }

    fn events_about(&self, object: &ObjectMeta) -> Vec<Event> {
        self.list(&self.namespace.clone().about(text(&object.name)))
    }

    fn causes_of_pods(&self, pods: &[Pod]) -> Vec<Cause> {
        let mut causes = Vec::new();
        let is_troubled = |pod: &&Pod| !is_ready(pod);
        for pod in pods.iter().filter(is_troubled).take(MOST_CAUSES) {
            let object = Object::from(pod);
            if object.is_terminating() {
                let lines = [vec![format!("{object} is {}", object.why_it_remains())], self.why_not_gone(&object)];
                causes.push(Cause::new(Outlook::MayMend, lines.concat().join("; ")));
                continue;
            }
            if phase(pod) == "Pending" {
                causes.extend(volume_claims(pod).filter_map(|claim| self.cause_of_claim(claim)));
            }
            let own = coming_up::of_pod(pod, &self.events_about(&pod.metadata));
            causes.extend(own.into_iter().map(|cause| self.with_log(pod, cause)));
        }
        causes
    }

    fn cause_of_claim(&self, name: &str) -> Option<Cause> {
        let claim = self.list::<PersistentVolumeClaim>(&self.namespace.clone().named(name)).pop()?;
        // This saves a request for the events of a claim that is bound.
        coming_up::unbound_phase(&claim)?;
        coming_up::of_claim(&claim, &self.events_about(&claim.metadata))
    }

    fn why_not_gone(&self, object: &Object) -> Vec<String> {
        if !object.is_terminating() {
            return Vec::from_iter(self.why_not_deleted(object));
        }
        // A Secret is never read whole.
        let whole = (object.kind != Kind::SECRET).then(|| self.cluster.read_whole(object).unwrap_or_default());
        let Some(whole) = whole.flatten() else { return Vec::new() };
        let mut lines = match object.kind {
            Kind::NAMESPACE => going::of_namespace(&decode(&whole)),
            Kind::POD => {
                let spec = decode::<Pod>(&whole).spec.unwrap_or_default();
                let node = Select::everywhere().named(text(&spec.node_name));
                self.list::<Node>(&node).iter().filter_map(going::of_node).collect()
            }
            Kind::PVC => Vec::from_iter(going::of_claim(&object.name, &self.list(&self.namespace))),
            _ if object.finalizers.iter().any(|finalizer| finalizer == "foregroundDeletion") => {
                let dependents = [Kind::POD, Kind::PVC].into_iter().flat_map(|kind| self.owned_by(object, kind));
                dependents
                    .map(|dependent| format!("it waits for {dependent}, which is {}", dependent.why_it_remains()))
                    .collect()
            }
            _ => Vec::new(),
        };
        if object.namespace.is_some() {
            let metadata = decode(&whole["metadata"]);
            lines.extend(going::of_events(&metadata, &self.events_about(&metadata)));
        }
        lines.truncate(MOST_CAUSES);
        lines
    }

    /// The garbage collector logs a refusal and records it nowhere else, so this provokes the same one.
    fn why_not_deleted(&self, object: &Object) -> Option<String> {
        match self.cluster.try_out_delete(object) {
            Err(Error::Kubernetes { status: Some(404 | 409), .. }) => None,
            // That is how RBAC words a refusal, which is about this user and not the garbage collector.
            Err(Error::Kubernetes { cause, .. }) if cause.contains("cannot delete resource") => {
                Some("an admission webhook or policy may refuse its deletion; this user may not try that out".into())
            }
            Err(Error::Kubernetes { status: Some(_), cause, .. }) => {
                Some(one_line(&format!("its deletion is refused: {cause}")))
            }
            Err(_) => None,
            Ok(()) => {
                let owners = object.owner_references.iter().filter(|owner| owner.kind != "Sandbox");
                let owners = Vec::from_iter(owners.map(|owner| format!("{} {}", owner.kind, owner.name))).join(", ");
                Some(match owners.is_empty() {
                    true => {
                        "this user could delete it, so the garbage collector is behind, or is itself refused".into()
                    }
                    false => format!("it is owned by {owners}"),
                })
            }
        }
    }

    fn with_log(&self, pod: &Pod, mut cause: Cause) -> Cause {
        if let Some(crashed) = cause.crashed.take() {
            let (container, previous) = (Some(crashed.container), crashed.restarted);
            let params = LogParams { container, previous, tail_lines: Some(5), ..LogParams::default() };
            cause.add_last_line_of(&self.cluster.logs(&Object::from(pod), &params).unwrap_or_default());
        }
        cause
    }
}
