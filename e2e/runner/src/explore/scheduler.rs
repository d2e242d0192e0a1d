//! Running many trials at once without their disturbing each other.
//!
//! A trial is busy while it makes its calls, and then only watches. The number of busy ones is
//! limited. Those that would disturb the others, or be disturbed, run in batches that have the gateway to themselves.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, RwLock};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use sandbox_harness::Phase;
use sandbox_harness::timeline::{Verb, What};
use sandbox_harness_core::attempt::probe::Probe;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::{lock, parallel};

use super::batch::{self, Manner};
use super::case::Case;
use super::progress::Progress;
use super::slots::Slots;
use super::trial::{Outcome, Trial};
use crate::explore::probe_set::ProbeSet;
use crate::sys::ui;

/// How long a gateway that outlives the run gets to drop the record of a resource that is gone. Nothing
/// else can remove one, and a gateway may do that only in a periodic pass, once the record is some minutes old.
const RECORD_EXPIRY: Duration = Duration::from_secs(8 * 60);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// How closely a trial is looked at.
#[derive(Clone, Copy)]
pub struct Scrutiny {
    /// How long a wrong state has to last.
    pub patience: Duration,
    /// If set, the first trial of a case to break a rule is examined: its log lines are collected, and
    /// its last call is repeated. What that leaves is watched for this long.
    pub mend_within: Option<Duration>,
    /// Whether trials that could sway each other's outcome are kept apart, which takes longer.
    pub apart: bool,
}

/// What came of a trial. `None` means that the gateway never came to the point of one of its faults.
pub type Verdict = Result<Option<Outcome>>;

pub fn receive(verdict: &Receiver<Verdict>) -> Verdict {
    verdict.recv().unwrap_or_else(|_| Err(anyhow!("the trial panicked")))
}

/// A trial whose sandbox has to be removed, however far it came.
struct Performed {
    trial: Trial,
    /// Whether its faults have all struck.
    struck: Result<bool>,
}

impl Performed {
    /// Places the faults, makes the remaining calls and lifts the faults, unless the set-up has failed.
    fn go_on(self) -> Self {
        let Self { trial, struck } = self;
        Self { struck: struck.and_then(|_| trial.perform()).and_then(|()| trial.lift()), trial }
    }
}

pub struct Scheduler {
    pub probes: ProbeSet,
    pub progress: Progress,
    slots: Slots,
    /// How long to wait for a periodic pass of the gateway.
    longest_period: Duration,
    /// The steps and the broken rules of each trial that has been examined.
    examined: Mutex<HashSet<(Vec<String>, Vec<String>)>>,
    /// Shared by whoever asks the gateway to change something, and held alone for a batch.
    gateway: RwLock<()>,
}

impl Scheduler {
    pub fn new(probes: ProbeSet, at_once: usize, longest_period: Duration) -> Self {
        Self {
            probes,
            progress: Progress::new(),
            slots: Slots::new(at_once),
            longest_period,
            examined: Mutex::default(),
            gateway: RwLock::new(()),
        }
    }

    /// Starts `cases`, and returns where each one's verdict will arrive. Those in batches have made their calls on return.
    pub fn launch<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        cases: &[Case],
        scrutiny: Scrutiny,
    ) -> Vec<Receiver<Verdict>> {
        self.progress.update(|counts| {
            counts.since.get_or_insert_with(Instant::now);
            counts.launched += cases.len();
        });
        let (senders, receivers): (Vec<_>, Vec<_>) = cases.iter().map(|_| mpsc::channel()).unzip();
        let (batches, mut free) = batch::divide(cases, scrutiny.apart);
        let reporter = |at: usize| {
            let sender = senders[at].clone();
            move |verdict| drop(sender.send(verdict))
        };
        for (manner, members) in batches {
            let performed = self.perform_batch(manner, members.iter().map(|at| cases[*at].clone()).collect());
            for (report, performed) in members.into_iter().map(reporter).zip(performed) {
                scope.spawn(move || self.finish(performed, scrutiny, report));
            }
        }
        // These take longest, and mostly wait.
        free.sort_by_key(|at| !cases[*at].races_resync());
        for at in free {
            let (case, report) = (cases[at].clone(), reporter(at));
            scope.spawn(move || self.finish(self.perform(case), scrutiny, report));
        }
        receivers
    }

    /// Runs `job` in one of the limited slots, while the gateway is left in peace.
    fn while_busy<T>(&self, job: impl FnOnce() -> T) -> T {
        self.slots.run(|| self.undisturbed(job))
    }

    fn undisturbed<T>(&self, job: impl FnOnce() -> T) -> T {
        let _shared = self.gateway.read();
        job()
    }

    /// Claims a sandbox, and makes the calls that come before any fault.
    fn set_up(&self, case: Case) -> Result<Performed> {
        self.progress.update(|counts| (counts.begun, counts.last_begun) = (counts.begun + 1, Some(Instant::now())));
        let trial = Trial::new(case, self.probes.probe()?);
        Ok(Performed { struck: trial.set_up().map(|()| false), trial })
    }

    fn perform(&self, case: Case) -> Result<Performed> {
        if !case.races_resync() {
            return self.while_busy(|| self.set_up(case).map(Performed::go_on));
        }
        // Just after one pass, the next is as far off as it can be. Queueing for a slot again would lose that.
        let mut performed = self.while_busy(|| self.set_up(case))?;
        if performed.struck.is_ok()
            && let Err(error) = performed.trial.probe.await_resync(self.longest_period)
        {
            performed.struck = Err(error.into());
        }
        Ok(self.undisturbed(|| performed.go_on()))
    }

    fn perform_batch(&self, manner: Manner, cases: Vec<Case>) -> Vec<Result<Performed>> {
        let mut batch = parallel(cases, |case| self.while_busy(|| self.set_up(case)));
        let _alone = self.gateway.write();
        let Manner::Together(kind) = manner else {
            let perform = |set_up: Result<Performed>| set_up.map(Performed::go_on);
            let await_quiet = |performed: &Performed| performed.trial.probe.await_quiet();
            return batch.into_iter().map(|set_up| perform(set_up).inspect(await_quiet)).collect();
        };
        let mut ready: Vec<_> = batch.iter_mut().flatten().filter(|performed| performed.struck.is_ok()).collect();
        let results =
            batch::perform_together(&self.probes, kind, ready.iter().map(|performed| &performed.trial).collect());
        ready.iter_mut().zip(results).for_each(|(performed, struck)| performed.struck = struck);
        batch
    }

    /// Judges a trial, reports that, and then removes its sandbox.
    fn finish(&self, performed: Result<Performed>, scrutiny: Scrutiny, report: impl FnOnce(Verdict)) {
        let Performed { trial, struck } = match performed {
            Ok(performed) => performed,
            Err(error) => return report(Err(error)),
        };
        // A mix is judged even if its failed calls kept the gateway from some of its points.
        let counts = struck.map(|struck| struck || trial.case.placements().count() > 1);
        report(counts.and_then(|counts| counts.then(|| self.judge(&trial, scrutiny)).transpose()));
        self.remove(&trial.probe);
    }

    fn judge(&self, trial: &Trial, scrutiny: Scrutiny) -> Result<Outcome> {
        let mut outcome = trial.judge(scrutiny.patience)?;
        let rules: Vec<_> = outcome.settled.broken.iter().map(|broken| broken.rule.clone()).collect();
        let is_first = |_: &_| !rules.is_empty() && lock(&self.examined).insert((trial.case.describe(), rules));
        let Some(patience) = scrutiny.mend_within.filter(is_first) else { return Ok(outcome) };
        let names = [outcome.sandbox.clone()].into_iter().chain(trial.probe.id()).collect();
        outcome.log = self.probes.ask(&Order::GatewayLog(names)).unwrap_or_else(|error| vec![error.to_string()]);
        if !outcome.settled.is_sound {
            // Whether it succeeds does not matter; the state that it leaves does.
            let timeout = (patience * 3).max(Duration::from_secs(10));
            drop(self.undisturbed(|| trial.probe.call(trial.case.operation(), timeout))?);
            outcome.mended = Some(trial.probe.settle(patience)?.is_sound);
        }
        Ok(outcome)
    }

    /// A failure is left to the run's final audit, which reports the leak.
    pub fn remove(&self, probe: &Probe) {
        let is_stuck = || probe.look().is_ok_and(|state| state.phase == Some(Phase::Deleting) && !state.resource);
        let await_expiry = || {
            let is_disposable = probe.sandbox.shared.settings().records_are_disposable;
            let deadline = Deadline::after(if is_disposable { Duration::ZERO } else { RECORD_EXPIRY });
            while !deadline.passed() && is_stuck() && probe.sleep(EXPIRY_CHECK_INTERVAL).is_ok() {}
        };
        if probe.history().events().iter().any(|event| matches!(event.what, What::Called { verb: Verb::Delete, .. })) {
            await_expiry();
        }
        let removed = self.undisturbed(|| probe.remove()).or_else(|_| {
            await_expiry();
            self.undisturbed(|| probe.remove())
        });
        removed.unwrap_or_else(ui::warn);
    }
}
