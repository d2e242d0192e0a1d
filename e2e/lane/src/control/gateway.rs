//! Killing and restarting the lane's gateway, reading its log, and acting as the cluster's other clients.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use sandbox_e2e_host::tool::own_program;
use sandbox_e2e_proxy::interposer::{Actions, Endpoint};
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::cleanup::eviction::{self, evict_pods, pods_of};
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::text::strip_ansi;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

use super::chart::ChartGateway;
use crate::Helm;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const TOUCHED: &str = "sandbox-e2e/touched";

/// Where the gateway comes from.
#[derive(clap::Subcommand)]
pub enum Source {
    /// The simulator, as a child of this process
    Simulated { api: String, scratch: PathBuf },
    /// The Helm chart
    Chart {
        namespace: String,
        run: RunId,
        /// Tell its replicas apart
        #[arg(long)]
        replicas: bool,
    },
}

pub struct Gateway {
    source: Source,
    /// `None` for the simulator.
    chart: Option<ChartGateway>,
    settings: Settings,
    cluster: Cluster,
    /// Where the simulator's output goes.
    log: PathBuf,
    /// The simulator's own, which names the interposer.
    kubeconfig: OnceLock<PathBuf>,
    /// Locked for the whole of a restart.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    simulator: Option<Child>,
    /// Why a restart that a fault began has failed.
    failure: Option<anyhow::Error>,
}

impl Gateway {
    pub fn new(source: Source, settings: Settings, cluster: Cluster, folder: &Path, log: PathBuf) -> Result<Self> {
        let chart = match &source {
            Source::Simulated { .. } => None,
            Source::Chart { namespace, run, replicas } => {
                Some(ChartGateway::new(Helm::new(settings.environment.clone(), namespace)?, run, folder, *replicas)?)
            }
        };
        Ok(Self { source, chart, settings, cluster, log, kubeconfig: OnceLock::new(), state: Mutex::default() })
    }

    pub fn chart(&self) -> Result<&ChartGateway> {
        self.chart.as_ref().context("the simulated gateway has no chart; use --lane kind, k3s, kubernetes or openshift")
    }

    /// Starts the simulator, behind `interposer` if there is one. A chart's gateway is running already.
    pub fn start(&self, folder: &Path, interposer: Option<&Endpoint>) -> Result<()> {
        let Source::Simulated { .. } = self.source else { return Ok(()) };
        if let Some(Endpoint { address, certificate }) = interposer {
            let (lanes, own, trusted) =
                (self.settings.environment.kubeconfigs(), folder.join("kubeconfig"), folder.join("interposer.crt"));
            let mut kubeconfig: Value =
                serde_json::from_slice(&std::fs::read(lanes.first().context("no kubeconfig")?)?)?;
            kubeconfig["clusters"][0]["cluster"] =
                json!({ "server": format!("https://{address}"), "certificate-authority": trusted });
            std::fs::write(trusted, certificate)?;
            std::fs::write(self.kubeconfig.get_or_init(|| own), kubeconfig.to_string())?;
        }
        self.restart(None)
    }

    /// Kills the gateway, or one `replica`, and starts another. A chart's is ready on return, and the simulator soon after.
    pub fn restart(&self, replica: Option<usize>) -> Result<()> {
        self.replace(&mut lock(&self.state), replica)
    }

    /// Waits for any restart that is under way.
    pub fn await_restart(&self) -> Result<()> {
        lock(&self.state).failure.take().map_or(Ok(()), Err)
    }

    /// Returns only if the simulator exits by itself.
    pub fn await_failure(&self) -> anyhow::Error {
        loop {
            std::thread::sleep(CHECK_INTERVAL);
            if let Some(Ok(Some(status))) = lock(&self.state).simulator.as_mut().map(Child::try_wait) {
                return anyhow!("the simulated gateway exited ({status})");
            }
        }
    }

    /// The lines of the log that hold any of `words`, from this gateway and from those that were killed.
    pub fn log_lines(&self, words: &[String]) -> Result<Vec<String>> {
        let log = match &self.source {
            Source::Simulated { .. } => String::from_utf8_lossy(&std::fs::read(&self.log)?).into_owned(),
            Source::Chart { .. } => {
                let _no_restart = lock(&self.state);
                self.chart()?.log()?
            }
        };
        let lines = log.lines().filter(|line| words.iter().any(|word| line.contains(word)));
        Ok(lines.map(|line| redact(&strip_ansi(line))).collect())
    }

    fn replace(&self, state: &mut State, replica: Option<usize>) -> Result<()> {
        match &self.source {
            Source::Simulated { api, scratch } => {
                if let Some(mut old) = state.simulator.take() {
                    old.kill()?;
                    old.wait()?;
                }
                // It stays in this process's group, so it ends with the lane.
                let mut command = Command::new(own_program()?);
                command.args(["simulator", "--part=gateway", api]).arg(scratch).stdin(Stdio::null());
                // This process's stdout shows that it is alive, so no other may hold that.
                command.stdout(Stdio::null()).envs(self.kubeconfig.get().map(|path| ("KUBECONFIG", path)));
                state.simulator = Some(command.spawn().context("could not start the simulated gateway")?);
                Ok(())
            }
            Source::Chart { .. } => self.chart()?.restart(replica),
        }
    }
}

impl Actions for Gateway {
    fn annotate(&self, path: &str) -> Result<()> {
        let now = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        match self.cluster.patch_path(path, json!({ "metadata": { "annotations": { TOUCHED: now } } })) {
            Err(error) if error.http_status() != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn evict(&self, resource: &Object) -> Result<bool> {
        let pods = pods_of(&self.cluster, &eviction::claimed(&Backends::new(self.settings.clone())?, resource)?)?;
        evict_pods(&self.cluster, &pods)?;
        Ok(!pods.is_empty())
    }

    fn kill_gateway(&self, replica: Option<usize>) {
        let state = &mut *lock(&self.state);
        state.failure = self.replace(state, replica).context("could not restart the gateway").err();
    }

    fn replica_of(&self, pod: &str) -> Result<Option<usize>> {
        self.chart.as_ref().filter(|chart| chart.has_replicas).map_or(Ok(None), |chart| chart.number_of(pod))
    }
}
