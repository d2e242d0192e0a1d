//! The objects that `helm --wait` is still waiting for. Helm 3 says only that it timed out.

use std::time::Duration;

use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{condition, items, text};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::parallel;
use serde_json::Value;

const DAEMON_SET: Kind = Kind::new("DaemonSet", "apps/v1", "daemonsets");
const KINDS: [Kind; 7] =
    [Kind::JOB, Kind::SERVICE, Kind::PVC, Kind::STATEFUL_SET, Kind::DEPLOYMENT, DAEMON_SET, Kind::POD];
const LOOK: Duration = Duration::from_secs(5);
const MOST_LISTED: usize = 10;

/// A line for each object in `namespace` that is not ready, and then Kubernetes' reasons. It only adds to a
/// message, so what cannot be read is left out.
pub fn in_namespace(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let (quick, everything) = (cluster.by(Deadline::after(LOOK)), Select::within(namespace));
    let unready = parallel(KINDS, |kind| {
        let line = |whole: &Value| Some(format!("{} {}", Object::of(kind, whole), lack(kind, whole)?));
        Vec::from_iter(quick.list_whole(kind, &everything).unwrap_or_default().iter().filter_map(line))
    });
    let causes = cluster.why_not_up(&everything).into_iter().map(|cause| cause.to_string());
    unready.into_iter().flatten().take(MOST_LISTED).chain(causes).collect()
}

fn lack(kind: Kind, whole: &Value) -> Option<String> {
    let (spec, status) = (&whole["spec"], &whole["status"]);
    let pods = |ready: &Value, wanted: &Value| {
        let (ready, wanted) = (ready.as_u64().unwrap_or(0), wanted.as_u64()?);
        (ready < wanted).then(|| format!("has {ready} of {wanted} Pods ready"))
    };
    match kind {
        Kind::JOB => (condition(whole, "Complete")["status"] != "True").then(|| "has not completed".into()),
        Kind::SERVICE => (spec["type"] == "LoadBalancer" && items(&status["loadBalancer"]["ingress"]).is_empty())
            .then(|| "is a LoadBalancer with no address; the lane needs none, so its type can be ClusterIP".into()),
        Kind::PVC => (status["phase"] != "Bound").then(|| format!("is {}", text(&status["phase"]))),
        Kind::POD => (condition(whole, "Ready")["status"] != "True" && status["phase"] != "Succeeded")
            .then(|| format!("is {}, and not ready", text(&status["phase"]))),
        DAEMON_SET => pods(&status["numberReady"], &status["desiredNumberScheduled"]),
        _ => pods(&status["readyReplicas"], &spec["replicas"]),
    }
}
