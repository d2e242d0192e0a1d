//! The Pods of the chart's gateway: which serve, and waiting for new ones.

use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::upstream::chart::election;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::Value;

use super::helm::Helm;
use crate::sys::interrupt;
use crate::sys::tool::until;

const SELECTOR: &str = "app.kubernetes.io/name=openshell";
const REPLACEMENT: Duration = Duration::from_secs(300);

/// The Pods of OpenShell's chart in `namespace`, whole.
pub fn gateway_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    Ok(cluster.list_whole(Kind::POD, &Select::within(namespace).labelled(SELECTOR))?)
}

/// Those that run the gateway. The chart's hook has the same labels, but belongs to a Job. A Deployment
/// keeps a Pod that the kubelet has evicted.
pub fn serving(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    let is_hook = |pod: &Value| Object::of(Kind::POD, pod).owner_references.iter().any(|owner| owner.kind == "Job");
    let is_evicted = |pod: &Value| pod["status"]["phase"] == "Failed" && !is_going(pod);
    let mut pods = gateway_pods(cluster, namespace)?;
    pods.retain(|pod| !is_hook(pod) && !is_evicted(pod));
    Ok(pods)
}

pub fn is_going(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    !is_going(pod) && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn is_among(pods: &[Value], pod: &Value) -> bool {
    pods.iter().any(|other| other["metadata"]["uid"] == pod["metadata"]["uid"])
}

/// Waits until no Pod `is_old`, and there are at least `count`, which are all ready, and one of which leads.
pub fn await_replacement(helm: &Helm, count: usize, is_old: impl Fn(&Value) -> bool) -> Result<()> {
    let pods = until("a new Pod of the gateway to be ready", REPLACEMENT, || {
        let pods = serving(&helm.cluster, &helm.namespace)?;
        Ok((pods.len() >= count && pods.iter().all(|pod| !is_old(pod) && is_ready(pod))).then_some(pods))
    })?;
    if pods.iter().any(election::is_candidate) {
        // Until then nobody watches the Sandboxes, and the next test's delete would leave a record. Where the log
        // does not tell, the deadline outlasts the old leader's lease.
        let leads = |pod| log_of(helm, pod).is_ok_and(|log| log.contains(election::WON));
        Deadline::after(election::LONGEST).ticks().any(|()| interrupt::check().is_err() || pods.iter().any(leads));
    }
    Ok(interrupt::check()?)
}

pub fn log_of(helm: &Helm, pod: &Value) -> Result<String> {
    helm.kubectl().args(["logs", &Object::of(Kind::POD, pod).name]).run()
}
