//! The stored description of one lane.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::DISPOSABLE_VARIABLE;
use sandbox_harness_core::model::names::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CONTEXT, CONTROL_FOLDER, ClusterSource, Config, Plan, TeardownStep};

const FORMAT: u64 = 1;

/// Raised whenever a lane that an earlier release has left up can only be taken down, and no longer used.
pub const PROTOCOL: u32 = 2;

/// These belong to one run, not to its lane.
const RUN_VARIABLES: [&str; 3] = ["SANDBOX_E2E_RUN", "SANDBOX_E2E_ARTIFACTS", DISPOSABLE_VARIABLE];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneRecord {
    format: u64,
    /// The run that set the lane up. Its id is in the label of everything that the lane made.
    pub run: RunId,
    pub plan: Plan,
    /// The namespace that the settings named, which is that of the Helm release.
    pub namespace: String,
    /// The steps that remove the lane, in the order in which they were added.
    pub undo: Vec<TeardownStep>,
    /// The local ports of the chart's gateway, once it has answered.
    pub ports: Option<Ports>,
    /// The Secret with the certificate that the chart's gateway asks its clients for. `None` if it is plaintext.
    pub client_secret: Option<String>,
    /// Whether the chart's gateway keeps its records in a database of the user's, which may hold others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_users_database: bool,
    /// Set once the lane stays up: how long it may go unused.
    #[serde(with = "humantime_serde")]
    pub idle: Option<Duration>,
    #[serde(default)]
    pub local: Local,
}

/// The part that has a meaning on this machine only, and is never copied to the cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Local {
    /// The lane's private folder.
    pub scratch: PathBuf,
    /// The variables that point a command at the lane. `None` hides an inherited one.
    pub variables: BTreeMap<String, Option<String>>,
    /// The logs of the lane's servers.
    pub logs: Vec<PathBuf>,
    /// Where set-up found its tools. A task runner may have put them on `PATH` for that one task.
    pub search_path: Vec<PathBuf>,
    /// The API server of the plan's context. Two kubeconfigs may give one name to different clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The settings that set-up read, and that a lane that is up cannot follow.
    pub settings: BTreeMap<String, String>,
    /// What was in the files and images that those name.
    pub contents: BTreeMap<String, String>,
    /// The user's own `XDG_CONFIG_HOME`.
    pub users_config: Option<PathBuf>,
    /// The [`PROTOCOL`] of the lane's servers.
    pub protocol: u32,
}

/// Local ports that stay the same while the gateway's Pod is replaced.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ports {
    pub gateway: u16,
    pub health: u16,
}

/// The API server that the settings name, if the kubeconfig can tell.
fn server_of(config: &Config) -> Option<String> {
    Some(config.cluster().ok()??.server().into())
}

impl LaneRecord {
    pub fn new(run: RunId, plan: Plan, config: &Config) -> Self {
        let server = matches!(plan.cluster, ClusterSource::Context(_)).then(|| server_of(config)).flatten();
        let local =
            Local { server, search_path: config.environment.paths("PATH"), protocol: PROTOCOL, ..Local::default() };
        Self {
            format: FORMAT,
            run,
            plan,
            namespace: config.settings.namespace.clone(),
            undo: Vec::new(),
            ports: None,
            client_secret: None,
            has_users_database: false,
            idle: None,
            local,
        }
    }

    pub fn parse(stored: Value) -> Result<Self> {
        let format = &stored["format"];
        ensure!(*format == FORMAT, "it has format {format}, which needs a later sandbox-e2e");
        Ok(serde_json::from_value(stored)?)
    }

    /// Connects to the lane's supervisor.
    pub fn connect(&self) -> Result<Control> {
        ensure!(self.local.protocol == PROTOCOL, "another version of sandbox-e2e set it up");
        Ok(Control::connect(&self.local.scratch.join(CONTROL_FOLDER))?)
    }

    pub fn describe(&self) -> String {
        let Self { plan, run, namespace, .. } = self;
        match &plan.cluster {
            ClusterSource::Context(context) => {
                format!("lane {} ({run}, namespace {namespace} of {context})", plan.lane)
            }
            _ => format!("lane {} ({run})", plan.lane),
        }
    }

    /// Stores the changes that the lane has made to `environment`.
    pub fn store_variables(&mut self, environment: &Environment) {
        let text = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        self.local.variables = environment.changes().map(|(name, value)| (name.into(), value.map(text))).collect();
        self.local.variables.retain(|name, _| !RUN_VARIABLES.contains(&name.as_str()));
    }

    /// The settings of a process that has `config`, and works on this lane.
    pub fn applied_to(&self, config: &Config) -> Result<Config> {
        let mut environment = config.environment.clone();
        self.apply_variables(&mut environment)?;
        if self.has_users_database {
            environment.unset(DISPOSABLE_VARIABLE);
        }
        Config::read(environment)
    }

    /// Points `environment` at the lane.
    pub fn apply_variables(&self, environment: &mut Environment) -> Result<()> {
        for (name, value) in &self.local.variables {
            let name: &'static str = name.clone().leak();
            match (name, value) {
                // The lane only adds its own folder in front. The rest is the caller's.
                ("PATH", _) => {
                    let own = self.local.scratch.join("bin");
                    let rest = environment.paths("PATH").into_iter().filter(|folder| *folder != own);
                    environment.set(name, std::env::join_paths([own.clone()].into_iter().chain(rest))?);
                }
                // The lane only has defaults for these.
                ("OPENSHELL_PROVISION_TIMEOUT" | "CONTAINER_ENGINE", _) if environment.text(name).is_some() => {}
                (_, Some(value)) => environment.set(name, value),
                (_, None) => environment.unset(name),
            }
        }
        Ok(())
    }

    /// Whether the lane is on `context`. In a shell that `env` has set up, that may be one that it created.
    pub fn has_context(&self, context: &str, config: &Config) -> bool {
        let is_named =
            self.plan.cluster == ClusterSource::Context(context.into()) || self.variable(CONTEXT) == Some(context);
        is_named && self.local.server.as_ref().is_none_or(|own| server_of(config).is_none_or(|now| now == *own))
    }

    /// Whether a later run gets this variable from the lane, and need not describe the lane by it.
    pub fn provides(&self, variable: &str) -> bool {
        !matches!(self.plan.cluster, ClusterSource::Context(_))
            && self.local.variables.contains_key(variable)
            && !self.local.settings.contains_key(variable)
    }

    /// The sandboxes' namespace differs from the release's if the chart's values say so.
    pub fn namespaces(&self) -> BTreeSet<&str> {
        [self.namespace.as_str()].into_iter().chain(self.variable("OPENSHELL_E2E_SANDBOX_NAMESPACE")).collect()
    }

    /// Whether `environment` is that of a shell or a command that has been pointed at this very lane.
    pub fn is_selected_in(&self, environment: &Environment) -> bool {
        environment.kubeconfigs().first().is_some_and(|file| file.starts_with(&self.local.scratch))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.local.variables.get(name)?.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored() -> Value {
        serde_json::from_str(include_str!("../../tests/formats/lane-1.json")).unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let record = LaneRecord::parse(stored()).unwrap();
        assert_eq!(serde_json::to_value(&record.undo).unwrap(), stored()["undo"]);
        let local = serde_json::to_value(&record.local).unwrap();
        stored()["local"].as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(local[field], *value));
        assert_eq!((record.undo.len(), record.idle), (6, Some(Duration::from_secs(7200))));
        assert_eq!(record.client_secret, None, "its gateway is plaintext");
    }

    #[test]
    fn a_later_format_is_refused() {
        let mut later = stored();
        later["format"] = 2.into();
        assert_eq!(
            LaneRecord::parse(later).unwrap_err().to_string(),
            "it has format 2, which needs a later sandbox-e2e"
        );
    }
}
