//! The lines that explain a failed step: Pod status, warning events and the end of the logs.

use anyhow::{Result, anyhow};
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Select};
use serde_json::Value;

use super::LaneContext;
use crate::sys::interrupt::Interrupted;
use crate::sys::tool::last_lines;

pub const CONTROLLER_NAMESPACE: &str = "agent-sandbox-system";

const MOST_PODS: usize = 3;

/// The Pods of OpenShell's chart in `namespace`, whole.
pub fn gateway_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    Ok(cluster.list_whole(Kind::POD, &Select::within(namespace).labelled("app.kubernetes.io/name=openshell"))?)
}

/// `error`, followed by the state of `namespace`, which teardown is about to destroy.
pub fn add(error: anyhow::Error, lane: &LaneContext, namespace: &str) -> anyhow::Error {
    let Some(cluster) = lane.cluster().ok().filter(|_| !error.is::<Interrupted>()) else { return error };
    let kubectl = |arguments: &[&str]| {
        let output =
            lane.tool("kubectl").args(["--context", cluster.context(), "--namespace", namespace]).args(arguments).run();
        output.map(|text| last_lines(&text)).unwrap_or_default()
    };
    let mut sections = vec![
        ("Pods".to_owned(), kubectl(&["get", "pods"])),
        (
            "warnings".to_owned(),
            kubectl(&["get", "events", "--field-selector=type=Warning", "--sort-by=.lastTimestamp"]),
        ),
    ];
    let pods = match namespace {
        CONTROLLER_NAMESPACE => cluster.list_whole(Kind::POD, &Select::within(namespace)).ok(),
        _ => gateway_pods(&cluster, namespace).ok(),
    };
    for name in pods.iter().flatten().filter_map(|pod| pod["metadata"]["name"].as_str()).take(MOST_PODS) {
        sections.push((format!("the log of {name}"), kubectl(&["logs", name, "--all-containers", "--tail=15"])));
    }
    sections.retain(|(_, text)| !text.is_empty());
    let sections: String =
        sections.iter().map(|(title, text)| format!("\n{title} in namespace {namespace}:\n  {text}")).collect();
    anyhow!("{error:#}{sections}")
}
