//! The flags that choose a lane.

use std::fmt;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use sandbox_harness_core::clients::environment::Environment;
use serde::{Deserialize, Serialize};

pub const FAULTS: &str = "SANDBOX_E2E_FAULTS";
pub const REPLICAS: &str = "SANDBOX_E2E_REPLICAS";

/// Where tests run.
#[derive(Args, Clone, Copy)]
pub struct LaneFlags {
    /// Where the cluster and the gateway come from [default: SANDBOX_E2E_LANE, or local]
    #[arg(long, ignore_case = true)]
    lane: Option<Lane>,
    /// The version of the Sandbox API [default: what the cluster serves, or v1beta1]
    #[arg(long, ignore_case = true, value_name = "VERSION")]
    pub sandbox_api: Option<SandboxApi>,
    /// Let tests place faults between the gateway and the API server [or: SANDBOX_E2E_FAULTS=1]
    #[arg(long)]
    pub faults: bool,
    /// Run this many replicas of the chart's gateway, on PostgreSQL [or: SANDBOX_E2E_REPLICAS]
    #[arg(long, value_name = "N", value_parser = replica_count)]
    pub replicas: Option<usize>,
}

/// All replicas share one small PostgreSQL, which runs a process for each of their connections.
const MOST_REPLICAS: usize = 6;

fn replica_count(text: &str) -> Result<usize> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST_REPLICAS).contains(count));
    count.with_context(|| format!("`{text}` is not a number from 1 to {MOST_REPLICAS}"))
}

impl LaneFlags {
    pub fn lane(self) -> Result<Lane> {
        Ok(Lane::named(self.lane, &Environment::default())?.unwrap_or(Lane::Local))
    }

    /// Whether a flag or the variable names the lane.
    pub(crate) fn names_lane(self, environment: &Environment) -> Result<bool> {
        Ok(Lane::named(self.lane, environment)?.is_some())
    }

    pub(crate) fn replicas(self, environment: &Environment) -> Result<Option<usize>> {
        self.replicas.map_or_else(|| replicas_in(environment), |count| Ok(Some(count)))
    }
}

pub(crate) fn replicas_in(environment: &Environment) -> Result<Option<usize>> {
    environment.text(REPLICAS).as_deref().map(replica_count).transpose().context(REPLICAS)
}

impl Lane {
    /// The lane that `flag` names, or else the one in `SANDBOX_E2E_LANE`.
    pub(crate) fn named(flag: Option<Self>, environment: &Environment) -> Result<Option<Self>> {
        let variable = "SANDBOX_E2E_LANE";
        if flag.is_some() || environment.text(variable).is_none() {
            return Ok(flag);
        }
        let names: Vec<_> = Self::value_variants().iter().map(|lane| (lane.to_string(), *lane)).collect();
        let choices: Vec<_> = names.iter().map(|(name, lane)| (name.as_str(), *lane)).collect();
        Ok(Some(environment.choice(variable, &choices)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    /// A Kubernetes API server on this machine, with a simulated gateway
    Local,
    /// A new Kind cluster, with OpenShell's Helm chart
    Kind,
    /// A new k3d cluster, with OpenShell's Helm chart
    K3s,
    /// The cluster that OPENSHELL_E2E_KUBE_CONTEXT names, in which the lane installs the chart
    Kubernetes,
    /// Like kubernetes, but it fails unless the cluster is OpenShift
    Openshift,
    /// A gateway that is already running, in the cluster that OPENSHELL_E2E_KUBE_CONTEXT names
    Attach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxApi {
    #[default]
    V1beta1,
    V1alpha1,
}

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for SandboxApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
