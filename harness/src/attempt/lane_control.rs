//! An attempt's hold on its lane: the control socket, the lock on the gateway, and the request log.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::de::DeserializeOwned;

use super::context::Context;
use crate::clients::control::Control;
use crate::clients::settings::Settings;
use crate::model::faults::protocol::{CONTROL_VARIABLE, Order, SandboxKey};
use crate::store::gateway_lock::GatewayLock;
use crate::store::request_log::RequestReader;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

const NO_CONTROL: &str = "this test cannot restart the gateway or place faults: only a gateway that the lane itself \
                          started is ever disturbed. Run it under `sandbox-e2e run --faults`, on any lane but attach";

pub(crate) struct LaneControl {
    /// `None` where the lane did not start the gateway, or there is no lane.
    folder: Option<PathBuf>,
    /// Opened by the first order.
    connection: Mutex<Option<Control>>,
    gateway_lock: Mutex<Option<GatewayLock>>,
    requests: Option<Mutex<RequestReader>>,
    /// The sandboxes in which a file was written, to be looked for later.
    pub(super) marked: Mutex<HashSet<SandboxKey>>,
}

impl LaneControl {
    /// Waits while another test has the gateway to itself.
    pub(super) fn join(settings: &Settings) -> Result<Self> {
        let folder = settings.environment.path(CONTROL_VARIABLE);
        let share = |folder| GatewayLock::share(folder, Deadline::after(settings.operation_timeout));
        Ok(Self {
            gateway_lock: Mutex::new(folder.as_deref().map(share).transpose()?.flatten()),
            requests: folder.as_deref().and_then(RequestReader::open).map(Mutex::new),
            connection: Mutex::default(),
            marked: Mutex::default(),
            folder,
        })
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let folder = self.folder.as_deref().ok_or_else(|| Error::Invalid(NO_CONTROL.into()))?;
        match &mut *lock(&self.connection) {
            Some(connection) => connection.ask(order),
            none => none.insert(Control::connect(folder)?).ask(order),
        }
    }

    /// Whether any order has been sent, and so whether there can be faults to lift.
    pub(super) fn is_connected(&self) -> bool {
        lock(&self.connection).is_some()
    }

    /// Lifts the faults on a sandbox that is about to be removed, so that they cannot hinder that.
    pub(super) fn lift_for_removal(&self, sandbox: SandboxKey) {
        if self.is_connected() {
            self.ask(&Order::Lift(sandbox)).unwrap_or_else(warn);
        }
    }

    /// Ends every fault, and lets other tests have the gateway.
    pub(super) fn leave(&self) {
        lock(&self.connection).take();
        lock(&self.gateway_lock).take();
    }
}

impl Context {
    /// Waits until no other test is running, and keeps it so until this one ends. Says whether
    /// it was not so already.
    pub(crate) fn be_alone(&self) -> Result<bool> {
        let deadline = Deadline::after(self.settings().operation_timeout);
        lock(&self.lane.gateway_lock).as_mut().map_or(Ok(false), |lock| lock.be_alone(deadline))
    }

    /// Restarts the gateway while no other test is running.
    pub(crate) fn restart_gateway_alone(&self) -> Result<()> {
        let was_shared = self.be_alone()?;
        let restarted = self.restart_gateway();
        lock(&self.lane.gateway_lock).iter_mut().filter(|_| was_shared).for_each(GatewayLock::share_again);
        restarted
    }

    /// Kills the gateway, and waits until it answers again.
    pub(crate) fn restart_gateway(&self) -> Result<()> {
        self.lane.ask::<()>(&Order::RestartGateway)?;
        self.await_gateway()
    }

    pub(crate) fn await_gateway(&self) -> Result<()> {
        let deadline = Deadline::after(self.settings().operation_timeout);
        let cli = self.cli.client.by(deadline);
        deadline.retry("the gateway to answer again", || cli.run(["sandbox", "list"]).map(|_| Some(())))
    }

    /// Adds the gateway's latest requests about this test's sandboxes to the timeline.
    pub(super) fn read_requests(&self) {
        let Some(mut reader) = self.lane.requests.as_ref().map(lock) else { return };
        for (sandbox, event) in reader.read() {
            if self.observer.follows(sandbox.workspace, sandbox.name) {
                self.cli.recorder.add(event);
            }
        }
    }
}
