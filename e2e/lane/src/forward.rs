//! The gateway's local ports. They stay the same while its Pods are replaced.
//!
//! Each connection gets a port-forward of its own, to a Pod that is ready. While there is none, the client just waits.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use sandbox_e2e_host::ui;
use sandbox_e2e_proxy::port::{Port, Stream};
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::fields::{items, text};
use sandbox_harness_core::model::pod::{containers, is_ready};
use sandbox_harness_core::model::upstream::chart::{GRPC_PORT, HEALTH_PORT};
use sandbox_harness_core::util::deadline::Deadline;
use tokio::net::TcpStream;

use crate::control::GatewayControl;
use crate::pods;
use crate::presence::Presence;
use crate::state::{LaneRecord, Ports};

/// How long a connection waits for the gateway to come back.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it closes the ports.
pub struct Forward {
    /// These lead to any replica.
    pub ports: Ports,
    /// One for each replica, if the lane has them.
    pub replica_ports: Vec<u16>,
    connections: Arc<AtomicU64>,
    _open: Vec<Port>,
}

/// Where one port leads.
#[derive(Clone)]
enum Destination {
    Address(SocketAddr),
    Pod(Arc<GatewayPods>, &'static str),
}

/// The Pods among which one is chosen for each connection, as a Service would.
#[derive(Clone)]
struct GatewayPods {
    cluster: Cluster,
    pods: Api<Pod>,
    namespace: String,
    /// Only the Pod that this says is that replica.
    replica: Option<(Arc<GatewayControl>, usize)>,
}

impl Forward {
    /// For the simulated gateway.
    pub fn to_address(address: SocketAddr, presence: &Presence) -> Result<Self> {
        let connections = Arc::default();
        let port = open(0, Destination::Address(address), presence, &connections)?;
        let ports = Ports { gateway: port.number(), health: 0 };
        Ok(Self { ports, replica_ports: Vec::new(), connections, _open: vec![port] })
    }

    /// Takes the ports in the lane's record if they are free, so that a dead run's watchdogs get through again.
    pub fn to_chart(
        record: &LaneRecord,
        cluster: Cluster,
        control: Option<&Arc<GatewayControl>>,
        presence: &Presence,
    ) -> Result<Self> {
        let (wanted, connections) = (record.ports.unwrap_or_default(), Arc::default());
        let pods = Api::default_namespaced(cluster.client(&record.namespace));
        let any = GatewayPods { cluster, pods, namespace: record.namespace.clone(), replica: None };
        let open = |port, pods, name| open(port, Destination::Pod(Arc::new(pods), name), presence, &connections);
        let mut ports =
            vec![open(wanted.gateway, any.clone(), GRPC_PORT)?, open(wanted.health, any.clone(), HEALTH_PORT)?];
        for number in 1..=record.plan.replicas.unwrap_or_default() {
            let replica = control.map(|control| (Arc::clone(control), number));
            ports.push(open(0, GatewayPods { replica, ..any.clone() }, GRPC_PORT)?);
        }
        Ok(Self {
            ports: Ports { gateway: ports[0].number(), health: ports[1].number() },
            replica_ports: ports[2..].iter().map(Port::number).collect(),
            connections,
            _open: ports,
        })
    }

    /// How many connections have been passed on to the gateway.
    pub fn connections_made(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }
}

fn open(wanted: u16, destination: Destination, presence: &Presence, connections: &Arc<AtomicU64>) -> io::Result<Port> {
    let (presence, connections) = (presence.clone(), Arc::clone(connections));
    Port::open(wanted, move |mut client, _| {
        let from = client.peer_addr().map(|from| format!(" from {from}")).unwrap_or_default();
        let present = presence.enter(format!("a connection to the gateway{from}"));
        let (destination, connections) = (destination.clone(), Arc::clone(&connections));
        async move {
            let _present = present;
            match destination.connect().await {
                Ok(mut upstream) => {
                    connections.fetch_add(1, Ordering::Relaxed);
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
                }
                Err(error) => ui::warn(format_args!("could not forward a connection to the gateway: {error:#}")),
            }
        }
    })
}

impl Destination {
    async fn connect(&self) -> Result<Box<dyn Stream>> {
        let deadline = Deadline::after(PATIENCE);
        loop {
            match self.try_to_connect().await {
                Err(_) if !deadline.passed() => tokio::time::sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
    }

    async fn try_to_connect(&self) -> Result<Box<dyn Stream>> {
        match self.clone() {
            Self::Address(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
            Self::Pod(gateway, port_name) => {
                let pods = gateway.pods.clone();
                let (pod, port) = tokio::task::spawn_blocking(move || gateway.choose(port_name)).await??;
                let stream = pods.portforward(&pod, &[port]).await?.take_stream(port);
                Ok(Box::new(stream.context("the port-forward has no stream")?))
            }
        }
    }
}

impl GatewayPods {
    /// The name of a Pod that is ready, and the number of its port. By turns, one kind of call could always meet the
    /// same replica, so the choice is random.
    fn choose(&self, port_name: &str) -> Result<(String, u16)> {
        let mut pods = pods::serving(&self.cluster.by(Deadline::after(LIST_TIMEOUT)), &self.namespace)?;
        pods.retain(is_ready);
        if let Some((control, number)) = &self.replica {
            let uid = control.chart()?.pod_of(*number)?;
            pods.retain(|pod| pod.metadata.uid == uid);
        }
        let address = |pod: &Pod| {
            let mut ports = containers(pod).iter().flat_map(|container| items(&container.ports));
            let port = ports.find(|port| text(&port.name) == port_name)?.container_port.try_into().ok()?;
            Some((pod.metadata.name.clone()?, port))
        };
        fastrand::choice(Vec::from_iter(pods.iter().filter_map(address))).context("no Pod of the gateway is ready")
    }
}
