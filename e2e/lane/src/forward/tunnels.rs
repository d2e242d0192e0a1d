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
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::fields::is_ready;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;
use serde_json::Value;

use crate::state::LaneRecord;
use crate::{CONTROL_FOLDER, pods};
use sandbox_e2e_host::tool::{Server, Tool};

/// Where a connection is to lead.
#[derive(Clone, Copy)]
pub enum Target {
    /// Any replica, as a Service picks one. By turns, one kind of call could always meet the same.
    Any,
    Replica(usize),
    Health,
}

/// The gateway's two ports, by the names that its container gives them.
const GRPC: &str = "grpc";
const HEALTH: &str = "health";

/// With more connections than this at once, some share a kubectl.
const MOST: usize = 8;
const STARTUP: Duration = Duration::from_secs(30);

pub struct Tunnels {
    cluster: Cluster,
    environment: Environment,
    namespace: String,
    logs: PathBuf,
    /// The folder of the control socket, where it is known which Pod is which replica.
    control: PathBuf,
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
            control: record.local.scratch.join(CONTROL_FOLDER),
            pool: Mutex::new(Some(Vec::new())),
        }
    }

    /// Connects to `target`. An error means "not yet", and `None` that the forward has ended.
    pub fn connect(&self, target: Target) -> Result<Option<(Arc<Tunnel>, TcpStream)>> {
        let Some(tunnel) = self.choose(target)? else { return Ok(None) };
        let mut ticks = Deadline::after(STARTUP).ticks_at_least_every(Duration::from_millis(20));
        let port = ticks.find_map(|()| tunnel.port().transpose()).context("kubectl port-forward is not listening");
        let upstream = port.flatten().and_then(|port| Ok(TcpStream::connect(("127.0.0.1", port))?));
        upstream.inspect_err(|_| tunnel.end()).map(|upstream| Some((tunnel, upstream)))
    }

    pub fn end(&self) {
        lock(&self.pool).take().iter().flatten().for_each(|tunnel| tunnel.end());
    }

    fn choose(&self, target: Target) -> Result<Option<Arc<Tunnel>>> {
        let mut pool = lock(&self.pool);
        let Some(pool) = pool.as_mut() else { return Ok(None) };
        let mut pods = pods::serving(&self.cluster.by(Deadline::after(Duration::from_secs(5))), &self.namespace)?;
        pods.retain(|pod| is_ready(pod) && has_port(pod));
        let is_sound =
            |tunnel: &Tunnel| tunnel.is_running() && pods.iter().any(|pod| pod["metadata"]["uid"] == *tunnel.pod);
        pool.extract_if(.., |tunnel| !is_sound(tunnel)).for_each(|tunnel| tunnel.end());

        if let Target::Replica(number) = target {
            let uid: Option<String> = Control::connect(&self.control)?.ask(&Order::PodOf(number))?;
            pods.retain(|pod| pod["metadata"]["uid"].as_str() == uid.as_deref());
        }
        let pod = fastrand::choice(&pods).context("no Pod of the gateway is ready")?;
        let port = if matches!(target, Target::Health) { HEALTH } else { GRPC };
        let fitting = pool.iter().filter(|tunnel| tunnel.target == port && pod["metadata"]["uid"] == *tunnel.pod);
        let least_used = fitting.min_by_key(|tunnel| Arc::strong_count(tunnel));
        if let Some(tunnel) = least_used.filter(|tunnel| Arc::strong_count(tunnel) == 1 || pool.len() >= MOST) {
            return Ok(Some(Arc::clone(tunnel)));
        }
        pool.push(Arc::new(self.start(pod, port)?));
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

fn has_port(pod: &Value) -> bool {
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    containers.filter_map(|container| container["ports"].as_array()).flatten().any(|port| port["name"] == GRPC)
}
