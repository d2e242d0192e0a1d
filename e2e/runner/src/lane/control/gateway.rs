//! Killing and restarting the lane's gateway, reading its log, and acting as the cluster's other clients.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use sandbox_harness_core::cleanup::eviction::{evict_pods, pods_of};
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneWarrant;
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::text::strip_ansi;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

use crate::lane::interposer::{Actions, Endpoint};
use crate::lane::{Helm, gateway_pods};
use crate::sys::tool::{Tool, own_program, until};

const RESTART_TIMEOUT: Duration = Duration::from_secs(300);
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const TOUCHED: &str = "sandbox-e2e/touched";

/// Where the gateway comes from.
#[derive(clap::Subcommand)]
pub enum Source {
    /// The simulator, as a child of this process
    Simulated { api: String, scratch: PathBuf },
    /// The Helm chart
    Chart { namespace: String, run: RunId },
}

pub struct Gateway {
    source: Source,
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
    /// The logs of the chart's Pods that were killed.
    earlier_logs: String,
    /// Why a restart that a fault began has failed.
    failure: Option<anyhow::Error>,
}

impl Gateway {
    pub fn new(source: Source, settings: Settings, cluster: Cluster, log: PathBuf) -> Self {
        Self { source, settings, cluster, log, kubeconfig: OnceLock::new(), state: Mutex::default() }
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
        self.restart()
    }

    /// Kills the gateway and starts another. A chart's is ready on return, and the simulator soon after.
    pub fn restart(&self) -> Result<()> {
        self.replace(&mut lock(&self.state))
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
            Source::Chart { namespace, .. } => {
                let state = lock(&self.state);
                format!("{}{}", state.earlier_logs, self.logs_of(namespace, &serving_pods(&self.cluster, namespace)?)?)
            }
        };
        let lines = log.lines().filter(|line| words.iter().any(|word| line.contains(word)));
        Ok(lines.map(|line| redact(&strip_ansi(line))).collect())
    }

    fn replace(&self, state: &mut State) -> Result<()> {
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
            Source::Chart { namespace, run } => {
                let old = serving_pods(&self.cluster, namespace)?;
                ensure!(!old.is_empty(), "the gateway has no Pod in namespace {namespace}");
                state.earlier_logs += &self.logs_of(namespace, &old).unwrap_or_default();
                let helm = Helm::new(self.settings.environment.clone(), namespace)?;
                kill_pods(&self.cluster, &helm, &LaneWarrant::private(run, namespace), &old)
            }
        }
    }

    fn logs_of(&self, namespace: &str, pods: &[Value]) -> Result<String> {
        pods.iter().map(|pod| self.kubectl(namespace).args(["logs", &Object::of(Kind::POD, pod).name]).run()).collect()
    }

    fn kubectl(&self, namespace: &str) -> Tool {
        let kubectl = Tool::new(&self.settings.environment, "kubectl");
        kubectl.args(["--context", self.cluster.context(), "--namespace", namespace])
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
        let pods = pods_of(&self.cluster, resource)?;
        evict_pods(&self.cluster, &pods)?;
        Ok(!pods.is_empty())
    }

    fn kill_gateway(&self) {
        let state = &mut *lock(&self.state);
        state.failure = self.replace(state).context("could not restart the gateway").err();
    }
}

/// The Pods that run the gateway. The chart's hook has the same labels, but belongs to a Job.
pub(super) fn serving_pods(cluster: &Cluster, namespace: &str) -> Result<Vec<Value>> {
    let mut pods = gateway_pods(cluster, namespace)?;
    pods.retain(|pod| Object::of(Kind::POD, pod).owner_references.iter().all(|owner| owner.kind != "Job"));
    Ok(pods)
}

/// Kills the gateway's `pods`, provided that it is still the lane's own, and waits for new ones.
pub(super) fn kill_pods(cluster: &Cluster, helm: &Helm, warrant: &LaneWarrant, pods: &[Value]) -> Result<()> {
    let release = helm.own_gateway(warrant)?.context("the gateway there is not this lane's")?;
    for pod in pods.iter().map(|pod| Object::of(Kind::POD, pod)) {
        cluster.kill(&warrant.for_part(&release, &pod, &[]).with_context(|| format!("{pod} was left alone"))?)?;
    }
    await_replacement(cluster, &helm.namespace, pods)
}

/// Waits until the `old` Pods are gone, and those that took their place are ready.
pub(super) fn await_replacement(cluster: &Cluster, namespace: &str, old: &[Value]) -> Result<()> {
    let is_new_and_ready = |pod: &Value| {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        old.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"])
            && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    until("a new Pod of the gateway to be ready", RESTART_TIMEOUT, || {
        let pods = serving_pods(cluster, namespace)?;
        Ok((!pods.is_empty() && pods.iter().all(is_new_and_ready)).then_some(()))
    })
}
