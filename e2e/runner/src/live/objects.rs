//! What is assumed of a running sandbox's Kubernetes objects.

use anyhow::{Context, ensure};
use sandbox_harness::{Condition, SandboxGuard};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::upstream::{MAIN_CONTAINER, is_made_by_a_gateway, pods_per_sandbox};

use super::notebook::Notebook;
use super::notebook::Subject::Objects;

/// `version` is what `openshell --version` printed.
pub async fn check(notebook: &mut Notebook, sandbox: &SandboxGuard, version: Option<&str>) {
    let labels = async || {
        let resource = Object::of(Kind::SANDBOXES[0], &sandbox.resource().await?);
        let id = sandbox.id().await?;
        let is_named = resource.sandbox_name() == sandbox.name() && resource.workspace() == sandbox.workspace();
        let is_marked = resource.sandbox_id() == Some(&id) && is_made_by_a_gateway(&resource);
        ensure!(is_named && is_marked, "its labels are {:?}", resource.labels);
        Ok(())
    };
    notebook.check(Objects, "the Sandbox's labels give its id, name, workspace and maker", labels).await;

    let settled = async || Ok(sandbox.wait_until(Condition::settled()).await?);
    notebook.check(Objects, "the Sandbox's `Ready` condition follows its latest spec", settled).await;

    let workload = async || {
        let pods = sandbox.pods().await?;
        let containers = pods.first().context("it owns no Pod")?["spec"]["containers"].as_array();
        let names = Vec::from_iter(containers.into_iter().flatten().filter_map(|container| container["name"].as_str()));
        ensure!(names.contains(&MAIN_CONTAINER), "the first Pod's containers are {names:?}");
        Ok(pods.len())
    };
    let pods = notebook.check(Objects, "the Sandbox owns a Pod with the container `agent`", workload).await;

    let assumption = "a sandbox has no more Pods than are counted against a quota";
    let Some((pods, version)) = pods.zip(version) else {
        return notebook.skip(Objects, assumption, "its Pods or the CLI's version are not known");
    };
    let count = async || {
        ensure!(pods <= pods_per_sandbox(version), "it has {pods}, and {} are counted", pods_per_sandbox(version));
        Ok(())
    };
    notebook.check(Objects, assumption, count).await;
}
