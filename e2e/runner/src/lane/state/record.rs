//! The stored description of one lane.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::store::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lane::gateway::Ports;
use crate::lane::{ClusterSource, Plan, Undo};

const FORMAT: u64 = 1;

/// The settings that are read during set-up only, so that a lane that is up cannot follow them.
const SET_UP_SETTINGS: [&str; 7] = [
    "AGENT_SANDBOX_VERSION",
    "IMAGE_TAG",
    "OPENSHELL_E2E_KUBE_EXTRA_VALUES",
    "OPENSHELL_REGISTRY",
    "SANDBOX_E2E_AGENT_SANDBOX_MANIFEST",
    "SANDBOX_E2E_CHART",
    "SANDBOX_E2E_NODE_IMAGE",
];

/// These belong to one run, not to its lane.
const RUN_VARIABLES: [&str; 2] = ["SANDBOX_E2E_RUN", "SANDBOX_E2E_ARTIFACTS"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format: u64,
    /// The run that set the lane up. Its id is in the label of everything that the lane made.
    pub run: RunId,
    pub plan: Plan,
    /// The namespace that the settings named, which is that of the Helm release.
    pub namespace: String,
    /// The steps that remove the lane, in the order in which they were added.
    pub undo: Vec<Undo>,
    /// The local ports of the chart's gateway, once it has answered.
    pub ports: Option<Ports>,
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
    settings: BTreeMap<String, String>,
}

impl Record {
    pub fn new(run: RunId, plan: Plan, namespace: String, environment: &Environment) -> Self {
        let settings = SET_UP_SETTINGS.into_iter().filter_map(|name| Some((name.into(), environment.text(name)?)));
        let local = Local { settings: settings.collect(), search_path: environment.paths("PATH"), ..Local::default() };
        Self { format: FORMAT, run, plan, namespace, undo: Vec::new(), ports: None, idle: None, local }
    }

    pub fn parse(stored: Value) -> Result<Self> {
        let format = &stored["format"];
        ensure!(*format == FORMAT, "it has format {format}, which needs a later sandbox-e2e");
        Ok(serde_json::from_value(stored)?)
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

    /// The set-up settings to which `environment` gives another value than the lane had.
    pub fn outdated_settings(&self, environment: &Environment) -> Vec<&'static str> {
        let differs =
            |name: &&str| environment.text(name).is_some_and(|now| self.local.settings.get(*name) != Some(&now));
        SET_UP_SETTINGS.into_iter().filter(differs).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored() -> Value {
        serde_json::from_str(include_str!("../../../tests/formats/lane-1.json")).unwrap()
    }

    #[test]
    fn format_1_opens_whole() {
        let record = Record::parse(stored()).unwrap();
        assert_eq!(serde_json::to_value(&record.undo).unwrap(), stored()["undo"]);
        assert_eq!(serde_json::to_value(&record.local).unwrap(), stored()["local"]);
        assert_eq!((record.undo.len(), record.idle), (6, Some(Duration::from_secs(7200))));
    }

    #[test]
    fn a_later_format_is_refused() {
        let mut later = stored();
        later["format"] = 2.into();
        assert_eq!(Record::parse(later).unwrap_err().to_string(), "it has format 2, which needs a later sandbox-e2e");
    }
}
