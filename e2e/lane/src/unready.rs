//! The objects that `helm --wait` is still waiting for. Helm 3 says only that it timed out.

use std::time::Duration;

use k8s_openapi::Metadata;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{items, text};
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::pod::{condition, phase};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;
use serde::de::DeserializeOwned;

const LOOK: Duration = Duration::from_secs(5);
const MOST_LISTED: usize = 10;

/// A line for each object in `namespace` that is not ready, and then Kubernetes' reasons. It only adds to a
/// message, so what cannot be read is left out.
pub fn in_namespace(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let (quick, everything) = (cluster.by(Deadline::after(LOOK)), Select::within(namespace));
    let kinds = [
        unready::<Job>,
        unready::<Service>,
        unready::<PersistentVolumeClaim>,
        unready::<StatefulSet>,
        unready::<Deployment>,
        unready::<DaemonSet>,
        unready::<Pod>,
    ];
    let lines = parallel(kinds, |list| list(&quick, &everything));
    let causes = cluster.why_not_up(&everything).into_iter().map(|cause| cause.to_string());
    lines.into_iter().flatten().take(MOST_LISTED).chain(causes).collect()
}

fn unready<K: Awaited>(cluster: &Cluster, select: &Select) -> Vec<String> {
    let line = |object: &K| Some(format!("{} {}", Object::from(object), object.lack()?));
    cluster.list_typed(select).unwrap_or_default().iter().filter_map(line).collect()
}

/// A kind that Helm waits for.
trait Awaited: Metadata<Ty = ObjectMeta> + DeserializeOwned + Default {
    /// What keeps it from being ready, in words that follow its name.
    fn lack(&self) -> Option<String>;
}

impl Awaited for Job {
    fn lack(&self) -> Option<String> {
        let mut conditions = self.status.iter().flat_map(|status| items(&status.conditions));
        let is_complete = conditions.any(|found| found.type_ == "Complete" && found.status == "True");
        (!is_complete).then(|| "has not completed".into())
    }
}

impl Awaited for Service {
    fn lack(&self) -> Option<String> {
        let balancer = self.status.as_ref().and_then(|status| status.load_balancer.as_ref());
        let has_address = balancer.is_some_and(|balancer| !items(&balancer.ingress).is_empty());
        (text(&self.spec.as_ref()?.type_) == "LoadBalancer" && !has_address)
            .then(|| "is a LoadBalancer with no address; the lane needs none, so its type can be ClusterIP".into())
    }
}

impl Awaited for PersistentVolumeClaim {
    fn lack(&self) -> Option<String> {
        let phase = self.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending");
        (phase != "Bound").then(|| format!("is {phase}"))
    }
}

impl Awaited for StatefulSet {
    fn lack(&self) -> Option<String> {
        lack_of_pods(self.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0), self.spec.replicas?)
    }
}

impl Awaited for Deployment {
    fn lack(&self) -> Option<String> {
        lack_of_pods(self.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0), self.spec.replicas?)
    }
}

impl Awaited for DaemonSet {
    fn lack(&self) -> Option<String> {
        let status = self.status.as_ref()?;
        lack_of_pods(status.number_ready, status.desired_number_scheduled)
    }
}

impl Awaited for Pod {
    fn lack(&self) -> Option<String> {
        let is_ready = condition(self, "Ready").is_some_and(|ready| ready.status == "True");
        (!is_ready && phase(self) != "Succeeded").then(|| format!("is {}, and not ready", phase(self)))
    }
}

fn lack_of_pods(ready: i32, wanted: i32) -> Option<String> {
    (ready < wanted).then(|| format!("has {ready} of {wanted} Pods ready"))
}
