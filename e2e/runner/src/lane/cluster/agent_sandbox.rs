//! Installs Agent Sandbox where the cluster does not serve its API yet, and removes it again.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::util::redact::redact;
use semver::Version;
use serde_json::{Value, json};

use crate::lane::diagnosis::{self, CONTROLLER_NAMESPACE};
use crate::lane::helm::Helm;
use crate::lane::leftovers::{self, sandboxes, serves_sandboxes};
use crate::lane::state::Installed;
use crate::lane::{LaneHandle, SandboxApi, Spared, TeardownStep, install_timeout};
use crate::sys::tool::{Tool, until};
use crate::sys::ui;

const RELEASES: &str = "https://github.com/kubernetes-sigs/agent-sandbox/releases/download";
const ROLLOUT: Duration = Duration::from_secs(300);

/// What to install.
pub struct Manifest {
    source: String,
    warning: Option<String>,
}

impl Manifest {
    pub fn new(environment: &Environment, api: Option<SandboxApi>) -> Result<Self> {
        if let Some(source) = environment.text("SANDBOX_E2E_AGENT_SANDBOX_MANIFEST") {
            return Ok(Self { source, warning: None });
        }
        let default = if api == Some(SandboxApi::V1alpha1) { "v0.4.6" } else { "v0.5.6" };
        let text = environment.text("AGENT_SANDBOX_VERSION").unwrap_or(default.into());
        let version = Version::parse(text.trim_start_matches(['v', 'V']))
            .ok()
            .with_context(|| format!("AGENT_SANDBOX_VERSION: `{text}` is not a version such as v0.5.6"))?;
        let serves = if version < Version::new(0, 5, 0) { SandboxApi::V1alpha1 } else { SandboxApi::V1beta1 };
        ensure!(
            api.is_none_or(|api| api == serves),
            "AGENT_SANDBOX_VERSION: with v{version} the gateway uses {serves}, which --sandbox-api rules out"
        );
        let file = if version < Version::new(0, 5, 2) { "manifest.yaml" } else { "sandbox.yaml" };
        let warning = (Version::new(0, 5, 0)..Version::new(0, 5, 4)).contains(&version).then(|| {
            format!("with Agent Sandbox v{version} a restarted sandbox falls back to Stopped; v0.5.4 fixes that")
        });
        Ok(Self { source: format!("{RELEASES}/v{version}/{file}"), warning })
    }
}

pub fn ensure(lane: &LaneHandle, api: Option<SandboxApi>) -> Result<()> {
    let cluster = lane.cluster()?;
    if serves_sandboxes(&cluster)? {
        return Ok(cluster.sandbox_kind().map(drop)?);
    }
    let Manifest { source, warning } = Manifest::new(&lane.environment, api)?;
    warning.inspect(|warning| ui::warn(warning));

    ui::step("install Agent Sandbox", || {
        // Fetched once, so that teardown deletes exactly what was created, with or without a network.
        let fetch = lane.kubectl().args(["create", "--dry-run=client", "--output=json", "--filename", &source]);
        let mut objects = items(&fetch.within(ROLLOUT).run()?)?;
        for (key, value) in lane.warrant()?.labels().as_object().into_iter().flatten() {
            objects.iter_mut().for_each(|object| object["metadata"]["labels"][key] = value.clone());
        }
        let installed = Installed { source: redact(&source), objects: objects.iter().map(reference).collect() };
        installed.await_absence(lane)?;
        lane.will_undo(TeardownStep::AgentSandbox(installed))?;
        kubectl(lane, "create", objects)?.run()?;

        until("the Sandbox API to be served", ROLLOUT, || Ok(serves_sandboxes(&cluster)?.then_some(())))?;
        cluster.sandbox_kind()?;
        let rollout = ["rollout", "status", "deployment", "--namespace", CONTROLLER_NAMESPACE, "--timeout=5m"];
        diagnosis::run_watching_pods(
            lane.kubectl().args(rollout).within(ROLLOUT * 2),
            &Helm::new(lane.cluster_environment(), CONTROLLER_NAMESPACE)?,
        )
    })
}

impl Installed {
    /// Deletes the objects that carry this lane's label, unless somebody has a Sandbox.
    pub fn remove(&self, lane: &LaneHandle) -> Result<()> {
        let (cluster, timeout) = (lane.cluster()?, install_timeout(&lane.environment)?);
        // Another run may have won the race to create them.
        let (warrant, present) = (lane.warrant()?, self.present(lane)?);
        let ours = present.iter().filter_map(|whole| leftovers::if_ours(&warrant, &object(whole)).transpose());
        let ours: Vec<_> = ours.collect::<Result<_>>()?;
        if ours.is_empty() {
            return Ok(());
        }
        let left = Vec::from_iter(sandboxes(&cluster, &Select::everywhere())?.iter().map(Object::to_string));
        let ours: Result<Vec<_>, _> = ours.into_iter().map(|permit| permit.unless_it_holds(&left)).collect();
        let ours =
            ours.map_err(|_| Spared(format!("that would delete {} with it", ui::count(left.len(), "sandbox"))))?;

        // Once the CRD is gone, the garbage collector can no longer remove what Sandboxes owned.
        let mut orphans =
            [cluster.list(Kind::POD, &Select::everywhere())?, cluster.list(Kind::PVC, &Select::everywhere())?].concat();
        orphans.retain(|object| object.owner_references.iter().any(|owner| owner.kind == "Sandbox"));
        leftovers::await_gone(&cluster, orphans, timeout)?;

        leftovers::remove(&cluster, ours.into_iter().map(Ok).collect(), timeout)
    }

    /// Fails if parts of the manifest exist already. Those of an uninstall that is under way are waited for.
    fn await_absence(&self, lane: &LaneHandle) -> Result<()> {
        let present = || anyhow::Ok(Vec::from_iter(self.present(lane)?.iter().map(object)));
        let mut terminating = present()?;
        if terminating.is_empty() {
            return Ok(());
        }
        terminating.retain(Object::is_terminating);
        leftovers::await_gone(&lane.cluster()?, terminating, install_timeout(&lane.environment)?)?;

        let present: Vec<_> = present()?.iter().map(Object::to_string).collect();
        ensure!(
            present.is_empty(),
            "parts of it are there already, and are not this run's to overwrite; finish or remove that \
             installation:\n  {}",
            present.join("\n  ")
        );
        Ok(())
    }

    fn present(&self, lane: &LaneHandle) -> Result<Vec<Value>> {
        items(&kubectl(lane, "get", self.objects.clone())?.args(["--ignore-not-found", "--output=json"]).run()?)
    }
}

/// The metadata of an object of any kind. A manifest has few, so the names of their kinds may leak.
fn object(whole: &Value) -> Object {
    let [name, version] = ["kind", "apiVersion"].map(|key| &*whole[key].as_str().unwrap_or_default().to_owned().leak());
    Object::of(Kind::new(name, version, Cluster::plural_of(name).leak()), whole)
}

/// `kubectl VERB` for a list of objects.
fn kubectl(lane: &LaneHandle, verb: &str, items: Vec<Value>) -> Result<Tool> {
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items });
    let file = lane.write("agent-sandbox.json", list.to_string())?;
    Ok(lane.kubectl().args([verb, "--filename"]).args([file]).within(ROLLOUT))
}

/// Just enough of `object` to address it.
fn reference(object: &Value) -> Value {
    let metadata = json!({ "name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"] });
    json!({ "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata })
}

/// The objects in kubectl's JSON, which is one object after another or a list of them.
fn items(text: &str) -> Result<Vec<Value>> {
    let documents = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>()?;
    Ok(documents
        .into_iter()
        .flat_map(|document| document["items"].as_array().cloned().unwrap_or(vec![document]))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn manifest(version: &str, api: Option<SandboxApi>) -> Result<Manifest> {
        let mut environment = Environment::default();
        environment.set("AGENT_SANDBOX_VERSION", version);
        Manifest::new(&environment, api)
    }

    #[test]
    fn the_file_name_follows_the_version() {
        for (version, api, ending, warns) in [
            ("", None, "/v0.5.6/sandbox.yaml", false),
            ("", Some(SandboxApi::V1alpha1), "/v0.4.6/manifest.yaml", false),
            ("0.5.1 ", None, "/v0.5.1/manifest.yaml", true),
            ("v1.0.1", None, "/v1.0.1/sandbox.yaml", false),
            ("V0.5.2", None, "/v0.5.2/sandbox.yaml", true),
        ] {
            let manifest = manifest(version, api).unwrap();
            assert!(manifest.source.ends_with(ending), "{}", manifest.source);
            assert_eq!(manifest.warning.is_some(), warns, "{version}");
        }
    }

    #[test]
    fn a_version_must_be_one_and_fit_the_api() {
        let error = |version, api| manifest(version, api).err().unwrap().to_string();
        assert_eq!(error("../main", None), "AGENT_SANDBOX_VERSION: `../main` is not a version such as v0.5.6");
        assert_eq!(
            error("v0.5.6", Some(SandboxApi::V1alpha1)),
            "AGENT_SANDBOX_VERSION: with v0.5.6 the gateway uses v1beta1, which --sandbox-api rules out"
        );
    }
}
