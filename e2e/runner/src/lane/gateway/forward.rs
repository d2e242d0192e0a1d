//! A supervised port-forward to the gateway.
//!
//! `kubectl port-forward` is tied to one Pod, and notices that Pod's end only by failing a
//! connection. So the lane owns the ports, and before it relays a connection it makes sure that
//! kubectl is running and aimed at a Pod that is ready. Meanwhile the client just waits.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object};
use sandbox_harness::tooling::util::{Deadline, lock};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lane::{LaneContext, gateway_pods};
use crate::sys::tool::{Server, Tool};
use crate::sys::ui;

/// How long a connection waits for the gateway to come back.
const PATIENCE: Duration = Duration::from_secs(120);

/// The gateway's two ports, by the names that its container gives them.
const PORTS: [&str; 2] = ["grpc", "health"];

/// Local ports that stay the same while the gateway's Pod is replaced.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ports {
    pub gateway: u16,
    pub health: u16,
}

/// Dropping it ends kubectl. The ports then accept connections only to close them, until the process ends.
pub struct Forward {
    pub ports: Ports,
    shared: Arc<Shared>,
}

struct Shared {
    /// `None` once the forward has ended.
    supervisor: Mutex<Option<Supervisor>>,
    connections: AtomicU64,
}

impl Forward {
    /// Takes the ports in the lane's record if they are free, so that a dead run's watchdogs get through again.
    pub fn start(lane: &LaneContext) -> Result<Self> {
        let record = lane.record();
        let supervisor = Supervisor {
            cluster: lane.cluster()?,
            environment: lane.cluster_environment(),
            namespace: record.namespace,
            log: lane.path(&format!("port-forward-{}.log", std::process::id())),
            current: None,
        };
        let shared = Arc::new(Shared { supervisor: Mutex::new(Some(supervisor)), connections: AtomicU64::new(0) });
        let wanted = record.ports.unwrap_or_default();
        let ports = Ports { gateway: listen(&shared, wanted.gateway, 0)?, health: listen(&shared, wanted.health, 1)? };
        Ok(Self { ports, shared })
    }

    pub fn connections_made(&self) -> u64 {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        *lock(&self.shared.supervisor) = None;
    }
}

/// Relays a local port to the gateway's port number `index` of [`PORTS`], and returns the local one.
fn listen(shared: &Arc<Shared>, wanted: u16, index: usize) -> io::Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", wanted)).or_else(|_| TcpListener::bind("127.0.0.1:0"))?;
    let (port, shared) = (listener.local_addr()?.port(), Arc::clone(shared));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            shared.connections.fetch_add(1, Ordering::Relaxed);
            let shared = Arc::clone(&shared);
            thread::spawn(move || match connect(&shared, index) {
                Ok(upstream) => upstream.into_iter().for_each(|upstream| drop(relay(&client, &upstream))),
                Err(error) => ui::warn(format_args!("could not forward a connection to the gateway: {error:#}")),
            });
        }
    });
    Ok(port)
}

/// `None` if the forward has ended.
fn connect(shared: &Shared, index: usize) -> Result<Option<TcpStream>> {
    let attempt = || {
        let ports = lock(&shared.supervisor).as_mut().map(Supervisor::ports).transpose()?;
        anyhow::Ok(ports.map(|ports| TcpStream::connect(("127.0.0.1", ports[index]))).transpose()?)
    };
    Deadline::after(PATIENCE).ticks().find_map(|()| attempt().ok()).map_or_else(attempt, Ok)
}

fn relay(client: &TcpStream, upstream: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let closing = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
        let _ = to.shutdown(closing);
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(client, upstream));
        pump(upstream, client);
    });
    Ok(())
}

struct Supervisor {
    cluster: Cluster,
    environment: Environment,
    namespace: String,
    log: PathBuf,
    /// The UID of the Pod, and the kubectl that forwards to it.
    current: Option<(String, Server)>,
}

impl Supervisor {
    /// kubectl's own local ports. An error means "not yet".
    fn ports(&mut self) -> Result<[u16; 2]> {
        let mut pods = gateway_pods(&self.cluster.by(Deadline::after(Duration::from_secs(5))), &self.namespace)?;
        pods.retain(is_ready);
        if let Some((_, mut kubectl)) = self.current.take_if(|(uid, kubectl)| {
            kubectl.check().is_err() || !pods.iter().any(|pod| pod["metadata"]["uid"] == **uid)
        }) {
            kubectl.check()?;
        }
        let (_, kubectl) = match &self.current {
            Some(current) => current,
            None => self.current.insert(self.forward_to(pods.first().context("no Pod of the gateway is ready")?)?),
        };
        // It prints "Forwarding from 127.0.0.1:PORT -> TARGET" for each port, in order.
        let output = kubectl.output();
        let ports = output
            .lines()
            .filter_map(|line| line.strip_prefix("Forwarding from 127.0.0.1:")?.split_once(' ')?.0.parse().ok());
        ports.collect::<Vec<_>>().try_into().ok().context("kubectl port-forward is not listening")
    }

    fn forward_to(&self, pod: &Value) -> Result<(String, Server)> {
        let Object { name, uid, .. } = Object::of(Kind::POD, pod);
        let target = ["--context", self.cluster.context(), "--namespace", &self.namespace, "port-forward", &name];
        let kubectl = Tool::new(&self.environment, "kubectl").args(target).args(["--address=127.0.0.1"]);
        Ok((uid, kubectl.args(PORTS.map(|port| format!(":{port}"))).serve(self.log.clone())?))
    }
}

/// Whether `pod` serves the gateway now. The chart's hook Pod has the same labels, but no ports.
fn is_ready(pod: &Value) -> bool {
    let has = |list: &Value, test: &dyn Fn(&Value) -> bool| list.as_array().is_some_and(|items| items.iter().any(test));
    pod["metadata"]["deletionTimestamp"].is_null()
        && has(&pod["status"]["conditions"], &|condition| condition["type"] == "Ready" && condition["status"] == "True")
        && has(&pod["spec"]["containers"], &|container| has(&container["ports"], &|port| port["name"] == PORTS[0]))
}
