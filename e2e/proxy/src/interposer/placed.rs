//! The faults that are in place, and the traces that are being taken.
//!
//! Each belongs to one connection to the control socket, and ends with it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::faults::{Fault, Point};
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
    /// A gateway whose replicas are not told apart is replica 1.
    fn concerns(&self, replica: Option<usize>) -> bool {
        self.point.replica().is_none_or(|only| only == replica.unwrap_or(1))
    }

    fn strike(&self, sandbox: &SandboxKey) -> Strike {
        let (sandboxes, lifted) = (vec![sandbox.clone()], vec![self.lifted.subscribe()]);
        Strike { fault: self.fault, shared: self.shared, point: self.point.clone(), sandboxes, lifted }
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
    /// Those that it was placed on. Only a point in a pass can have several.
    pub sandboxes: Vec<SandboxKey>,
    lifted: Vec<watch::Receiver<()>>,
}

impl Strike {
    /// Waits until the fault is lifted from all its sandboxes, or for `limit`.
    pub async fn hold(&mut self, limit: Duration) {
        let _ = tokio::time::timeout(limit, join_all(self.lifted.iter_mut().map(watch::Receiver::changed))).await;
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

    /// Notes that the gateway has come to `point`, and returns the fault that strikes there. A point
    /// that is about no sandbox counts for all of them.
    pub fn reach(&mut self, sandbox: Option<&SandboxKey>, point: &Point, replica: Option<usize>) -> Option<Strike> {
        let is_concerned = |key: &SandboxKey| sandbox.is_none_or(|only| only == key);
        let traces =
            self.traces.iter_mut().filter(|(key, (_, trace))| is_concerned(key) && trace.len() < LONGEST_TRACE);
        traces.for_each(|(_, (_, trace))| trace.push(point.clone()));

        let mut strike = None::<Strike>;
        for (key, faults) in self.faults.iter_mut().filter(|(key, _)| is_concerned(key)) {
            for placed in
                faults.iter_mut().filter(|it| it.struck.is_none() && it.point.is_like(point) && it.concerns(replica))
            {
                placed.seen += 1;
                match &mut strike {
                    _ if placed.seen < placed.point.position() => continue,
                    None => strike = Some(placed.strike(key)),
                    Some(first) if first.fault == placed.fault && !first.sandboxes.contains(key) => {
                        first.sandboxes.push(key.clone());
                        first.lifted.push(placed.lifted.subscribe());
                    }
                    // Of two faults at one point, the second waits for the gateway's next try.
                    Some(_) => continue,
                }
                placed.struck = Some(Struck { at: Instant::now(), latest_watch: self.latest_watch, kills: self.kills });
            }
        }
        strike
    }

    /// The kill that `sandbox` is waiting for, if any. To that sandbox the gateway is dead already, so
    /// its further requests are held too.
    pub fn awaited_kill(&self, sandbox: &SandboxKey, replica: Option<usize>) -> Option<Strike> {
        let placed = self.faults.get(sandbox)?.iter().find(|placed| {
            matches!(placed.fault, Fault::KillBefore | Fault::KillAfter)
                && placed.concerns(replica)
                && placed.struck.as_ref().is_some_and(|struck| struck.kills == self.kills)
        })?;
        Some(Strike { shared: true, ..placed.strike(sandbox) })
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
    pub fn holds_events(&self, sandbox: &SandboxKey, watch: u64, replica: Option<usize>) -> bool {
        self.faults.get(sandbox).into_iter().flatten().filter(|placed| placed.concerns(replica)).any(|placed| {
            let Some(struck) = placed.struck.as_ref().filter(|struck| watch <= struck.latest_watch) else {
                return false;
            };
            match placed.fault {
                Fault::LateWatch(lateness) => struck.at.elapsed() < lateness,
                fault => fault.affects_others(),
            }
        })
    }

    /// The faults on `sandbox` that have not struck.
    pub fn waiting(&self, session: Session, sandbox: &SandboxKey) -> Vec<(Fault, Point)> {
        let ours = self.faults.get(sandbox).into_iter().flatten().filter(|placed| placed.session == session);
        let waiting = ours.filter(|placed| placed.struck.is_none());
        waiting.map(|placed| (placed.fault, placed.point.clone())).collect()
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
    use futures_util::FutureExt;

    use super::*;

    fn key(name: &str) -> SandboxKey {
        SandboxKey { workspace: "default".into(), name: name.into() }
    }

    #[test]
    fn a_fault_strikes_once_at_its_own_point_of_its_own_sandbox() {
        let (mut faults, get) = (PlacedFaults::default(), Point::request("get", "pods"));
        faults.place(1, key("a"), Fault::LoseRequest, get.clone().nth(2), false);
        assert!(faults.reach(Some(&key("b")), &get, None).is_none());
        assert!(faults.reach(Some(&key("a")), &Point::request("get", "secrets"), None).is_none());
        assert_eq!(faults.waiting(1, &key("a")), [(Fault::LoseRequest, get.clone().nth(2))]);
        assert_eq!([(); 3].map(|()| faults.reach(Some(&key("a")), &get, None).is_some()), [false, true, false]);
        assert!(faults.waiting(1, &key("a")).is_empty());
    }

    #[tokio::test]
    async fn a_pass_is_held_once_for_every_sandbox_with_that_fault() {
        let (mut faults, list) = (PlacedFaults::default(), Point::pass("list", "sandboxes"));
        let late = Fault::LateReply(Duration::MAX);
        faults.place(1, key("a"), late, list.clone(), false);
        faults.place(1, key("b"), late, list.clone(), false);
        faults.place(1, key("c"), late, Point::request("list", "sandboxes"), false);
        let mut strike = faults.reach(None, &list, None).unwrap();
        assert_eq!([strike.sandboxes.len(), faults.waiting(1, &key("c")).len()], [2, 1]);
        faults.lift(1, Some(&key("a")));
        assert!(strike.hold(Duration::MAX).now_or_never().is_none());
        faults.lift(1, Some(&key("b")));
        assert!(strike.hold(Duration::MAX).now_or_never().is_some());
    }

    #[test]
    fn events_wait_only_on_the_watches_that_were_open_and_until_their_session_ends() {
        let (mut faults, event) = (PlacedFaults::default(), Point::event("sandboxes"));
        let old = faults.open_watch();
        faults.place(1, key("a"), Fault::CutWatch, event.clone(), true);
        assert!(!faults.holds_events(&key("a"), old, None));
        faults.reach(Some(&key("a")), &event, None);
        let new = faults.open_watch();
        faults.lift(2, None);
        assert!(faults.holds_events(&key("a"), old, None));
        assert!(!faults.holds_events(&key("a"), new, None) && !faults.holds_events(&key("b"), old, None));
        faults.lift(1, None);
        assert!(!faults.holds_events(&key("a"), old, None));
    }

    #[test]
    fn a_sandbox_waits_for_its_kill_from_the_strike_until_the_kill() {
        let (mut faults, patch) = (PlacedFaults::default(), Point::request("patch", "sandboxes"));
        faults.place(1, key("a"), Fault::KillAfter, patch.clone(), true);
        assert!(faults.awaited_kill(&key("a"), None).is_none());
        faults.reach(Some(&key("a")), &patch, None);
        assert!(faults.awaited_kill(&key("a"), None).is_some() && faults.awaited_kill(&key("b"), None).is_none());
        faults.note_kill();
        assert!(faults.awaited_kill(&key("a"), None).is_none());
    }

    #[test]
    fn a_fault_on_one_replica_spares_the_others() {
        let (mut faults, patch, a) = (PlacedFaults::default(), Point::request("patch", "sandboxes"), key("a"));
        let watch = faults.open_watch();
        faults.place(1, a.clone(), Fault::KillAfter, patch.clone().of_replica(2), true);
        assert_eq!(
            [None, Some(1), Some(2)].map(|by| faults.reach(Some(&a), &patch, by).is_some()),
            [false, false, true]
        );
        assert_eq!([1, 2].map(|by| faults.awaited_kill(&a, Some(by)).is_some()), [false, true]);
        assert_eq!([1, 2].map(|by| faults.holds_events(&a, watch, Some(by))), [false, true]);
    }
}
