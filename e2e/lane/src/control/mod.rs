//! Control over a gateway that the lane itself started: restarting it, rolling it out, and placing faults on it.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sandbox_e2e_host::tool::until;
use sandbox_e2e_proxy::interposer::{Actions, Endpoint, Interposer, Session};
use sandbox_e2e_proxy::port::listen_for_pods;
use sandbox_harness_core::model::faults::protocol::{OWN_GATEWAY_FILE, Order};
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::store::request_log::RequestLog;
use sandbox_harness_core::util::threads::lock;
use serde_json::{Value, json};

use self::gateway::{RunningGateway, Started};
use crate::Config;

mod chart;
mod gateway;
mod numbers;
pub mod replace;
mod rollout;
mod session;
mod simulated;

pub use self::chart::ChartGateway;
pub use self::rollout::Rollout;
pub use self::simulated::Simulated;

/// Within the control folder: the logs of the gateway's Pods that were replaced, and a file that says which Pod is which replica.
pub const LOGS: &str = "logs";
pub const REPLICA_LIST: &str = "replicas.txt";
/// How long the gateway has to watch again after a cut.
const REWATCH: Duration = Duration::from_secs(15);

/// Whether the gateway's requests go through the interposer.
#[derive(Clone, Copy)]
pub enum Interposing {
    Off,
    /// Faults were asked for, but no address is known at which Pods reach this machine.
    NoAddress,
    /// The gateway reaches it at this address.
    At(IpAddr),
}

pub struct GatewayControl {
    folder: PathBuf,
    gateway: Arc<RunningGateway>,
    /// Or why there is none.
    interposer: Result<(Arc<Interposer>, Endpoint), &'static str>,
}

impl GatewayControl {
    /// Starts the interposer if it is wanted, and then the simulator. A chart's gateway is running already.
    pub fn start(config: &Config, folder: &Path, started: Started, interposing: Interposing) -> Result<Arc<Self>> {
        let gateway = Arc::new(RunningGateway::new(started, config.settings.clone())?);
        let interposer = match interposing {
            Interposing::At(address) => {
                let (upstream, log) = (gateway.cluster().anonymous_client()?, RequestLog::create(folder)?);
                let interposer = Interposer::new(upstream, gateway.clone(), log, config.settings.namespace.clone());
                let endpoint = interposer.serve(listen_for_pods(address)?, address)?;
                Ok((interposer, endpoint))
            }
            Interposing::NoAddress => {
                Err("no address is known at which Pods reach this machine; set OPENSHELL_E2E_HOST_GATEWAY_IP")
            }
            Interposing::Off => {
                Err("it is off; pass --faults to `sandbox-e2e run` or `up`, or set SANDBOX_E2E_FAULTS=1")
            }
        };
        if let Started::Simulated(simulated) = &gateway.started {
            interposer.iter().try_for_each(|(_, endpoint)| simulated.route_through(endpoint, folder))?;
            simulated.restart()?;
        }
        fs::write(folder.join(OWN_GATEWAY_FILE), "")?;
        Ok(Arc::new(Self { folder: folder.into(), gateway, interposer }))
    }

    /// Fails if the simulated gateway has exited by itself.
    pub fn check(&self) -> Result<()> {
        if let Started::Simulated(simulated) = &self.gateway.started { simulated.check() } else { Ok(()) }
    }

    /// Ends the simulated gateway.
    pub fn stop(&self) {
        if let Started::Simulated(simulated) = &self.gateway.started {
            simulated.stop();
        }
    }

    pub fn chart(&self) -> Result<&ChartGateway> {
        self.gateway.chart()
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.interposer.as_ref().ok().map(|(_, endpoint)| endpoint)
    }

    /// The interposer, or why faults cannot be placed.
    pub fn interposer(&self) -> Result<&Interposer> {
        let why = match &self.interposer {
            Ok((interposer, endpoint)) if self.chart().is_ok() && !interposer.is_used() => format!(
                "the gateway's Pod cannot reach this machine at {} (OPENSHELL_E2E_HOST_GATEWAY_IP)",
                endpoint.address.ip()
            ),
            Ok((interposer, _)) => return Ok(interposer),
            Err(why) => why.to_string(),
        };
        bail!("placing a fault needs the interposer, but {why}")
    }

    pub fn restart(&self, replica: Option<usize>) -> Result<()> {
        self.interposer.iter().for_each(|(interposer, _)| interposer.faults().note_kill());
        self.gateway.restart(replica)
    }

    /// Carries out an order of the test on the connection `session`, whose changes to the release are in `rollout`.
    pub fn carry_out(&self, session: Session, rollout: &Mutex<Rollout>, order: Order) -> Result<Value> {
        let running = self.interposer.as_ref().ok().map(|(interposer, _)| interposer);
        match order {
            Order::CheckInterposer => _ = self.interposer()?,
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
            Order::RestartGateway(replica) => self.restart(replica)?,
            Order::Roll(values) => {
                lock(rollout).roll(self.chart()?, &self.folder, &values).context("could not roll the gateway")?;
            }
            Order::Upgrade => {
                lock(rollout).upgrade(self.chart()?, &self.folder).context("could not upgrade the gateway")?
            }
            Order::RollBack => self.roll_back(rollout)?,
            Order::CutSession(resource) => {
                self.gateway.cut_session(&Object { kind: self.gateway.cluster().sandbox_kind()?, ..*resource })?;
            }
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

    /// Ends the faults of a connection that has closed.
    pub fn lift_all(&self, session: Session) {
        self.interposer.iter().for_each(|(interposer, _)| interposer.faults().lift(session, None));
    }

    pub fn roll_back(&self, rollout: &Mutex<Rollout>) -> Result<()> {
        self.chart().map_or(Ok(()), |chart| lock(rollout).roll_back(chart))
    }
}
