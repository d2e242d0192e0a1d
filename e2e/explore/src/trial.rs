//! One run of one case, on a sandbox of its own.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ScopedJoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use sandbox_harness_core::Error;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::model::faults::Fault;
use sandbox_harness_core::model::faults::rules::{BrokenRule, RETURNS, Settled};
use sandbox_harness_core::model::invariants;
use sandbox_harness_core::model::timeline::{Timeline, Verb, What};
use sandbox_harness_core::util::clock;
use sandbox_harness_core::util::deadline::brief;

use crate::case::{Case, Step, Timing};
use crate::passes::Period;
use crate::plan::TRACED;
use crate::timeouts::Timeouts;

/// How long after a call a request that the gateway makes in the background may still reach its fault.
pub const TRAILING: Duration = Duration::from_secs(2);

pub struct Trial {
    pub case: Case,
    pub probe: Probe,
    period: Period,
    timeouts: Timeouts,
    /// What its sandbox went through before this is another case's story.
    began: SystemTime,
    /// Whether a request was not held for the pass or the call that it was to meet.
    missed: AtomicBool,
    /// The first call that failed, and its error.
    failure: OnceLock<(Verb, String)>,
    /// The first call that did not return in its time, and that time.
    hung: OnceLock<(Verb, Duration)>,
    /// Whether it stopped at a pause, because an invariant had been violated.
    is_decided: AtomicBool,
}

/// What came of a trial. `None` means that the gateway never came to the point of one of its faults.
pub type Verdict = Result<Option<Outcome>>;

/// How a trial left its sandbox.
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
    /// Fails if `history` has a gap, which could hide a finding.
    pub fn new(sandbox: String, settled: Settled, history: Timeline) -> Result<Self> {
        for event in history.events() {
            if let What::Gap { why } = &event.what {
                bail!("{why}");
            }
        }
        Ok(Self { sandbox, settled, history, failure: None, mended: None, log: Vec::new() })
    }

    pub fn breaks(&self, rule: &str) -> bool {
        self.settled.broken.iter().any(|broken| broken.rule == rule)
    }

    /// Whether it breaks `rule` and has left the same as `other`.
    pub fn breaks_like(&self, other: &Self, rule: &str) -> bool {
        self.breaks(rule) && self.settled.state.essence(rule) == other.settled.state.essence(rule)
    }

    /// The creates, stops, starts and deletes that were made.
    pub fn calls(&self) -> Vec<Verb> {
        let call = |what: &What| if let What::Called { verb, .. } = what { Some(*verb) } else { None };
        let calls = self.history.events().iter().filter_map(|event| call(&event.what));
        calls.filter(|verb| TRACED.contains(verb)).collect()
    }
}

impl Trial {
    pub fn new(case: Case, probe: Probe, period: Period, timeouts: Timeouts) -> Self {
        let (missed, is_decided, failure, hung) = Default::default();
        Self { case, probe, period, timeouts, began: clock::now(), missed, failure, hung, is_decided }
    }

    /// Makes the calls that come before any fault.
    pub fn set_up(&self) -> Result<()> {
        let steps = &self.case.steps[..self.case.set_up_steps()];
        steps.iter().try_for_each(|step| self.prepare(step.call).and_then(|()| self.write_file_after(step)))
    }

    /// Instead, brings a sandbox that another case has left running or stopped, or else a new one, to where
    /// those calls would. It gets its file in any case, because a later case may start what this one stops.
    pub fn take_over(&self, is_stopped: Option<bool>) -> Result<()> {
        let is_stopped = is_stopped.map_or_else(|| self.prepare(Verb::Create).map(|()| false), Ok)?;
        if is_stopped != self.case.begins_stopped() {
            if !is_stopped {
                write_file(&self.probe)?;
            }
            self.prepare(if is_stopped { Verb::Start } else { Verb::Stop })?;
        }
        if self.case.begins_stopped() || self.case.operation() == Verb::Delete {
            Ok(())
        } else {
            write_file(&self.probe)
        }
    }

    /// Places the faults and makes the remaining calls. A call may fail: the rules judge that.
    pub fn perform(&self) -> Result<()> {
        let steps = &self.case.steps[self.case.set_up_steps()..];
        std::thread::scope(|scope| {
            let mut under_way = Vec::new();
            for step in steps {
                match step.overlap {
                    _ if step.meanwhile => {
                        self.call_meanwhile(step, &under_way)?;
                        break;
                    }
                    Some(time) => self.probe.sleep(time)?,
                    None => finish(&mut under_way)?,
                }
                if self.case.has_late_request() {
                    self.probe.await_controller();
                }
                if let Some(time) = step.pause
                    && self.has_gone_wrong_after(time)?
                {
                    break;
                }
                for (fault, point) in step.faults.iter().filter_map(|placed| Some((placed.fault, placed.at.clone()?))) {
                    self.probe.place(fault, point, true)?;
                }
                if self.case.timing() == Some(Timing::InPass) && !self.probe.await_strikes(self.period.longest())? {
                    // The fault may still strike, but the call that it was to meet is not made.
                    self.missed.store(true, Ordering::Relaxed);
                    break;
                }
                under_way.push(scope.spawn(|| self.call(step)));
            }
            if self.case.timing() == Some(Timing::AcrossPass) {
                self.hold_across_pass()?;
            }
            finish(&mut under_way)
        })
    }

    /// Makes the call while a request of those `under_way` is held, and then lets that go on.
    fn call_meanwhile(&self, step: &Step, under_way: &[ScopedJoinHandle<'_, Result<()>>]) -> Result<()> {
        while !self.probe.await_strikes(TRAILING)? {
            if under_way.iter().all(ScopedJoinHandle::is_finished) {
                self.missed.store(true, Ordering::Relaxed);
                return Ok(());
            }
        }
        self.call(step).and(self.probe.lift().map_err(Into::into))
    }

    /// Lets the held request go on once a pass has run.
    fn hold_across_pass(&self) -> Result<()> {
        let (limit, lane) = (self.case.delay().unwrap_or_default(), self.probe.sandbox.context().lane());
        let has_met = self.probe.await_strikes(limit)? && lane.await_pass(limit, &self.probe.cancel)?;
        self.missed.store(!has_met, Ordering::Relaxed);
        Ok(self.probe.lift()?)
    }

    /// Whether a call has failed or an invariant is violated, after a pause. A further call would hide that.
    fn has_gone_wrong_after(&self, pause: Duration) -> Result<bool> {
        self.probe.sleep(pause)?;
        self.probe.sample()?;
        let is_violated = matches!(self.probe.history().check(invariants::ALL), invariants::Verdict::Violated(_));
        self.is_decided.store(is_violated, Ordering::Relaxed);
        match self.failure.get() {
            // A bad image is likelier than a race, and the wait for it to settle would only delay that news.
            Some((Verb::Create, error)) if !is_violated => bail!("{error}"),
            failure => Ok(is_violated || failure.is_some()),
        }
    }

    fn call(&self, step: &Step) -> Result<()> {
        let timeout = self.timeouts.in_case(step.call, &self.case);
        let called = self.probe.call_on(step.replica, step.call, timeout)?;
        if let Err(error) = &called {
            self.failure.get_or_init(|| (step.call, error.to_string()));
        }
        if matches!(called, Err(Error::Timeout { .. })) && !self.probe.cancel.is_cancelled() {
            self.hung.get_or_init(|| (step.call, timeout));
        }
        self.probe.await_strikes(TRAILING)?;
        for placed in step.faults.iter().filter(|placed| placed.at.is_none()) {
            called.clone().with_context(|| format!("the {} failed before any fault was placed", step.call))?;
            self.write_file_after(step)?;
            self.probe.await_controller();
            match placed.fault {
                Fault::Evict => _ = self.probe.evict()?,
                Fault::CutSession => self.probe.cut_session()?,
                // Its batch shares the kill.
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes a call that only sets the scene.
    fn prepare(&self, call: Verb) -> Result<()> {
        let called = self.probe.call(call, self.timeouts.doubled().of(call))?;
        called.with_context(|| format!("the {call} failed before any fault was placed"))?;
        // Otherwise a controller's last writes could conflict with the next call, or count towards a point.
        self.probe.await_controller();
        Ok(())
    }

    fn write_file_after(&self, step: &Step) -> Result<()> {
        if step.call == Verb::Create && self.case.risks_data() { write_file(&self.probe) } else { Ok(()) }
    }

    /// The events since it began.
    pub fn history(&self) -> Timeline {
        self.probe.history().events().iter().filter(|event| event.at >= self.began).cloned().collect()
    }

    /// Lifts the faults, and says whether they had all struck.
    pub fn lift(&self) -> Result<bool> {
        let struck = self.probe.waiting()?.is_empty() && !self.missed.load(Ordering::Relaxed);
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
        // A wrong state says more than the call that it keeps waiting.
        if let Some((call, timeout)) = self.hung.get().filter(|_| settled.broken.is_empty()) {
            let problem = format!("the {call} has not returned after {}", brief(*timeout));
            settled.broken.push(BrokenRule { rule: RETURNS.into(), problem });
        }
        let failure = self.failure.get().map(|(_, error)| error.clone());
        Ok(Outcome { failure, ..Outcome::new(self.probe.key().name, settled, self.history())? })
    }
}

/// Gives `keeps-data` a file to look for, where sandboxes take commands.
fn write_file(probe: &Probe) -> Result<()> {
    if probe.sandbox.context().settings().has_sessions && !probe.has_file() {
        probe.write_file().context("could not write a file in the sandbox")?;
    }
    Ok(())
}

fn finish(calls: &mut Vec<ScopedJoinHandle<'_, Result<()>>>) -> Result<()> {
    calls.drain(..).try_for_each(|call| call.join().map_err(|_| anyhow!("a call panicked"))?)
}
