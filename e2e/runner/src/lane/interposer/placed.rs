//! The faults that are in place, and the traces that are being taken.
//!
//! Each belongs to one connection to the control socket, and ends with it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sandbox_harness::faults::{Fault, Point};
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use tokio::sync::watch;

/// A trace that nobody collects stops growing here.
const LONGEST_TRACE: usize = 10_000;

/// One connection to the control socket.
pub type Session = u64;

struct Placed {
    session: Session,
    fault: Fault,
    point: Point,
    shared: bool,
    /// How many points of its kind have passed.
    seen: usize,
    struck: Option<Struck>,
    /// Dropping this tells the request that it holds.
    lifted: watch::Sender<()>,
}

impl Placed {
    fn strike(&self) -> Strike {
        Strike { fault: self.fault, shared: self.shared, point: self.point.clone(), lifted: self.lifted.subscribe() }
    }
}

struct Struck {
    at: Instant,
    /// The number of the latest watch then. A later one is a new connection, and gets its events.
    latest_watch: u64,
    /// How many kills there had been then.
    kills: u64,
}

/// A fault that has just reached its point.
pub struct Strike {
    pub fault: Fault,
    pub point: Point,
    /// Whether the client orders the kill or the cut itself, once for many sandboxes.
    pub shared: bool,
    lifted: watch::Receiver<()>,
}

impl Strike {
    /// Waits until the fault is lifted, or for `limit`.
    pub async fn hold(&mut self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.lifted.changed()).await;
    }
}

#[derive(Default)]
pub struct PlacedFaults {
    faults: HashMap<SandboxKey, Vec<Placed>>,
    traces: HashMap<SandboxKey, (Session, Vec<Point>)>,
    latest_watch: u64,
    kills: u64,
}

impl PlacedFaults {
    pub fn place(&mut self, session: Session, sandbox: SandboxKey, fault: Fault, point: Point, shared: bool) {
        let placed = Placed { session, fault, point, shared, seen: 0, struck: None, lifted: watch::Sender::new(()) };
        self.faults.entry(sandbox).or_default().push(placed);
    }

    /// Notes that the gateway has come to `point`, and returns the fault that strikes there.
    pub fn reach(&mut self, sandbox: &SandboxKey, point: &Point) -> Option<Strike> {
        if let Some((_, trace)) = self.traces.get_mut(sandbox).filter(|(_, trace)| trace.len() < LONGEST_TRACE) {
            trace.push(point.clone());
        }
        let mut strike = None;
        for placed in self.faults.get_mut(sandbox)? {
            if placed.struck.is_some() || placed.point.clone().nth(1) != *point {
                continue;
            }
            placed.seen += 1;
            // Of two faults at one point, the second waits for the gateway's next try.
            if placed.seen >= placed.point.position() && strike.is_none() {
                placed.struck = Some(Struck { at: Instant::now(), latest_watch: self.latest_watch, kills: self.kills });
                strike = Some(placed.strike());
            }
        }
        strike
    }

    /// The kill that `sandbox` is waiting for, if any. To that sandbox the gateway is dead already, so
    /// its further requests are held too.
    pub fn awaited_kill(&self, sandbox: &SandboxKey) -> Option<Strike> {
        let placed = self.faults.get(sandbox)?.iter().find(|placed| {
            matches!(placed.fault, Fault::KillBefore | Fault::KillAfter)
                && placed.struck.as_ref().is_some_and(|struck| struck.kills == self.kills)
        })?;
        Some(Strike { shared: true, ..placed.strike() })
    }

    /// Notes that the gateway is being killed. Later requests are its successor's.
    pub fn note_kill(&mut self) {
        self.kills += 1;
    }

    /// Numbers a watch that has just been opened.
    pub fn open_watch(&mut self) -> u64 {
        self.latest_watch += 1;
        self.latest_watch
    }

    pub fn latest_watch(&self) -> u64 {
        self.latest_watch
    }

    /// Whether the events about `sandbox` have to wait on this watch. A gateway that is about to be
    /// killed gets none, or it would learn what the kill is to keep from it.
    pub fn holds_events(&self, sandbox: &SandboxKey, watch: u64) -> bool {
        self.faults.get(sandbox).into_iter().flatten().any(|placed| {
            let Some(struck) = placed.struck.as_ref().filter(|struck| watch <= struck.latest_watch) else {
                return false;
            };
            match placed.fault {
                Fault::LateWatch(lateness) => struck.at.elapsed() < lateness,
                fault => fault.affects_others(),
            }
        })
    }

    /// The faults on `sandbox` that have not struck, in words.
    pub fn waiting(&self, session: Session, sandbox: &SandboxKey) -> Vec<String> {
        let ours = self.faults.get(sandbox).into_iter().flatten().filter(|placed| placed.session == session);
        let waiting = ours.filter(|placed| placed.struck.is_none());
        waiting.map(|placed| format!("{} at {}", placed.fault.name(), placed.point)).collect()
    }

    /// Returns the points that `sandbox` has passed since the last call, and goes on tracing.
    pub fn take_trace(&mut self, session: Session, sandbox: SandboxKey) -> Vec<Point> {
        self.traces.insert(sandbox, (session, Vec::new())).map(|(_, trace)| trace).unwrap_or_default()
    }

    /// Ends what `session` has placed on `sandbox`, or on every sandbox.
    pub fn lift(&mut self, session: Session, sandbox: Option<&SandboxKey>) {
        let ends = |owner: Session, key: &SandboxKey| owner == session && sandbox.is_none_or(|only| only == key);
        self.traces.retain(|key, (owner, _)| !ends(*owner, key));
        self.faults.retain(|key, faults| {
            faults.retain(|placed| !ends(placed.session, key));
            !faults.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> SandboxKey {
        SandboxKey { workspace: "default".into(), name: name.into() }
    }

    #[test]
    fn a_fault_strikes_once_at_its_own_point_of_its_own_sandbox() {
        let (mut faults, get) = (PlacedFaults::default(), Point::request("get", "pods"));
        faults.place(1, key("a"), Fault::LoseRequest, get.clone().nth(2), false);
        assert!(faults.reach(&key("b"), &get).is_none());
        assert!(faults.reach(&key("a"), &Point::request("get", "secrets")).is_none());
        assert_eq!(faults.waiting(1, &key("a")), ["lose-request at `get pods` request 2"]);
        assert_eq!([(); 3].map(|()| faults.reach(&key("a"), &get).is_some()), [false, true, false]);
        assert!(faults.waiting(1, &key("a")).is_empty());
    }

    #[test]
    fn events_wait_only_on_the_watches_that_were_open_and_until_their_session_ends() {
        let (mut faults, event) = (PlacedFaults::default(), Point::event("sandboxes"));
        let old = faults.open_watch();
        faults.place(1, key("a"), Fault::CutWatch, event.clone(), true);
        assert!(!faults.holds_events(&key("a"), old));
        faults.reach(&key("a"), &event);
        let new = faults.open_watch();
        faults.lift(2, None);
        assert!(faults.holds_events(&key("a"), old));
        assert!(!faults.holds_events(&key("a"), new) && !faults.holds_events(&key("b"), old));
        faults.lift(1, None);
        assert!(!faults.holds_events(&key("a"), old));
    }

    #[test]
    fn a_sandbox_waits_for_its_kill_from_the_strike_until_the_kill() {
        let (mut faults, patch) = (PlacedFaults::default(), Point::request("patch", "sandboxes"));
        faults.place(1, key("a"), Fault::KillAfter, patch.clone(), true);
        assert!(faults.awaited_kill(&key("a")).is_none());
        faults.reach(&key("a"), &patch);
        assert!(faults.awaited_kill(&key("a")).is_some() && faults.awaited_kill(&key("b")).is_none());
        faults.note_kill();
        assert!(faults.awaited_kill(&key("a")).is_none());
    }
}
