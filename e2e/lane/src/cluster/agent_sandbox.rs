//! Installs Agent Sandbox where the cluster does not serve its API yet, and removes it again.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule, Role};
use sandbox_e2e_host::tool::{Tool, until};
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::upstream::chart::POD_NAMES;
use sandbox_harness_core::policy::lane::RECORD_LABEL;
use sandbox_harness_core::util::redact::redact;
use semver::Version;
use serde_json::{Value, json};

use crate::diagnosis::{self, CONTROLLER_NAMESPACE};
use crate::helm::Helm;
use crate::leftovers::{self, serves_sandboxes};
use crate::state::Installed;
use crate::{CONFIG_MAP, CRD, LaneHandle, SandboxApi, TeardownStep, occupants};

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
            ensure!(
                environment.text("AGENT_SANDBOX_VERSION").is_none(),
                "SANDBOX_E2E_AGENT_SANDBOX_MANIFEST and AGENT_SANDBOX_VERSION both say what to install; unset one of them"
            );
            return Ok(Self { source, warning: None });
        }
        let default = if api == Some(SandboxApi::V1alpha1) { "v0.4.6" } else { "v1.0.13" };
        let text = environment.text("AGENT_SANDBOX_VERSION").unwrap_or(default.into());
        let version = Version::parse(text.trim_start_matches(['v', 'V']))
            .ok()
            .with_context(|| format!("AGENT_SANDBOX_VERSION: `{text}` is not a version such as v1.0.13"))?;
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

/// Fails if `AGENT_SANDBOX_VERSION` names another release than the cluster is seen to run.
pub fn check_version(cluster: &Cluster, environment: &Environment) -> Result<()> {
    let Some(wanted) = environment.text("AGENT_SANDBOX_VERSION") else { return Ok(()) };
    let parse = |text: &str| Version::parse(text.trim_start_matches(['v', 'V'])).ok();
    let controllers = cluster.list_typed::<Deployment>(&Select::within(CONTROLLER_NAMESPACE)).unwrap_or_default();
    let images = controllers.iter().filter_map(|it| it.spec.template.spec.as_ref()?.containers.first()?.image.as_ref());
    let mut versions = images.filter_map(|image| parse(image.split_once("agent-sandbox-controller:")?.1));
    match versions.find(|installed| Some(installed) != parse(&wanted).as_ref()) {
        Some(installed) => {
            bail!("AGENT_SANDBOX_VERSION is {wanted}, but the cluster has v{installed}, which the lane never replaces")
        }
        None => Ok(()),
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
        for (key, value) in lane.ownership()?.labels() {
            objects.iter_mut().for_each(|object| object["metadata"]["labels"][&key] = value.as_str().into());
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
            &Helm::new(&lane.cluster_config(), CONTROLLER_NAMESPACE)?,
        )
    })
}

impl Installed {
    /// Deletes the objects that carry this lane's label, unless somebody else has a Sandbox or a gateway.
    pub fn remove(&self, lane: &LaneHandle) -> Result<()> {
        let (cluster, timeout) = (lane.cluster()?, lane.config.install_timeout);
        // Another run may have won the race to create them.
        let (ownership, present) = (lane.ownership()?, self.present(lane)?);
        let ours = present.iter().filter_map(|whole| leftovers::if_ours(&ownership, &object(whole)).transpose());
        let ours: Vec<_> = ours.collect::<Result<_>>()?;
        if ours.is_empty() {
            return Ok(());
        }
        let has_release = lane.record().undo.iter().any(|step| matches!(step, TeardownStep::Release(_)));
        ensure!(!has_release, "the lane's gateway has to go first");
        let mut users = other_gateways(&cluster, &lane.run, &present)?;
        for crd in ours.iter().filter(|permit| permit.kind == CRD) {
            users.extend(occupants::of(&cluster, crd, &lane.run)?);
        }
        if !users.is_empty() {
            lane.leave("Agent Sandbox", "others depend on it", &users);
            return Ok(());
        }

        // Once the CRD is gone, the garbage collector can no longer remove what Sandboxes owned.
        let mut orphans =
            [cluster.list(Kind::POD, &Select::everywhere())?, cluster.list(Kind::PVC, &Select::everywhere())?].concat();
        orphans.retain(|object| object.owner_references.iter().any(|owner| owner.kind == "Sandbox"));
        leftovers::await_gone(&cluster, orphans, timeout)?;

        leftovers::remove(lane, ours.into_iter().map(Ok).collect(), timeout)
    }

    /// Fails if parts of the manifest exist already. Those of an uninstall that is under way are waited for.
    fn await_absence(&self, lane: &LaneHandle) -> Result<()> {
        let present = || anyhow::Ok(Vec::from_iter(self.present(lane)?.iter().map(object)));
        let mut terminating = present()?;
        if terminating.is_empty() {
            return Ok(());
        }
        terminating.retain(Object::is_terminating);
        leftovers::await_gone(&lane.cluster()?, terminating, lane.config.install_timeout)?;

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

/// What shows that others use Agent Sandbox, even while they have no Sandbox: a gateway's workload, another lane, or
/// a role that lets somebody create Sandboxes. `installed` are the objects of Agent Sandbox itself.
fn other_gateways(cluster: &Cluster, run: &RunId, installed: &[Value]) -> Result<Vec<String>> {
    let gateways = Select::everywhere().labelled(&format!("app.kubernetes.io/name in ({})", POD_NAMES.join(",")));
    let mut found =
        cluster.list(CONFIG_MAP, &Select::everywhere().labelled(&format!("{RECORD_LABEL},{RECORD_LABEL}!={run}")))?;
    for kind in [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::POD] {
        found.extend(cluster.list(kind, &gateways)?);
    }
    let creates = |rule: &PolicyRule| {
        fields::items(&rule.api_groups).iter().any(|group| group == "agents.x-k8s.io")
            && rule.verbs.iter().any(|verb| verb == "create" || verb == "*")
    };
    let roles = cluster.list_typed::<Role>(&Select::everywhere())?;
    found.extend(roles.iter().filter(|role| fields::items(&role.rules).iter().any(creates)).map(Object::from));
    let mut roles = cluster.list_typed::<ClusterRole>(&Select::everywhere())?;
    // Kubernetes' own `admin` and `edit` only repeat the rules of other roles.
    roles.retain(|role| role.aggregation_rule.is_none());
    found.extend(roles.iter().filter(|role| fields::items(&role.rules).iter().any(creates)).map(Object::from));
    found.retain(|object| {
        let is_installed = installed.iter().any(|whole| whole["metadata"]["uid"] == object.uid);
        // The Pods of the lane's own gateway and sandboxes may still be on their way out.
        let is_owned = object.owner_references.iter().any(|owner| object.kind == Kind::POD || owner.kind == "Sandbox");
        !is_installed && !is_owned && !object.is_terminating()
    });
    Ok(found.iter().map(occupants::with_namespace).collect())
}

/// The metadata of an object of any kind.
fn object(whole: &Value) -> Object {
    let (name, version) =
        (whole["kind"].as_str().unwrap_or_default(), whole["apiVersion"].as_str().unwrap_or_default());
    Object::of(Kind::discovered(name, version, &Cluster::plural_of(name)), whole)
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
            ("", None, "/v1.0.13/sandbox.yaml", false),
            ("", Some(SandboxApi::V1alpha1), "/v0.4.6/manifest.yaml", false),
            ("0.5.1 ", None, "/v0.5.1/manifest.yaml", true),
            ("v0.5.6", None, "/v0.5.6/sandbox.yaml", false),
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
        assert_eq!(error("../main", None), "AGENT_SANDBOX_VERSION: `../main` is not a version such as v1.0.13");
        assert_eq!(
            error("v0.5.6", Some(SandboxApi::V1alpha1)),
            "AGENT_SANDBOX_VERSION: with v0.5.6 the gateway uses v1beta1, which --sandbox-api rules out"
        );
    }
}
