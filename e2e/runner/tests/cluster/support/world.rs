//! One test's namespace, gateway and ledgers.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::model::proxy::{Detour, PROXY_VARIABLE};
use serde_json::json;
use tempfile::TempDir;

use super::{Running, unique, variable};

/// What a child needs to reach a lane.
const LANE: [&str; 8] = [
    "PATH",
    "KUBECONFIG",
    "OPENSHELL_BIN",
    "OPENSHELL_GATEWAY_ENDPOINT",
    "OPENSHELL_E2E_KUBE_CONTEXT",
    "OPENSHELL_E2E_SANDBOX_NAMESPACE",
    "SANDBOX_SIM_TOKEN",
    "SANDBOX_E2E_AUDIT_LOG",
];

/// A chart lane registers its gateway by name, with its client certificate, and exports no endpoint.
const REGISTERED_GATEWAY: [&str; 3] = ["OPENSHELL_GATEWAY", "XDG_CONFIG_HOME", "SANDBOX_E2E_TOPOLOGY"];

pub struct World {
    pub namespace: String,
    pub cluster: Cluster,
    pub(super) variables: Vec<(&'static str, String)>,
    /// What a registered gateway's namespace held at the start, such as the chart's own Pod.
    pub(super) installed: Vec<String>,
    /// The run of a lane that is this world's alone.
    lane: Option<Running>,
    pub(super) folder: TempDir,
}

impl World {
    /// A new namespace on the lane that the tests run in. A real gateway has only the one.
    pub fn new() -> Self {
        assert!(variable("SANDBOX_E2E_RUN").is_some(), "these tests need a lane: run `scripts/mise run test`");
        let registered = REGISTERED_GATEWAY.into_iter().filter(|_| variable("OPENSHELL_GATEWAY").is_some());
        Self::on(direct(LANE.into_iter().chain(registered), variable), None)
    }

    /// A world with a control plane of its own, for a test that changes the whole cluster.
    pub fn apart(&self) -> Self {
        let script = r#"env > "$SUBJECT_DIR/env" && mv "$SUBJECT_DIR/env" "$SUBJECT_DIR/up" && sleep 600"#;
        let mut lane = self.e2e(["run", "--", "sh", "-c", script]).spawn();
        let exported = lane.reaches("up");
        let value =
            |name: &str| exported.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()));
        Self::on(direct(LANE, value), Some(lane))
    }

    fn on(mut variables: Vec<(&'static str, String)>, lane: Option<Running>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        variables.push(("SANDBOX_E2E_STATE_DIR", folder.path().join("ledgers").display().to_string()));
        let is_simulated = variables.iter().any(|(name, _)| *name == "SANDBOX_SIM_TOKEN");
        if is_simulated {
            let namespace = format!("world-{}", unique());
            variables.extend(
                ["OPENSHELL_E2E_SANDBOX_NAMESPACE", "SANDBOX_SIM_NAMESPACE"].map(|name| (name, namespace.clone())),
            );
        }
        let backends = backends(&variables);
        let (namespace, cluster) = (backends.settings.namespace, backends.cluster.unwrap());
        let mut world = Self { namespace, cluster, variables, installed: Vec::new(), lane, folder };
        if is_simulated {
            world.cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": world.namespace } })).unwrap();
        } else if variable("OPENSHELL_GATEWAY").is_some() {
            world.installed = world.dependents();
        }
        world
    }

    /// Sets a variable for everything that this world runs from now on.
    pub fn set(&mut self, name: &'static str, value: impl AsRef<OsStr>) {
        self.variables.push((name, value.as_ref().to_str().unwrap().into()));
    }

    pub fn get(&self, name: &str) -> String {
        self.variables.iter().rfind(|(key, _)| *key == name).unwrap().1.clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl ToString) -> PathBuf {
        fs::write(self.path(name), contents.to_string()).unwrap();
        self.path(name)
    }

    /// Writes a script that can be run.
    pub fn program(&self, name: &str, script: impl ToString) -> PathBuf {
        let path = self.write(name, script);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }
}

/// The variables with these `names`, but past the enclosing run's gateway proxy, which would take all for that run's.
fn direct(
    names: impl IntoIterator<Item = &'static str>,
    value: impl Fn(&str) -> Option<String>,
) -> Vec<(&'static str, String)> {
    let detour =
        value(PROXY_VARIABLE).map(|text| serde_json::from_str::<Detour>(&text).unwrap().direct).unwrap_or_default();
    names
        .into_iter()
        .filter_map(|name| Some((name, detour.get(name).cloned().unwrap_or_else(|| value(name))?)))
        .collect()
}

pub(super) fn backends(variables: &[(&'static str, String)]) -> Backends {
    let mut environment = Environment::default();
    environment.unset("OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE");
    variables.iter().for_each(|(name, value)| environment.set(name, value));
    Backends::new(Settings::read(environment).unwrap()).unwrap()
}

impl Drop for World {
    /// What a test leaves on purpose would slow the lane down for the others.
    fn drop(&mut self) {
        if self.lane.take().is_none() && self.namespace.starts_with("world-") {
            let delete = ["delete", "sandboxes", "--all", "--wait=false", "--namespace", &self.namespace];
            if self.cluster.sandboxes(&Select::within(&self.namespace)).is_ok_and(|left| !left.is_empty()) {
                self.command("kubectl").args(delete).run();
            }
        }
    }
}
