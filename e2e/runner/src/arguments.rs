//! The command line.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use sandbox_harness::tooling::{Environment, RunId};

use crate::races;

/// Runs OpenShell end-to-end tests on a lane, and sees that their sandboxes go.
#[derive(Parser)]
#[command(
    name = "sandbox-e2e",
    version,
    after_help = "Exit status: 0 clean, 1 a leak or a finding, 2 could not run or could not tell, 130 \
                  interrupted.\n`run` passes on a failing command's own status."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Set up a lane, run a command on it, audit, and tear down
    Run {
        #[command(flatten)]
        target: Target,
        /// What to run; by default, the built-in scenarios
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Provoke lifecycle races on a lane
    Races {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        options: races::Options,
    },
    /// List the namespace's sandboxes with whose they are, and fail on a leak
    Audit {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove what dead runs have left
    Sweep {
        /// Say what would be removed, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Sweep only this run, even if it has no Lease
        #[arg(long, value_name = "ID")]
        run: Option<RunId>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check what a lane needs, and say how to get what is missing
    Doctor {
        #[command(flatten)]
        target: Target,
    },
    /// Write a run's report.html, even if the run was killed
    Report {
        /// The run's folder
        run_dir: PathBuf,
    },
    /// Print a completion script
    Completions {
        /// The shell that it is for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// The built-in scenarios as a test binary, for use inside `run`
    #[command(disable_help_flag = true)]
    Scenarios {
        /// libtest's arguments, such as a name filter or --list
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// What `races` runs on its lane
    #[command(hide = true)]
    Hunt(races::Options),
    /// The daemon of the local lane
    #[command(hide = true)]
    Simulator { api: String, scratch: PathBuf },
}

/// Where tests run.
#[derive(Args, Clone, Copy)]
pub struct Target {
    /// Where the cluster and the gateway come from [default: SANDBOX_E2E_LANE, or local]
    #[arg(long, ignore_case = true)]
    lane: Option<Lane>,
    /// The version of the Sandbox API [default: what the cluster serves, or v1beta1]
    #[arg(long, ignore_case = true, value_name = "VERSION")]
    pub sandbox_api: Option<SandboxApi>,
}

impl Target {
    pub fn lane(self) -> Result<Lane> {
        let names: Vec<_> = Lane::value_variants().iter().map(|lane| (lane.to_string(), *lane)).collect();
        let choices: Vec<_> = names.iter().map(|(name, lane)| (name.as_str(), *lane)).collect();
        Ok(self.lane.map_or_else(|| Environment::default().choice("SANDBOX_E2E_LANE", &choices), Ok)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Lane {
    /// A real control plane on loopback, and a simulated gateway
    Local,
    /// A new Kind cluster, and the Helm chart
    Kind,
    /// A new k3d cluster, and the Helm chart
    K3s,
    /// The context in OPENSHELL_E2E_KUBE_CONTEXT, and the Helm chart
    Kubernetes,
    /// As kubernetes, on a cluster that must be OpenShift
    Openshift,
    /// The context in OPENSHELL_E2E_KUBE_CONTEXT, and a gateway that is already running
    Attach,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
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
