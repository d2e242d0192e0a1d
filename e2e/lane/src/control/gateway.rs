//! Killing and restarting the lane's gateway, reading its log, and acting as the cluster's other clients.

use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use sandbox_e2e_proxy::interposer::Actions;
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::cleanup::eviction::{self, evict_pods, pods_of};
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::text::strip_ansi;
use sandbox_harness_core::util::threads::lock;
use serde_json::json;

use super::chart::ChartGateway;
use super::{Simulated, session};

const TOUCHED: &str = "sandbox-e2e/touched";

/// A gateway that the lane has started.
pub enum Started {
    Simulated(Box<Simulated>),
    Chart(Box<ChartGateway>),
}

impl From<Simulated> for Started {
    fn from(gateway: Simulated) -> Self {
        Self::Simulated(gateway.into())
    }
}

impl From<ChartGateway> for Started {
    fn from(gateway: ChartGateway) -> Self {
        Self::Chart(gateway.into())
    }
}

pub struct RunningGateway {
    pub(super) started: Started,
    backends: Backends,
    cluster: Cluster,
    /// Why a restart that a fault began has failed. It is locked for the whole of a restart.
    failure: Mutex<Option<anyhow::Error>>,
}

impl RunningGateway {
    pub fn new(started: Started, settings: Settings) -> Result<Self> {
        let backends = Backends::new(settings)?;
        let cluster = backends.cluster.clone().context("the lane has no cluster")?;
        Ok(Self { started, backends, cluster, failure: Mutex::default() })
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn chart(&self) -> Result<&ChartGateway> {
        match &self.started {
            Started::Chart(chart) => Ok(chart),
            Started::Simulated(_) => {
                bail!("the simulated gateway has no chart; use --lane kind, k3s, kubernetes or openshift")
            }
        }
    }

    /// Kills the gateway, or one `replica`, and starts another. A chart's is ready on return, and the simulator soon after.
    pub fn restart(&self, replica: Option<usize>) -> Result<()> {
        let _restarting = lock(&self.failure);
        self.replace(replica)
    }

    /// Waits for any restart that is under way.
    pub fn await_restart(&self) -> Result<()> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }

    /// The lines of the log that hold any of `words`, from this gateway and from those that were killed.
    pub fn log_lines(&self, words: &[String]) -> Result<Vec<String>> {
        let log = match &self.started {
            Started::Simulated(simulated) => simulated.log()?,
            Started::Chart(chart) => {
                let _no_restart = lock(&self.failure);
                chart.log()?
            }
        };
        let lines = log.lines().filter(|line| words.iter().any(|word| line.contains(word)));
        Ok(lines.map(|line| redact(&strip_ansi(line))).collect())
    }

    fn replace(&self, replica: Option<usize>) -> Result<()> {
        match &self.started {
            Started::Simulated(simulated) => simulated.restart(),
            Started::Chart(chart) => chart.restart(replica),
        }
    }
}

impl Actions for RunningGateway {
    fn annotate(&self, path: &str) -> Result<()> {
        let now = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        match self.cluster.patch_path(path, json!({ "metadata": { "annotations": { TOUCHED: now } } })) {
            Err(error) if error.http_status() != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn evict(&self, resource: &Object) -> Result<bool> {
        let pods = pods_of(&self.cluster, &eviction::claimed(&self.backends, resource)?)?;
        evict_pods(&self.cluster, &pods)?;
        Ok(!pods.is_empty())
    }

    fn cut_session(&self, resource: &Object) -> Result<()> {
        let pods = pods_of(&self.cluster, &eviction::claimed(&self.backends, resource)?)?;
        ensure!(!pods.is_empty(), "sandbox {} has no Pod, and so no session to cut", resource.sandbox_name());
        match &self.started {
            Started::Simulated(simulated) => (simulated.cut_session)(resource.sandbox_id().unwrap_or_default()),
            Started::Chart(chart) => session::cut(&chart.helm, pods.iter().map(|pod| &**pod)),
        }
    }

    fn kill_gateway(&self, replica: Option<usize>) {
        let mut failure = lock(&self.failure);
        *failure = self.replace(replica).context("could not restart the gateway").err();
    }

    fn replica_of(&self, pod: &str) -> Result<Option<usize>> {
        self.chart().ok().filter(|chart| chart.has_replicas).map_or(Ok(None), |chart| chart.number_of(pod))
    }
}
