//! An attempt's connection to the supervisor of its lane, and its end of the request log.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clients::control::{Control, REPLY_TIMEOUT};
use crate::clients::settings::Settings;
use crate::model::faults::Point;
use crate::model::faults::protocol::{
    CONTROL_VARIABLE, ExposeOrder, NO_CONTROL, Order, RELAY_VARIABLE, SandboxKey, TurnOrder,
};
use crate::model::room::{RoomOrder, RoomWish};
use crate::store::request_log::RequestReader;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::util::warn;
use crate::{Error, Result};

/// How long a background pass is given, from the moment at which it gets a reply.
pub const PASS_TIME: Duration = Duration::from_secs(2);

pub struct LaneSession {
    /// `None` where there is no lane.
    folder: Option<PathBuf>,
    connection: Mutex<Option<Arc<Control>>>,
    /// How long the test waits for its turn at the gateway.
    patience: Duration,
    /// Whether it has placed a fault or begun a trace.
    has_faults: AtomicBool,
    /// Whether the test may have changed the gateway's release.
    has_rolled: AtomicBool,
    /// Whether it has given up its turn, as the explorer does at once.
    has_left: AtomicBool,
    pub(crate) requests: Option<Mutex<RequestReader>>,
    /// The sandboxes in which a file was written, to be looked for later.
    pub(crate) marked: Mutex<HashSet<SandboxKey>>,
    /// The sandboxes with a `hang-up` for which no call has been killed yet, and its point.
    pub(crate) hang_ups: Mutex<HashMap<SandboxKey, Point>>,
}

impl LaneSession {
    /// Waits while another test has the gateway to itself.
    pub fn join(settings: &Settings) -> Result<Self> {
        let folder = settings.environment.path(CONTROL_VARIABLE);
        // If the lane has gone, the test's first call says so better.
        let connection = folder.as_deref().and_then(|folder| Control::connect(folder).ok()).map(Arc::new);
        let (is_on_a_lane, patience) = (connection.is_some(), settings.operation_timeout);
        let session = Self {
            requests: folder.as_deref().and_then(RequestReader::open).map(Mutex::new),
            connection: Mutex::new(connection),
            has_faults: AtomicBool::new(false),
            has_rolled: AtomicBool::new(false),
            has_left: AtomicBool::new(false),
            marked: Mutex::default(),
            hang_ups: Mutex::default(),
            patience,
            folder,
        };
        if is_on_a_lane {
            session.send::<()>(&TurnOrder::BeginTest(patience))?;
        }
        Ok(session)
    }

    pub fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        self.has_faults.fetch_or(matches!(order, Order::Place { .. } | Order::Trace(_)), Ordering::Relaxed);
        self.send(order)
    }

    fn send<T: DeserializeOwned>(&self, order: &impl Serialize) -> Result<T> {
        self.connect()?.ask_until(order, Deadline::after(self.patience + REPLY_TIMEOUT), || false)
    }

    fn connect(&self) -> Result<Arc<Control>> {
        let folder = self.folder.as_deref().ok_or_else(|| Error::Invalid(NO_CONTROL.into()))?;
        match &mut *lock(&self.connection) {
            Some(connection) => Ok(Arc::clone(connection)),
            none => Ok(Arc::clone(none.insert(Control::connect(folder)?.into()))),
        }
    }

    /// Asks for room or gives it back. Without a run on a lane there is no queue, and the result is `None`.
    pub fn room<T: DeserializeOwned>(
        &self,
        settings: &Settings,
        test: &str,
        wish: RoomWish,
        cancel: &Cancel,
    ) -> Result<Option<T>> {
        let connection =
            if self.has_left.load(Ordering::Relaxed) { self.connect().ok() } else { lock(&self.connection).clone() };
        let (Some(connection), Some(run)) = (connection, settings.leased_run.clone()) else { return Ok(None) };
        let order =
            RoomOrder { run, namespace: settings.namespace.clone(), test: test.into(), patience: self.patience, wish };
        connection.ask_until(&order, Deadline::after(self.patience * 2 + REPLY_TIMEOUT), || cancel.is_cancelled())
    }

    /// The address at which Pods reach this machine's `port`. Through a relay, they do until the session ends.
    pub fn expose(&self, settings: &Settings, port: u16) -> Result<SocketAddr> {
        match settings.environment.text(RELAY_VARIABLE).filter(|_| settings.overrides.host_address.is_none()) {
            Some(_) => self.send(&ExposeOrder { expose: port }),
            None => Ok(SocketAddr::new(settings.host_address()?, port)),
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

    /// Whether there can be faults to lift.
    pub(crate) fn has_faults(&self) -> bool {
        self.has_faults.load(Ordering::Relaxed) && lock(&self.connection).is_some()
    }

    /// Lifts the faults on a sandbox that is about to be removed, so that they cannot hinder that.
    pub(crate) fn lift_for_removal(&self, sandbox: SandboxKey) {
        if self.has_faults() {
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
        self.has_left.store(true, Ordering::Relaxed);
    }

    /// Waits until no other test is running, and keeps it so until this one ends.
    pub fn be_alone(&self) -> Result<()> {
        if self.folder.is_some() { self.send(&TurnOrder::BeAlone(self.patience)) } else { Ok(()) }
    }

    /// Restarts the gateway, or one replica, once no other test is running.
    pub(crate) fn restart_alone(&self, replica: Option<usize>) -> Result<()> {
        self.send(&TurnOrder::RestartAlone(replica, self.patience))
    }
}
