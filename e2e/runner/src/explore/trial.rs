//! One run of one case, on a sandbox of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sandbox_harness::faults::Fault;
use sandbox_harness::invariants::{self, Verdict};
use sandbox_harness::timeline::{Timeline, Verb, What};
use sandbox_harness_core::attempt::probe::{Probe, Settled};

use super::case::{Case, Step};
use super::plan::TRACED;

/// A call under a fault that takes longer counts as failed.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A call with no fault may have to pull an image, or wait for a busy controller.
pub const SET_UP_TIMEOUT: Duration = Duration::from_secs(300);

/// How long after a call a request that the gateway makes in the background may still reach its fault.
const TRAILING: Duration = Duration::from_secs(2);

pub struct Trial {
    pub case: Case,
    pub probe: Probe,
    /// The first call that failed, and its error.
    failure: OnceLock<(Verb, String)>,
    /// Whether it stopped at a pause, because an invariant had been violated.
    is_decided: AtomicBool,
}

/// What came of a trial.
#[derive(Clone)]
pub struct Outcome {
    pub sandbox: String,
    pub settled: Settled,
    pub history: Timeline,
    /// The error of the first call that failed.
    pub failure: Option<String>,
    /// Whether repeating the last call mends it, if that was tried.
    pub mended: Option<bool>,
    pub log: Vec<String>,
}

impl Outcome {
    pub fn breaks(&self, rule: &str) -> bool {
        self.settled.broken.iter().any(|broken| broken.rule == rule)
    }

    /// How many of its case's calls were made.
    pub fn calls(&self) -> usize {
        let is_call = |what: &What| matches!(what, What::Called { verb, .. } if TRACED.contains(verb));
        self.history.events().iter().filter(|event| is_call(&event.what)).count()
    }
}

impl Trial {
    pub fn new(case: Case, probe: Probe) -> Self {
        Self { case, probe, failure: OnceLock::new(), is_decided: AtomicBool::new(false) }
    }

    /// Makes the calls that come before any fault.
    pub fn set_up(&self) -> Result<()> {
        for step in &self.case.steps[..self.case.set_up_steps()] {
            let called = self.probe.call(step.call, SET_UP_TIMEOUT)?;
            called.with_context(|| format!("the {} failed before any fault was placed", step.call))?;
            self.write_file_after(step)?;
            // Otherwise a controller's last writes could conflict with the next call, or count towards a point.
            self.probe.await_controller();
        }
        Ok(())
    }

    /// Places the faults and makes the remaining calls. A call may fail: the rules judge that.
    pub fn perform(&self) -> Result<()> {
        let steps = &self.case.steps[self.case.set_up_steps()..];
        std::thread::scope(|scope| {
            let mut under_way = Vec::new();
            for step in steps {
                match step.overlap {
                    Some(time) => self.probe.sleep(time)?,
                    None => finish(&mut under_way)?,
                }
                if let Some(time) = step.pause
                    && self.has_gone_wrong_after(time)?
                {
                    break;
                }
                for (fault, point) in step.faults.iter().filter_map(|placed| Some((placed.fault, placed.at.clone()?))) {
                    self.probe.place(fault, point, true)?;
                }
                under_way.push(scope.spawn(|| self.call(step)));
            }
            finish(&mut under_way)
        })
    }

    /// Whether a call has failed or an invariant is violated, after a pause. A further call would hide that.
    fn has_gone_wrong_after(&self, pause: Duration) -> Result<bool> {
        self.probe.sleep(pause)?;
        self.probe.sample()?;
        let is_violated = matches!(self.probe.history().check(invariants::ALL), Verdict::Violated(_));
        self.is_decided.store(is_violated, Ordering::Relaxed);
        match self.failure.get() {
            // A bad image is likelier than a race, and the wait for it to settle would only delay that news.
            Some((Verb::Create, error)) if !is_violated => bail!("{error}"),
            failure => Ok(is_violated || failure.is_some()),
        }
    }

    fn call(&self, step: &Step) -> Result<()> {
        let called = self.probe.call(step.call, if self.case.has_faults() { CALL_TIMEOUT } else { SET_UP_TIMEOUT })?;
        if let Err(error) = &called {
            self.failure.get_or_init(|| (step.call, error.to_string()));
        }
        self.probe.await_strikes(TRAILING)?;
        for placed in step.faults.iter().filter(|placed| placed.at.is_none()) {
            called.clone().with_context(|| format!("the {} failed before any fault was placed", step.call))?;
            self.write_file_after(step)?;
            self.probe.await_controller();
            if placed.fault == Fault::Evict {
                self.probe.evict()?;
            }
        }
        Ok(())
    }

    fn write_file_after(&self, step: &Step) -> Result<()> {
        if step.call == Verb::Create && self.case.risks_data() {
            self.probe.write_file().context("could not write a file in the sandbox")?;
        }
        Ok(())
    }

    /// Lifts the faults, and says whether they had all struck.
    pub fn lift(&self) -> Result<bool> {
        let struck = self.probe.waiting()?.is_empty();
        self.probe.lift()?;
        Ok(struck)
    }

    /// Watches the sandbox until it is sound, or has been in one state for `patience`.
    pub fn judge(&self, patience: Duration) -> Result<Outcome> {
        let is_decided = self.is_decided.load(Ordering::Relaxed);
        let mut settled = self.probe.settle(if is_decided { Duration::ZERO } else { patience })?;
        if is_decided && !settled.is_sound {
            // The state's own rule comes first. It has not been broken for long enough to count.
            settled.broken.remove(0);
        }
        let (history, failure) = (self.probe.history(), self.failure.get().map(|(_, error)| error.clone()));
        for event in history.events() {
            if let What::Gap { why } = &event.what {
                bail!("{why}");
            }
        }
        Ok(Outcome { sandbox: self.probe.key().name, settled, history, failure, mended: None, log: Vec::new() })
    }
}

fn finish(calls: &mut Vec<ScopedJoinHandle<'_, Result<()>>>) -> Result<()> {
    calls.drain(..).try_for_each(|call| call.join().map_err(|_| anyhow!("a call panicked"))?)
}
