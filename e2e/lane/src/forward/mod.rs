//! The gateway's local ports, which only this user may connect to.
//!
//! The lane owns the ports, and relays each connection through one of its [`Tunnels`]. While there is none
//! to be had, the client just waits.

mod tunnels;

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_peer::is_from_this_user;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::util::deadline::Deadline;

use self::tunnels::{Target, Tunnels};
use super::state::{LaneRecord, Ports};
use sandbox_e2e_host::{presence, ui};

/// How long a connection waits for the gateway to come back.
const PATIENCE: Duration = Duration::from_secs(120);

/// How long, and for how many bytes, kubectl gets to close a connection whose client has gone.
const LAST_WORDS: (Duration, u64) = (Duration::from_secs(5), 1 << 20);

/// Dropping it ends kubectl. The ports then accept connections only to close them, until the process ends.
pub struct Forward {
    /// These lead to any replica.
    pub ports: Ports,
    /// One for each replica, if the lane has them.
    pub replica_ports: Vec<u16>,
    shared: Arc<Shared>,
}

struct Shared {
    tunnels: Tunnels,
    /// Where each open connection is listed.
    users: PathBuf,
    connections: AtomicU64,
}

impl Forward {
    /// Takes the ports in the lane's record if they are free, so that a dead run's watchdogs get through again.
    pub fn start(record: &LaneRecord, cluster: Cluster, environment: Environment) -> Result<Self> {
        let shared = Arc::new(Shared {
            tunnels: Tunnels::new(record, cluster, environment),
            users: record.local.users(),
            connections: 0.into(),
        });
        let wanted = record.ports.unwrap_or_default();
        let gateway = listen(&shared, wanted.gateway, Target::Any)?;
        let ports = Ports { gateway, health: listen(&shared, wanted.health, Target::Health)? };
        let replicas = 1..=record.plan.replicas.unwrap_or_default();
        let replica_ports =
            replicas.map(|number| listen(&shared, 0, Target::Replica(number))).collect::<Result<_, _>>()?;
        Ok(Self { ports, replica_ports, shared })
    }

    /// How many connections have been passed on to the gateway.
    pub fn connections_made(&self) -> u64 {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.shared.tunnels.end();
    }
}

/// Relays a local port to `target`, and returns the local one.
fn listen(shared: &Arc<Shared>, wanted: u16, target: Target) -> io::Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", wanted)).or_else(|_| TcpListener::bind("127.0.0.1:0"))?;
    let (port, shared) = (listener.local_addr()?.port(), Arc::clone(shared));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                if let Err(error) = serve(&shared, &client, target) {
                    ui::warn(format_args!("could not forward a connection to the gateway: {error:#}"));
                }
            });
        }
    });
    Ok(port)
}

fn serve(shared: &Shared, client: &TcpStream, target: Target) -> Result<()> {
    if !is_from_this_user(client.peer_addr(), client.local_addr()) {
        return Ok(());
    }
    let who = client.peer_addr().map(|from| format!("a connection to the gateway from {from}"));
    let _presence = who.and_then(|who| presence::show(&shared.users, &who));
    let attempt = || shared.tunnels.connect(target);
    let opened = Deadline::after(PATIENCE).ticks().find_map(|()| attempt().ok()).map_or_else(attempt, Ok)?;
    if let Some((tunnel, upstream)) = opened {
        shared.connections.fetch_add(1, Ordering::Relaxed);
        tunnel.give_back(relay(client, &upstream).unwrap_or(false));
    }
    Ok(())
}

/// Copies both ways, and says whether kubectl has closed its end.
fn relay(mut client: &TcpStream, mut upstream: &TcpStream) -> io::Result<bool> {
    client.set_nodelay(true)?;
    upstream.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = io::copy(&mut client, &mut upstream);
            upstream.shutdown(Shutdown::Write)
        });
        let is_closed = io::copy(&mut upstream, &mut client).is_ok();
        let _ = client.shutdown(if is_closed { Shutdown::Write } else { Shutdown::Both });
        let (time, bytes) = LAST_WORDS;
        upstream.set_read_timeout(Some(time))?;
        Ok(is_closed || io::copy(&mut upstream.take(bytes), &mut io::sink())? < bytes)
    })
}
