//! One run of one case, on a sandbox of its own.

use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sandbox_harness::faults::Fault;
use sandbox_harness::timeline::{Timeline, Verb, What};
use sandbox_harness::tooling::faults::{Probe, Settled};

use super::case::{Case, Step};

/// A call under a fault that takes longer counts as failed.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// A call with no fault may have to pull an image, or wait for a busy controller.
pub const SET_UP_TIMEOUT: Duration = Duration::from_secs(300);

/// How long after a call a request that the gateway makes in the background may still reach its fault.
const TRAILING: Duration = Duration::from_secs(2);

pub struct Trial {
    pub case: Case,
    pub probe: Probe,
}

/// What came of a trial.
#[derive(Clone)]
pub struct Outcome {
    pub sandbox: String,
    pub settled: Settled,
    pub history: Timeline,
    /// Whether repeating the last call mends it, if that was tried.
    pub mended: Option<bool>,
    pub log: Vec<String>,
}

impl Outcome {
    pub fn breaks(&self, rule: &str) -> bool {
        self.settled.broken.iter().any(|broken| broken.rule == rule)
    }
}

impl Trial {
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
                for (fault, point) in step.faults.iter().filter_map(|placed| Some((placed.fault, placed.at.clone()?))) {
                    self.probe.place(fault, point, true)?;
                }
                under_way.push(scope.spawn(|| self.call(step)));
            }
            finish(&mut under_way)
        })
    }

    fn call(&self, step: &Step) -> Result<()> {
        let called = self.probe.call(step.call, CALL_TIMEOUT)?;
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
        let (settled, history) = (self.probe.settle(patience)?, self.probe.history());
        for event in history.events() {
            if let What::Gap { why } = &event.what {
                bail!("{why}");
            }
        }
        Ok(Outcome { sandbox: self.probe.key().name, settled, history, mended: None, log: Vec::new() })
    }
}

fn finish(calls: &mut Vec<ScopedJoinHandle<'_, Result<()>>>) -> Result<()> {
    calls.drain(..).try_for_each(|call| call.join().map_err(|_| anyhow!("a call panicked"))?)
}
