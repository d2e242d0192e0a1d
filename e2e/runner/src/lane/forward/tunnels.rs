//! The `kubectl port-forward` processes behind the lane's ports.
//!
//! One is tied to one Pod, and notices that Pod's end only by failing a connection. It also exits, with all
//! of its connections, when the gateway resets any of them, as it may after a refused handshake. So each
//! connection gets a kubectl to itself, which is known to be running and aimed at a Pod that is ready.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;
use serde_json::Value;

use crate::lane::gateway_pods;
use crate::lane::state::LaneRecord;
use crate::sys::tool::{Server, Tool};

/// The gateway's two ports, by the names that its container gives them.
pub const GRPC: &str = "grpc";
pub const HEALTH: &str = "health";

/// With more connections than this at once, some share a kubectl.
const MOST: usize = 8;
const STARTUP: Duration = Duration::from_secs(30);

pub struct Tunnels {
    cluster: Cluster,
    environment: Environment,
    namespace: String,
    logs: PathBuf,
    /// `None` once the forward has ended. Each connection holds another reference to its tunnel.
    pool: Mutex<Option<Vec<Arc<Tunnel>>>>,
}

pub struct Tunnel {
    /// The UID of the Pod.
    pod: String,
    target: &'static str,
    kubectl: Mutex<Option<Server>>,
}

impl Tunnels {
    pub fn new(record: &LaneRecord, cluster: Cluster, environment: Environment) -> Self {
        Self {
            cluster,
            environment,
            namespace: record.namespace.clone(),
            logs: record.local.scratch.clone(),
            pool: Mutex::new(Some(Vec::new())),
        }
    }

    /// Connects to the gateway's port `target`. An error means "not yet", and `None` that the forward has ended.
    pub fn connect(&self, target: &'static str) -> Result<Option<(Arc<Tunnel>, TcpStream)>> {
        let Some(tunnel) = self.choose(target)? else { return Ok(None) };
        let mut ticks = Deadline::after(STARTUP).ticks_at_least_every(Duration::from_millis(20));
        let port = ticks.find_map(|()| tunnel.port().transpose()).context("kubectl port-forward is not listening");
        let upstream = port.flatten().and_then(|port| Ok(TcpStream::connect(("127.0.0.1", port))?));
        upstream.inspect_err(|_| tunnel.end()).map(|upstream| Some((tunnel, upstream)))
    }

    pub fn end(&self) {
        lock(&self.pool).take().iter().flatten().for_each(|tunnel| tunnel.end());
    }

    fn choose(&self, target: &'static str) -> Result<Option<Arc<Tunnel>>> {
        let mut pool = lock(&self.pool);
        let Some(pool) = pool.as_mut() else { return Ok(None) };
        let mut pods = gateway_pods(&self.cluster.by(Deadline::after(Duration::from_secs(5))), &self.namespace)?;
        pods.retain(is_ready);
        let is_sound =
            |tunnel: &Tunnel| tunnel.is_running() && pods.iter().any(|pod| pod["metadata"]["uid"] == *tunnel.pod);
        pool.extract_if(.., |tunnel| !is_sound(tunnel)).for_each(|tunnel| tunnel.end());

        let fitting = pool.iter().filter(|tunnel| tunnel.target == target);
        let least_used = fitting.min_by_key(|tunnel| Arc::strong_count(tunnel));
        if let Some(tunnel) = least_used.filter(|tunnel| Arc::strong_count(tunnel) == 1 || pool.len() >= MOST) {
            return Ok(Some(Arc::clone(tunnel)));
        }
        pool.push(Arc::new(self.start(pods.first().context("no Pod of the gateway is ready")?, target)?));
        Ok(pool.last().cloned())
    }

    fn start(&self, pod: &Value, target: &'static str) -> Result<Tunnel> {
        let Object { name, uid, .. } = Object::of(Kind::POD, pod);
        let place = ["--context", self.cluster.context(), "--namespace", &self.namespace, "port-forward", &name];
        let kubectl = Tool::new(&self.environment, "kubectl").args(place).args(["--address=127.0.0.1"]);
        let log = self.logs.join(format!("port-forward-{}.log", uuid::Uuid::new_v4().simple()));
        Ok(Tunnel { pod: uid, target, kubectl: Mutex::new(Some(kubectl.args([format!(":{target}")]).serve(log)?)) })
    }
}

impl Tunnel {
    /// Frees it for the next connection, unless it may be about to exit. kubectl logs the error that ends it
    /// before it closes the connection. Its own port is open to anybody, so none is kept for the health port,
    /// which asks for no certificate.
    pub fn give_back(self: Arc<Self>, is_closed: bool) {
        let has_failed = lock(&self.kubectl).as_ref().is_none_or(|kubectl| kubectl.output().contains("error"));
        let is_shared = Arc::strong_count(&self) > 2;
        if !is_shared && (has_failed || !is_closed || self.target == HEALTH) {
            self.end();
        }
    }

    /// kubectl's own local port, once it has printed "Forwarding from 127.0.0.1:PORT -> TARGET".
    fn port(&self) -> Result<Option<u16>> {
        let mut kubectl = lock(&self.kubectl);
        let kubectl = kubectl.as_mut().context("kubectl port-forward has ended")?;
        kubectl.check()?;
        let port = |line: &str| line.strip_prefix("Forwarding from 127.0.0.1:")?.split_once(' ')?.0.parse().ok();
        Ok(kubectl.output().lines().find_map(port))
    }

    fn is_running(&self) -> bool {
        lock(&self.kubectl).as_mut().is_some_and(|kubectl| kubectl.check().is_ok())
    }

    fn end(&self) {
        if let Some(kubectl) = lock(&self.kubectl).take() {
            let _ = std::fs::remove_file(&kubectl.log);
        }
    }
}

/// Whether `pod` serves the gateway now. The chart's hook Pod has the same labels, but no ports.
fn is_ready(pod: &Value) -> bool {
    let has = |list: &Value, test: &dyn Fn(&Value) -> bool| list.as_array().is_some_and(|items| items.iter().any(test));
    pod["metadata"]["deletionTimestamp"].is_null()
        && has(&pod["status"]["conditions"], &|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && has(&pod["spec"]["containers"], &|container| has(&container["ports"], &|port| port["name"] == GRPC))
}
