//! `sandbox-e2e control`: the process that carries out what tests ask on the control socket.

use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::store::request_log::RequestLog;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gateway::{Gateway, Source};
use super::rollout::Rollout;
use crate::cluster::host_address;
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::ui;
use sandbox_e2e_proxy::interposer::{Endpoint, Interposer, Session};

const STARTED_FILE: &str = "started.json";

/// How long the gateway has to watch again after a cut.
const REWATCH: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// The private folder for the socket
    folder: PathBuf,
    /// The file to which this process's output goes
    log: PathBuf,
    /// Run the interposer, which the gateway reaches at this address
    #[arg(long)]
    interpose: Option<IpAddr>,
    /// Faults were asked for, but no address is known at which Pods reach this machine
    #[arg(long)]
    no_host_address: bool,
    #[command(subcommand)]
    source: Source,
}

/// What the server announces once it listens.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub interposer: Option<Endpoint>,
}

impl Started {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.join(STARTED_FILE)).ok()?).ok()
    }
}

struct Server {
    folder: PathBuf,
    gateway: Arc<Gateway>,
    /// Or why there is none.
    interposer: Result<Arc<Interposer>, &'static str>,
    /// The address that a chart's gateway has to reach. The simulator's always can.
    remote: Option<IpAddr>,
}

/// Serves until it is killed, or until the simulated gateway exits by itself.
pub fn main(Arguments { folder, log, interpose, no_host_address, source }: Arguments) -> Result<u8> {
    let settings = Settings::read(Environment::default())?;
    let cluster = Cluster::new(&settings)?.context("the lane has no cluster")?;
    let remote = interpose.filter(|_| matches!(source, Source::Chart { .. }));
    let namespace = settings.namespace.clone();
    let gateway = Arc::new(Gateway::new(source, settings, cluster.clone(), &folder, log)?);

    let (interposer, endpoint) = match interpose {
        Some(address) => {
            let interposer =
                Interposer::new(cluster.anonymous_client()?, gateway.clone(), RequestLog::create(&folder)?, namespace);
            let endpoint = interposer.serve(host_address::listen(address)?, address)?;
            (Ok(interposer), Some(endpoint))
        }
        None if no_host_address => {
            (Err("no address is known at which Pods reach this machine; set OPENSHELL_E2E_HOST_GATEWAY_IP"), None)
        }
        None => (Err("it is off; pass --faults to `sandbox-e2e run` or `up`, or set SANDBOX_E2E_FAULTS=1"), None),
    };
    gateway.start(&folder, endpoint.as_ref())?;

    let server = Arc::new(Server { folder: folder.clone(), gateway: Arc::clone(&gateway), interposer, remote });
    let listener = Control::listen(&folder)?;
    std::thread::spawn(move || server.accept(&listener));
    std::fs::write(folder.join(STARTED_FILE), serde_json::to_vec(&Started { interposer: endpoint })?)?;
    Err(gateway.await_failure())
}

impl Server {
    fn accept(self: Arc<Self>, listener: &UnixListener) {
        for (session, stream) in (0..).zip(listener.incoming().flatten()) {
            let server = Arc::clone(&self);
            std::thread::spawn(move || {
                let mut rollout = Rollout::default();
                let _ = server.converse(session, &mut rollout, &stream);
                server.interposer.iter().for_each(|interposer| interposer.faults().lift(session, None));
                // Only a test that was killed leaves this undone.
                server
                    .gateway
                    .chart()
                    .iter()
                    .for_each(|chart| rollout.roll_back(chart).unwrap_or_else(|error| ui::error(&error)));
            });
        }
    }

    fn converse(&self, session: Session, rollout: &mut Rollout, mut stream: &UnixStream) -> Result<()> {
        for line in BufReader::new(stream).lines() {
            let order = serde_json::from_str(&line?).context("the lane and the test are of different versions");
            let reply =
                order.and_then(|order| self.carry_out(session, rollout, order)).map_err(|error| ui::describe(&error));
            stream.write_all(format!("{}\n", json!(reply)).as_bytes())?;
        }
        Ok(())
    }

    fn carry_out(&self, session: Session, rollout: &mut Rollout, order: Order) -> Result<Value> {
        let running = self.interposer.as_ref().ok();
        match order {
            Order::CheckInterposer => drop(self.interposer()?),
            Order::Place { sandbox, fault, point, shared } => {
                fault.check(&point).map_err(anyhow::Error::msg)?;
                self.interposer()?.faults().place(session, sandbox, fault, point, shared);
            }
            Order::Waiting(sandbox) => {
                return Ok(json!(running.map_or(Vec::new(), |running| running.faults().waiting(session, &sandbox))));
            }
            Order::Lift(sandbox) => {
                // Lifting first could hand the dying gateway the events that were held from it.
                let restarted = self.gateway.await_restart();
                running.inspect(|running| running.faults().lift(session, Some(&sandbox)));
                restarted?;
            }
            Order::Trace(sandbox) => return Ok(json!(self.interposer()?.faults().take_trace(session, sandbox))),
            Order::LastPass => return Ok(json!(self.interposer()?.last_pass())),
            Order::RestartGateway(replica) => {
                running.inspect(|running| running.faults().note_kill());
                self.gateway.restart(replica)?;
            }
            Order::PodOf(replica) => return Ok(json!(self.gateway.chart()?.pod_of(replica)?)),
            Order::Roll(values) => {
                rollout.roll(self.gateway.chart()?, &self.folder, &values).context("could not roll the gateway")?;
            }
            Order::Upgrade => {
                rollout.upgrade(self.gateway.chart()?, &self.folder).context("could not upgrade the gateway")?;
            }
            Order::RollBack => self.gateway.chart().map_or(Ok(()), |chart| rollout.roll_back(chart))?,
            Order::CutWatches => {
                let interposer = self.interposer()?;
                let before = interposer.faults().latest_watch();
                interposer.cut_watches();
                // A gateway that never watches again is for the rules to judge.
                let _ = until("", REWATCH, || Ok((interposer.faults().latest_watch() > before).then_some(())));
            }
            Order::CloseIdleConnections => running.into_iter().for_each(|running| running.close_idle_connections()),
            Order::GatewayLog(words) => return Ok(json!(self.gateway.log_lines(&words)?)),
        }
        Ok(Value::Null)
    }

    fn interposer(&self) -> Result<Arc<Interposer>> {
        let why = match (&self.interposer, self.remote) {
            (Ok(interposer), Some(address)) if !interposer.is_used() => {
                format!("the gateway's Pod cannot reach this machine at {address} (OPENSHELL_E2E_HOST_GATEWAY_IP)")
            }
            (Ok(interposer), _) => return Ok(Arc::clone(interposer)),
            (Err(why), _) => why.to_string(),
        };
        Err(anyhow!("placing a fault needs the interposer, but {why}"))
    }
}
