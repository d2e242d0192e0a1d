//! Installing Agent Sandbox, where the cluster does not serve its API yet.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::kubernetes::Select;
use semver::Version;
use serde_json::{Value, json};

use crate::lane::diagnosis::{self, CONTROLLER_NAMESPACE};
use crate::lane::{LaneContext, RUN_LABEL, SandboxApi};
use crate::sys::tool::until;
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

pub fn ensure(lane: &LaneContext, api: Option<SandboxApi>) -> Result<()> {
    let cluster = lane.cluster()?;
    match cluster.sandbox_kind() {
        Err(error) if error.http_status() == Some(404) => {}
        served => return Ok(served.map(drop)?),
    }
    let Manifest { source, warning } = Manifest::new(&lane.environment, api)?;
    warning.inspect(|warning| ui::warn(warning));
    let kubectl = |verb: &str| lane.tool("kubectl").args(["--context", cluster.context(), verb]).within(ROLLOUT * 2);

    ui::step("install Agent Sandbox", || {
        // Fetched once, so that teardown deletes exactly what was created, with or without a network.
        let objects = kubectl("create").args(["--dry-run=client", "--output=json", "--filename", &source]).run()?;
        let mut objects = items(&objects)?;
        objects.iter_mut().for_each(|object| object["metadata"]["labels"][RUN_LABEL] = json!(lane.run));
        let file = lane.write("agent-sandbox.json", list(objects))?;
        let with_file = |verb| kubectl(verb).args(["--filename".as_ref(), file.as_os_str()]);
        let present = with_file("get").args(["--ignore-not-found", "--output=name"]).run()?;
        ensure!(
            present.trim().is_empty(),
            "parts of it are there already, and are not this run's to overwrite; finish or remove that \
             installation:\n  {}",
            ui::indent(&present)
        );

        let find = with_file("get").args(["--ignore-not-found", "--output=json"]);
        let (delete, others, run, file) =
            (with_file("delete").args(["--ignore-not-found"]), cluster.clone(), json!(lane.run), file.clone());
        let by_hand = kubectl("delete").args(["--ignore-not-found", "--filename", &source]).line();
        lane.undo_in_cluster("uninstall Agent Sandbox".into(), by_hand, move || {
            // Another run may have won the race to create them.
            let mut ours = items(&find.run()?)?;
            ours.retain(|object| object["metadata"]["labels"][RUN_LABEL] == run);
            if ours.is_empty() {
                return Ok(());
            }
            std::fs::write(file, list(ours))?;
            let left = match others.sandboxes(&Select::everywhere()) {
                Err(error) if error.http_status() == Some(404) => 0,
                listed => listed?.len(),
            };
            ensure!(left == 0, "that would delete {} with it", ui::count(left, "sandbox"));
            delete.run().map(drop)
        });
        with_file("create").run()?;

        until("the Sandbox API to be served", ROLLOUT, || Ok(cluster.sandbox_kind().ok()))?;
        let rollout =
            kubectl("rollout").args(["status", "deployment", "--namespace", CONTROLLER_NAMESPACE, "--timeout=5m"]);
        rollout.run().map(drop).map_err(|error| diagnosis::add(error, lane, CONTROLLER_NAMESPACE))
    })
}

/// The objects in kubectl's JSON, which is one object after another or a list of them.
fn items(text: &str) -> Result<Vec<Value>> {
    let documents = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>()?;
    Ok(documents
        .into_iter()
        .flat_map(|document| document["items"].as_array().cloned().unwrap_or(vec![document]))
        .collect())
}

fn list(items: Vec<Value>) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string()
}

#[cfg(test)]
mod tests {
    use crate::lane::*;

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
