//! Sandboxes that one case has left sound, for the next. Starting Pods is most of what a search costs.

use std::sync::Mutex;

use sandbox_harness_core::Phase;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::model::faults::rules::Settled;
use sandbox_harness_core::util::threads::lock;

/// A node takes 110 Pods by default.
const MOST_IDLE: usize = 40;

pub struct Idle {
    pub probe: Probe,
    pub is_stopped: bool,
    /// Whether the gateway has been killed since it was last seen sound. Its supervisor may have yet to reconnect.
    pub is_shaken: bool,
}

impl Idle {
    /// `None` unless it is running or stopped, and has broken nothing.
    pub fn new(probe: Probe, settled: &Settled) -> Option<Self> {
        let phase = settled.state.phase.as_ref().filter(|phase| matches!(phase, Phase::Ready | Phase::Stopped))?;
        settled.broken.is_empty().then(|| Self { probe, is_stopped: *phase == Phase::Stopped, is_shaken: false })
    }
}

/// `None` once it is closed.
pub struct Pool(Mutex<Option<Vec<Idle>>>);

impl Pool {
    /// Where room is limited it begins closed, because an idle sandbox would keep a case waiting.
    pub fn new(room: Option<usize>) -> Self {
        Self(Mutex::new(room.is_none().then(Vec::new)))
    }

    /// Says whether there was room for it.
    pub fn put(&self, idle: Idle) -> bool {
        lock(&self.0).as_mut().filter(|pool| pool.len() < MOST_IDLE).map(|pool| pool.push(idle)).is_some()
    }

    /// The one that needs least work to be running, or `stopped`.
    pub fn take(&self, stopped: bool) -> Option<Idle> {
        let mut pool = lock(&self.0);
        let pool = pool.as_mut()?;
        let best = (0..pool.len()).min_by_key(|at| (pool[*at].is_stopped != stopped, pool[*at].is_shaken))?;
        Some(pool.remove(best))
    }

    pub fn note_kill(&self) {
        lock(&self.0).iter_mut().flatten().for_each(|idle| idle.is_shaken = true);
    }

    /// Returns those that are left.
    pub fn close(&self) -> Vec<Probe> {
        lock(&self.0).take().into_iter().flatten().map(|idle| idle.probe).collect()
    }
}
