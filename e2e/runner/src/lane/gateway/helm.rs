//! Helm, aimed at one namespace.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::store::RunId;

use super::RELEASE;
use crate::lane::{LaneContext, RUN_LABEL, install_timeout};
use crate::sys::tool::Tool;

const ANY_STATE: [&str; 5] = ["--deployed", "--failed", "--pending", "--uninstalling", "--uninstalled"];

pub struct Helm {
    environment: Environment,
    context: String,
    pub namespace: String,
    pub timeout: Duration,
}

impl Helm {
    pub fn new(environment: Environment, context: &str, namespace: &str) -> Result<Self> {
        let timeout = install_timeout(&environment)?;
        Ok(Self { environment, context: context.into(), namespace: namespace.into(), timeout })
    }

    pub fn of(lane: &LaneContext, namespace: &str) -> Result<Self> {
        Self::new(lane.cluster_environment(), lane.cluster()?.context(), namespace)
    }

    pub fn tool(&self, arguments: &[&str]) -> Tool {
        let target = ["--kube-context", &self.context, "--namespace", &self.namespace];
        // Helm's own timeout applies to each hook and to the wait, one after the other.
        let limit = self.timeout * 2 + Duration::from_secs(60);
        Tool::new(&self.environment, "helm").args(arguments).args(target).within(limit)
    }

    /// A command that waits for its objects.
    pub fn waiting(&self, arguments: &[&str]) -> Tool {
        self.tool(arguments).args(["--wait".into(), format!("--timeout={}s", self.timeout.as_secs().max(1))])
    }

    /// The names of the releases here, or of those that `run` installed.
    pub fn releases(&self, run: Option<&RunId>) -> Result<Vec<String>> {
        let selector = run.map(|run| format!("--selector={RUN_LABEL}={run}"));
        Ok(self.tool(&["list", "--short"]).args(ANY_STATE).args(selector).run()?.lines().map(String::from).collect())
    }

    /// Whether the gateway's release is here, or, given `run`, whether that run installed it.
    pub fn has_gateway(&self, run: Option<&RunId>) -> Result<bool> {
        Ok(self.releases(run)?.iter().any(|name| name == RELEASE))
    }
}

/// The `--values` flags for `files`. Helm splits that flag at commas, unless it is quoted as in CSV.
pub fn values_flags(files: &[PathBuf]) -> Vec<String> {
    let flag = |file: &PathBuf| match file.to_string_lossy() {
        path if path.contains([',', '"']) => format!("--values=\"{}\"", path.replace('"', "\"\"")),
        path => format!("--values={path}"),
    };
    files.iter().map(flag).collect()
}
