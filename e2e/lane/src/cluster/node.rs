//! The one node of a Kind or k3d cluster, and the container that it runs in.

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::Node;
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::tool::{last_lines, until};
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{explanation, items};
use sandbox_harness_core::policy::Permit;
use sandbox_harness_core::policy::lane::DockerCluster;

use crate::LaneHandle;

/// By this label, kind finds a cluster's containers.
const KIND_LABEL: &str = "io.x-k8s.kind.cluster";

/// Its object, or `None` if it has not registered.
pub fn read(cluster: &Cluster, node: &str) -> Result<Option<Node>> {
    Ok(cluster.list_typed(&Select::everywhere().named(node))?.pop())
}

pub fn await_ready(lane: &LaneHandle, node: &str) -> Result<()> {
    let (cluster, mut why) = (lane.cluster()?, String::new());
    let waited = until(&format!("node {node} to be ready"), lane.config.install_timeout, || {
        why = match read(&cluster, node) {
            Ok(None) => "it has not registered".into(),
            Ok(Some(Node { metadata, status, .. })) => {
                let conditions = status.unwrap_or_default().conditions;
                match items(&conditions).iter().find(|condition| condition.type_ == "Ready") {
                    Some(ready) if ready.status == "True" && metadata.deletion_timestamp.is_none() => {
                        return Ok(Some(()));
                    }
                    Some(ready) => explanation(&ready.reason, &ready.message),
                    None => "it has not reported yet".into(),
                }
            }
            // A new API server may restart.
            Err(error) => format!("{error:#}"),
        };
        Ok(None)
    });
    waited.map_err(|error| if error.is::<Interrupted>() { error } else { anyhow!("{error}: {why}") })
}

/// `error`, followed by the end of the container's log. Of a node that dies at its start, kind says only that a
/// line was missing there.
pub fn add_log(error: anyhow::Error, lane: &LaneHandle, node: &str) -> anyhow::Error {
    match lane.tool("docker").args(["logs", "--tail=100", node]).run().map(|log| last_lines(&log)) {
        Ok(log) if !log.is_empty() && !error.is::<Interrupted>() => anyhow!("{error:#}\nthe log of {node}:\n  {log}"),
        _ => error,
    }
}

/// Waits until Docker either lists the container of a Kind `cluster`'s node, or is not creating it.
///
/// Docker finishes a create whose client has been killed. That takes seconds for a node, whose `/var` is copied to a
/// volume, and meanwhile the only sign of it is that the name is taken. So this asks for the name.
pub fn await_creation(lane: &LaneHandle, node: &str, cluster: &Permit<DockerCluster>) -> Result<()> {
    let DockerCluster(cluster) = &**cluster;
    let docker = |arguments: &[&str]| lane.tool("docker").args(arguments).run();
    until(&format!("Docker to finish creating {node}"), lane.config.install_timeout, || {
        if docker(&["container", "inspect", "--format", "{{.Id}}", node]).is_ok() {
            return Ok(Some(()));
        }
        // Any image will do, as the container is never started. With none, nothing is being created either.
        let images = docker(&["image", "ls", "--quiet"])?;
        let Some(image) = images.lines().next() else { return Ok(Some(())) };
        let label = format!("--label={KIND_LABEL}={cluster}");
        match docker(&["create", "--name", node, &label, "--pull=never", image, "true"]) {
            Ok(id) => docker(&["rm", "--volumes", id.trim()]).map(|_| Some(())),
            Err(error) if error.to_string().contains("is already in use") => Ok(None),
            Err(error) => Err(error),
        }
    })
}
