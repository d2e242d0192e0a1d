//! An attempt's hold on its lane: the control socket, the lock on the gateway, and the request log.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use crate::clients::control::Control;
use crate::clients::settings::Settings;
use crate::model::faults::protocol::{CONTROL_VARIABLE, Order, SandboxKey};
use crate::store::gateway_lock::GatewayLock;
use crate::store::request_log::RequestReader;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::util::warn;
use crate::{Error, Result};

const NO_CONTROL: &str = "this test cannot restart the gateway or place faults: only a gateway that the lane itself \
                          started is ever disturbed. Run it under `sandbox-e2e run --faults`, on any lane but attach";

/// How long a background pass is given, from the moment at which it gets a reply.
pub const PASS_TIME: Duration = Duration::from_secs(2);

pub struct LaneSession {
    /// `None` where the lane did not start the gateway, or there is no lane.
    folder: Option<PathBuf>,
    /// Opened by the first order.
    connection: Mutex<Option<Control>>,
    gateway_lock: Mutex<Option<GatewayLock>>,
    lock_timeout: Duration,
    /// Whether the test may have changed the gateway's release.
    has_rolled: AtomicBool,
    pub(crate) requests: Option<Mutex<RequestReader>>,
    /// The sandboxes in which a file was written, to be looked for later.
    pub(crate) marked: Mutex<HashSet<SandboxKey>>,
}

impl LaneSession {
    /// Waits while another test has the gateway to itself.
    pub(crate) fn join(settings: &Settings) -> Result<Self> {
        let folder = settings.environment.path(CONTROL_VARIABLE);
        let share = |folder| GatewayLock::share(folder, Deadline::after(settings.operation_timeout));
        Ok(Self {
            gateway_lock: Mutex::new(folder.as_deref().map(share).transpose()?.flatten()),
            requests: folder.as_deref().and_then(RequestReader::open).map(Mutex::new),
            lock_timeout: settings.operation_timeout,
            has_rolled: AtomicBool::new(false),
            connection: Mutex::default(),
            marked: Mutex::default(),
            folder,
        })
    }

    pub fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let folder = self.folder.as_deref().ok_or_else(|| Error::Invalid(NO_CONTROL.into()))?;
        match &mut *lock(&self.connection) {
            Some(connection) => connection.ask(order),
            none => none.insert(Control::connect(folder)?).ask(order),
        }
    }

    /// When the gateway's last background pass got its list.
    pub fn last_pass(&self) -> Result<Option<SystemTime>> {
        self.ask(&Order::LastPass)
    }

    /// Waits for the gateway's next background pass, and says whether one came within `limit`.
    pub fn await_pass(&self, limit: Duration, cancel: &Cancel) -> Result<bool> {
        let before = self.last_pass()?;
        for () in Deadline::after(limit).ticks().take_while(|()| !cancel.is_cancelled()) {
            if self.last_pass()? != before {
                // It has yet to act on that list.
                std::thread::sleep(PASS_TIME);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether any order has been sent, and so whether there can be faults to lift.
    pub(crate) fn is_connected(&self) -> bool {
        lock(&self.connection).is_some()
    }

    /// Lifts the faults on a sandbox that is about to be removed, so that they cannot hinder that.
    pub(crate) fn lift_for_removal(&self, sandbox: SandboxKey) {
        if self.is_connected() {
            self.ask(&Order::Lift(sandbox)).unwrap_or_else(warn);
        }
    }

    /// Sends an order that changes the release.
    pub(crate) fn roll(&self, order: &Order) -> Result<()> {
        self.has_rolled.store(true, Ordering::Relaxed);
        self.ask(order)
    }

    /// Undoes those orders, if there were any.
    pub(crate) fn roll_back(&self) -> Result<()> {
        if self.has_rolled.swap(false, Ordering::Relaxed) { self.ask(&Order::RollBack) } else { Ok(()) }
    }

    /// Ends every fault, and lets other tests have the gateway.
    pub fn leave(&self) {
        self.roll_back().unwrap_or_else(warn);
        lock(&self.connection).take();
        lock(&self.gateway_lock).take();
    }

    /// Waits until no other test is running, and keeps it so until this one ends. Says whether
    /// it was not so already.
    pub fn be_alone(&self) -> Result<bool> {
        lock(&self.gateway_lock).as_mut().map_or(Ok(false), |lock| lock.be_alone(Deadline::after(self.lock_timeout)))
    }

    pub(crate) fn share_again(&self) {
        lock(&self.gateway_lock).iter_mut().for_each(GatewayLock::share_again);
    }
}
