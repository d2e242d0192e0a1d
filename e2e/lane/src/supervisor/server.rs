//! The supervisor's one socket, and what each order on it does.

use std::collections::HashMap;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use anyhow::{Context, Result, anyhow};
use sandbox_e2e_host::ui;
use sandbox_e2e_proxy::interposer::Session;
use sandbox_harness_core::attempt::proxied::Findings;
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::clients::control;
use sandbox_harness_core::model::faults::protocol::{ExposeOrder, NO_CONTROL, Order, TurnOrder};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::room::{RoomOrder, RoomWish};
use sandbox_harness_core::util::threads::lock;
use serde::Deserialize;
use serde_json::{Value, json};

use super::turns::Turns;
use crate::LaneHandle;
use crate::control::{GatewayControl, Rollout};
use crate::orders::LaneOrder;
use crate::presence::{Presence, Present};
use crate::relay::Exposed;
use crate::runs::room::{Ask, Holder, Need};
use crate::runs::{ActiveRun, Ending};

#[derive(Deserialize)]
#[serde(untagged)]
enum AnyOrder {
    Lane(LaneOrder),
    Turn(TurnOrder),
    Room(RoomOrder),
    Expose(ExposeOrder),
    Gateway(Order),
}

/// What the supervisor's threads share.
pub struct Server {
    pub lane: Mutex<LaneHandle>,
    pub presence: Presence,
    /// How set-up has ended, with the control of the gateway if the lane has started one.
    pub set_up: OnceLock<Result<Option<Arc<GatewayControl>>, String>>,
    /// Why the lane cannot go on.
    pub trouble: OnceLock<String>,
    turns: Turns,
    runs: Mutex<HashMap<RunId, Arc<ActiveRun>>>,
    sessions: AtomicU64,
}

/// What belongs to one connection, and ends with it.
struct Connection {
    session: Session,
    present: OnceLock<Present>,
    rollout: Mutex<Rollout>,
    run: OnceLock<RunId>,
    exposed: Mutex<Vec<Exposed>>,
}

impl Server {
    pub fn new(lane: LaneHandle) -> Arc<Self> {
        let (presence, (set_up, trouble, turns, runs, sessions)) = (lane.presence.clone(), Default::default());
        Arc::new(Self { lane: Mutex::new(lane), presence, set_up, trouble, turns, runs, sessions })
    }

    pub fn accept(self: Arc<Self>, listener: &UnixListener) {
        for stream in listener.incoming().flatten() {
            let server = Arc::clone(&self);
            thread::spawn(move || server.converse(stream, || ()));
        }
    }

    /// Serves one connection. `closed` is called as soon as that closes.
    pub fn converse(&self, stream: UnixStream, closed: impl FnOnce()) {
        let session = self.sessions.fetch_add(1, Ordering::Relaxed);
        let connection = Connection {
            session,
            present: OnceLock::new(),
            rollout: Mutex::default(),
            run: OnceLock::new(),
            exposed: Mutex::default(),
        };
        let answer = |order| self.carry_out(&connection, order).map_err(|error| ui::describe(&error));
        control::serve(stream, answer, || {
            self.turns.hang_up(session);
            self.active_runs().iter().for_each(|run| run.room.leave(Holder::Session(session)));
            closed();
        });
        lock(&connection.exposed).clear();
        // A grant may have crossed with the close.
        self.active_runs().iter().for_each(|run| run.room.leave(Holder::Session(session)));
        if let Some(run) = connection.run.get().filter(|run| self.end_run(run, &Ending::default()).is_ok()) {
            self.release_lease(run).unwrap_or_else(|error| ui::error(&error));
        }
        if let Ok(control) = self.control() {
            control.lift_all(session);
            // Only a test that was killed leaves this undone.
            control.roll_back(&connection.rollout).unwrap_or_else(|error| ui::error(&error));
        }
        self.turns.leave(session);
    }

    fn carry_out(&self, connection: &Connection, order: AnyOrder) -> Result<Value> {
        match order {
            AnyOrder::Lane(order) => self.for_the_lane(connection, order),
            AnyOrder::Turn(order) => self.take_turn(connection.session, order).map(|()| Value::Null),
            AnyOrder::Room(order) => self.for_room(connection.session, order),
            AnyOrder::Expose(ExposeOrder { expose: port }) => {
                let relay = lock(&self.lane).relay.clone().context("this lane has no relay")?;
                let (address, exposed) = relay.expose(port)?;
                lock(&connection.exposed).push(exposed);
                Ok(json!(address))
            }
            AnyOrder::Gateway(order) => self.control()?.carry_out(connection.session, &connection.rollout, order),
        }
    }

    fn for_the_lane(&self, connection: &Connection, order: LaneOrder) -> Result<Value> {
        self.set_up.wait().clone().map_err(anyhow::Error::msg)?;
        match order {
            LaneOrder::Join(who) => {
                let lane = lock(&self.lane);
                let is_up = !lane.own_folder()?.is_stopping();
                if is_up {
                    connection.present.get_or_init(|| self.presence.enter(who));
                }
                return Ok(json!(is_up));
            }
            LaneOrder::Check => self.trouble.get().map_or(Ok(()), |trouble| Err(anyhow!("{trouble}")))?,
            LaneOrder::StayUp(idle) => lock(&self.lane).update(|record| record.idle = Some(idle))?,
            LaneOrder::Users => return Ok(json!(self.presence.list())),
            LaneOrder::StopIfUnused => return Ok(json!(self.stop_if_unused()?)),
            LaneOrder::BeginRun(request) => {
                let (id, scratch) =
                    (connection.run.get_or_init(|| request.run.clone()), lock(&self.lane).record().local.scratch);
                let (run, way) = ActiveRun::begin(request, &scratch)?;
                lock(&self.runs).insert(id.clone(), Arc::new(run));
                return Ok(json!(way));
            }
            LaneOrder::EndRun(ending) => {
                return Ok(json!(self.end_run(connection.run.get().context("no run has begun")?, &ending)?));
            }
            LaneOrder::Announce(run, process, announcement) => {
                self.run(&run)?.scopes.announce(process, announcement)?
            }
            LaneOrder::Waiting(run) => {
                let runs = run.map_or_else(|| self.active_runs(), |run| Vec::from_iter(self.run(&run)));
                return Ok(json!(Vec::from_iter(runs.iter().flat_map(|run| run.room.waiting()))));
            }
        }
        Ok(Value::Null)
    }

    fn run(&self, id: &RunId) -> Result<Arc<ActiveRun>> {
        lock(&self.runs).get(id).cloned().with_context(|| format!("run {id} has ended"))
    }

    pub fn active_runs(&self) -> Vec<Arc<ActiveRun>> {
        lock(&self.runs).values().cloned().collect()
    }

    fn end_run(&self, id: &RunId, ending: &Ending) -> Result<Findings> {
        let findings = self.run(id)?.end(ending);
        lock(&self.runs).remove(id);
        Ok(findings)
    }

    /// For a run that has died on a lane that stays up. Otherwise each sweep, and `down`, would wait to find that out.
    fn release_lease(&self, run: &RunId) -> Result<()> {
        let lane = lock(&self.lane);
        let (stays_up, cluster, namespace) = (lane.record().idle.is_some(), lane.cluster()?, lane.settings().namespace);
        drop(lane);
        if stays_up { Ok(Runs::read(&cluster, &namespace)?.release(run)?) } else { Ok(()) }
    }

    /// A test that is no part of a run, or has its sandboxes elsewhere, does not queue.
    fn for_room(
        &self,
        session: Session,
        RoomOrder { run, namespace, test, patience, wish }: RoomOrder,
    ) -> Result<Value> {
        let Some(run) = self.run(&run).ok().filter(|run| run.room.namespace == namespace) else {
            return Ok(Value::Null);
        };
        let (holder, is_sequential) = (Holder::Session(session), !matches!(wish, RoomWish::TakeOneOfMany(_)));
        let need = match wish {
            RoomWish::Size => return Ok(json!(run.room.size())),
            RoomWish::Give(name) => {
                run.room.give(Some(holder), &name);
                return Ok(Value::Null);
            }
            RoomWish::Reserve(count) => Need::Reservation(count),
            RoomWish::Take(name) | RoomWish::TakeOneOfMany(name) => Need::Sandbox(name),
        };
        // A test that holds the room may be waiting for all others to end, so that it can restart the gateway.
        let mut has_stepped_aside = false;
        let step_aside = || has_stepped_aside = self.turns.step_aside(session);
        let wait = run.room.take(Ask { holder, test, need, is_sequential }, patience, || false, step_aside)?;
        if has_stepped_aside {
            self.turns.step_back_in(session, patience)?;
        }
        Ok(json!(wait))
    }

    /// Returns the users. Nobody can join between the look and the stop.
    pub fn stop_if_unused(&self) -> Result<Vec<String>> {
        let (lane, users) = (lock(&self.lane), self.presence.list());
        if users.is_empty() {
            lane.own_folder()?.mark_stopping()?;
        }
        Ok(users)
    }

    fn take_turn(&self, session: Session, order: TurnOrder) -> Result<()> {
        match order {
            TurnOrder::BeginTest(patience) => self.turns.begin(session, patience),
            TurnOrder::BeAlone(patience) => self.turns.be_alone(session, patience),
            TurnOrder::RestartAlone(replica, patience) => {
                let control = self.control()?;
                self.turns.restart(session, replica, patience, || control.restart(replica))
            }
            TurnOrder::AwaitRollback(patience) => self.turns.await_rollback(patience),
        }
    }

    pub fn control(&self) -> Result<&GatewayControl> {
        self.set_up.get().and_then(|set_up| set_up.as_ref().ok()?.as_deref()).context(NO_CONTROL)
    }
}
