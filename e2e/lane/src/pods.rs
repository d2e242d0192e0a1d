//! The Pods of the chart's gateway, and which of them serve.

use anyhow::Result;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::is_going;
use sandbox_harness_core::model::object::{Kind, Object};
use serde_json::Value;

const SELECTOR: &str = "app.kubernetes.io/name=openshell";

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
