//! The Pods of the chart's gateway, and which of them serve.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::pod::{is_going, phase};

const SELECTOR: &str = "app.kubernetes.io/name=openshell";

/// The Pods of OpenShell's chart in `namespace`.
pub fn gateway_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<Pod>> {
    Ok(cluster.list_typed(&Select::within(namespace).labelled(SELECTOR))?)
}

/// Those that run the gateway. The chart's hook has the same labels, but belongs to a Job. A Deployment
/// keeps a Pod that the kubelet has evicted.
pub fn serving(cluster: &Cluster, namespace: &str) -> Result<Vec<Pod>> {
    let is_hook = |pod: &Pod| pod.owner_references().iter().any(|owner| owner.kind == "Job");
    let is_evicted = |pod: &Pod| phase(pod) == "Failed" && !is_going(pod);
    let mut pods = gateway_pods(cluster, namespace)?;
    pods.retain(|pod| !is_hook(pod) && !is_evicted(pod));
    Ok(pods)
}
