//! Running many trials at once without their disturbing each other.
//!
//! A trial is busy while it makes its calls, and then only watches. The number of busy ones is
//! limited. Those that would disturb the others run in batches that have the gateway to themselves.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, RwLock};
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use sandbox_e2e_host::ui;
use sandbox_harness_core::Phase;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::attempt::lane_session::PASS_TIME;
use sandbox_harness_core::model::faults::Fault;
use sandbox_harness_core::model::timeline::{Verb, What};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::{lock, parallel};

use crate::batch;
use crate::case::{Case, Disruption, Timing};
use crate::judge::{Judge, Judging, Purpose};
use crate::known::KnownFindings;
use crate::passes::Period;
use crate::plan::TRACED;
use crate::pool::{Idle, Pool};
use crate::probe_set::ProbeSet;
use crate::progress::Progress;
use crate::slots::Slots;
use crate::timeouts::Timeouts;
use crate::trial::{Trial, Verdict};
use crate::user_tests::UserTests;

/// How long a gateway that outlives the run gets to drop the record of a resource that is gone. Nothing
/// else can remove one, and a gateway may do that only in a periodic pass, once the record is some minutes old.
const RECORD_EXPIRY: Duration = Duration::from_secs(8 * 60);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// One that is running and one that is stopped are needed at once, and a third is traced meanwhile.
const LEAST_ROOM: usize = 3;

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
    pub period: Period,
    pub tests: UserTests,
    pub judge: Judge,
    timeouts: Mutex<Timeouts>,
    slots: Slots,
    pool: Pool,
    /// For how many sandboxes the run has room, if that is limited.
    room: Option<usize>,
    /// Held while a batch gets its room. Two that each had a part would wait for each other.
    gathering: Mutex<()>,
    /// Shared by whoever asks the gateway to change something, and held alone for a batch.
    gateway: RwLock<()>,
}

impl Scheduler {
    pub fn new(
        probes: ProbeSet,
        at_once: usize,
        period: Period,
        timeouts: Timeouts,
        known: KnownFindings,
    ) -> Result<Self> {
        let ((tests, gateway, gathering), room) = (Default::default(), probes.room()?);
        if let Some(room @ ..LEAST_ROOM) = room {
            bail!("the explorer needs room for {LEAST_ROOM} sandboxes, and the quotas or --max-sandboxes leave {room}");
        }
        let (progress, slots, pool) = (Progress::new(), Slots::new(at_once), Pool::new(room));
        let (judge, timeouts) = (Judge::new(known), Mutex::new(timeouts));
        Ok(Self { probes, progress, period, tests, judge, timeouts, slots, pool, room, gathering, gateway })
    }

    pub fn timeouts(&self) -> Timeouts {
        *lock(&self.timeouts)
    }

    pub fn set_timeouts(&self, timeouts: Timeouts) {
        *lock(&self.timeouts) = timeouts;
    }

    /// Starts `cases`, and returns where each one's verdict will arrive. Those in batches have made their calls on return.
    pub fn launch<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: &[Case], judging: Judging) -> Vec<Receiver<Verdict>> {
        self.progress.update(|counts| {
            counts.since.get_or_insert_with(Instant::now);
            counts.launched += cases.len();
        });
        let (senders, receivers): (Vec<_>, Vec<_>) = cases.iter().map(|_| mpsc::channel()).unzip();
        let pick = |at: usize| (cases[at].clone(), senders[at].clone());
        let finish_each = move |batch: Vec<Result<Performed>>, senders: Vec<Sender<Verdict>>| {
            for (performed, sender) in batch.into_iter().zip(senders) {
                scope.spawn(move || self.finish(performed, judging, &sender));
            }
        };
        for (kind, members) in batch::divide(cases, judging.purpose == Purpose::Rerun, self.room) {
            let (cases, senders) = members.into_iter().map(pick).unzip();
            finish_each(self.perform_batch(kind, cases, judging), senders);
        }
        let calm = (0..cases.len()).filter(|at| cases[*at].disruption().is_none()).map(pick);
        let (in_pass, free): (Vec<_>, Vec<_>) = calm.partition(|(case, _)| case.timing() == Some(Timing::InPass));
        for batch in in_pass.chunks(self.room.unwrap_or(usize::MAX)) {
            let (cases, senders) = batch.iter().cloned().unzip();
            scope.spawn(move || finish_each(self.perform_in_pass(cases, judging), senders));
        }
        for (case, sender) in free {
            scope.spawn(move || match case.test {
                Some(_) => self.rerun_test(&case, judging, &sender),
                None => self.finish(self.perform(case, judging), judging, &sender),
            });
        }
        receivers
    }

    fn undisturbed<T>(&self, job: impl FnOnce() -> T) -> T {
        let _shared = self.gateway.read();
        job()
    }

    fn count_trial(&self) {
        self.progress.update(|counts| (counts.begun, counts.last_begun) = (counts.begun + 1, Some(Instant::now())));
    }

    /// Where room is limited, a case waits for that before it takes anything that those who have room may need.
    fn probe_in_advance(&self) -> Result<Option<Probe>> {
        Ok(self.room.map(|_| self.probes.probe()).transpose()?)
    }

    /// Gets a sandbox unless it has a `fresh` one, and makes the calls that come before any fault.
    fn set_up(&self, case: Case, fresh: Option<Probe>, judging: Judging) -> Result<Performed> {
        let _shared = self.gateway.read();
        self.count_trial();
        let may_take_over = judging.purpose == Purpose::FirstLook && matches!(case.set_up_steps(), 1 | 2);
        let idle = may_take_over.then(|| self.take_idle(case.begins_stopped(), judging.patience)).flatten();
        let (is_stopped, probe) = idle.map(|idle| (idle.is_stopped, idle.probe)).unzip();
        let probe = probe.or(fresh).map_or_else(|| self.probes.probe(), Ok)?;
        let timeouts = if judging.purpose == Purpose::FirstLook { self.timeouts() } else { self.timeouts().doubled() };
        let trial = Trial::new(case, probe, self.period, timeouts);
        let set_up = if may_take_over { trial.take_over(is_stopped) } else { trial.set_up() };
        Ok(Performed { struck: set_up.map(|()| false), trial })
    }

    /// One that is not sound again after a kill is left to the end of the run.
    fn take_idle(&self, stopped: bool, patience: Duration) -> Option<Idle> {
        match self.pool.take(stopped)? {
            Idle { probe, is_shaken: true, .. } => Idle::new(probe.clone(), &probe.settle(patience).ok()?),
            idle => Some(idle),
        }
    }

    fn set_up_all(&self, cases: Vec<Case>, judging: Judging) -> Vec<Result<Performed>> {
        let gathering = lock(&self.gathering);
        let cases = Vec::from_iter(cases.into_iter().map(|case| (case, self.probe_in_advance())));
        drop(gathering);
        parallel(cases, |(case, fresh)| {
            let _slot = self.slots.one(true);
            self.set_up(case, fresh?, judging)
        })
    }

    /// Lends `job` a running and a stopped sandbox, and then leaves them to later cases.
    pub fn with_resting<T>(&self, job: impl FnOnce([&Probe; 2]) -> Result<T>) -> Result<T> {
        let set_up = |calls| {
            let trial = Trial::new(Case::of(&TRACED[..calls]), self.probes.probe()?, self.period, self.timeouts());
            trial.take_over(None).map(|()| trial)
        };
        let trials = parallel([2, 3], set_up).into_iter().collect::<Result<Vec<_>>>()?;
        let result = job([&trials[0].probe, &trials[1].probe]);
        for Trial { case, probe, .. } in trials {
            if !self.pool.put(Idle { probe: probe.clone(), is_stopped: case.begins_stopped(), is_shaken: false }) {
                self.remove(&probe);
            }
        }
        result
    }

    /// Removes the sandboxes that no case has taken over.
    pub fn close_pool(&self) {
        parallel(self.pool.close(), |probe| self.remove(&probe));
    }

    fn perform(&self, case: Case, judging: Judging) -> Result<Performed> {
        let (is_rerun, mostly_waits) = (judging.purpose == Purpose::Rerun, case.mostly_waits());
        let is_alone = case.evicts_at_write() || is_rerun && case.races_controller();
        let fresh = self.probe_in_advance()?;
        // Those that mostly wait take longest, and so do those whose reruns take turns.
        let slot = self.slots.one(is_rerun || mostly_waits || is_alone);
        let mut performed = self.set_up(case, fresh, judging)?;
        let slot = Some(slot).filter(|_| !mostly_waits && !is_alone);
        let _slot = slot.or_else(|| is_alone.then(|| self.slots.all()));
        let await_window = |struck| self.period.await_window(&self.probes, &performed.trial.case).map(|()| struck);
        performed.struck = performed.struck.and_then(await_window);
        let performed = self.undisturbed(|| performed.go_on());
        if is_alone {
            performed.trial.probe.await_quiet();
        }
        Ok(performed)
    }

    fn perform_batch(&self, kind: Disruption, cases: Vec<Case>, judging: Judging) -> Vec<Result<Performed>> {
        let mut batch = self.set_up_all(cases, judging);
        let _alone = self.gateway.write();
        let mut ready: Vec<_> = batch.iter_mut().flatten().filter(|performed| performed.struck.is_ok()).collect();
        let results =
            batch::perform_together(&self.probes, kind, ready.iter().map(|performed| &performed.trial).collect());
        ready.iter_mut().zip(results).for_each(|(performed, struck)| performed.struck = struck);
        if kind != Disruption::Cut {
            self.pool.note_kill();
        }
        batch
    }

    /// They share one pass, which goes on only when the last has made its call. None is judged before that.
    fn perform_in_pass(&self, cases: Vec<Case>, judging: Judging) -> Vec<Result<Performed>> {
        let batch = self.set_up_all(cases, judging);
        let batch = self.undisturbed(|| parallel(batch, |set_up| set_up.map(Performed::go_on)));
        std::thread::sleep(PASS_TIME);
        batch
    }

    fn rerun_test(&self, case: &Case, judging: Judging, verdict: &Sender<Verdict>) {
        let _turn = self.tests.await_turn(case);
        let slot = self.slots.one(judging.purpose == Purpose::Rerun);
        self.count_trial();
        self.tests.rerun(&self.probes, self.period, case, judging.patience, slot, verdict);
    }

    /// Judges a trial, reports that, and then removes its sandbox or leaves it to another case.
    fn finish(&self, performed: Result<Performed>, judging: Judging, sender: &Sender<Verdict>) {
        let Performed { trial, struck } = match performed {
            Ok(performed) => performed,
            Err(error) => return drop(sender.send(Err(error))),
        };
        // A mix is judged even if its failed calls kept the gateway from some of its points.
        let counts = struck.map(|struck| struck || trial.case.placements().count() > 1);
        let verdict = counts.and_then(|counts| {
            counts.then(|| self.judge.judge(&trial, judging, &self.probes, &self.gateway)).transpose()
        });
        let settled = verdict.as_ref().map(|outcome| outcome.as_ref().map(|outcome| outcome.settled.clone())).ok();
        drop(sender.send(verdict));
        settled.iter().flatten().for_each(|left| self.judge.mend_early(&trial, left, judging, &self.gateway));
        // The invariants tell Pods apart by counting starts, and an eviction makes one more.
        let settled = settled.filter(|_| judging.purpose == Purpose::FirstLook && !trial.case.has_fault(Fault::Evict));
        let settled = settled.and_then(|settled| settled.or_else(|| trial.probe.settle(judging.patience).ok()));
        let idle = settled.and_then(|settled| Idle::new(trial.probe.clone(), &settled));
        if !idle.is_some_and(|idle| self.pool.put(idle)) {
            self.remove(&trial.probe);
        }
    }

    /// A failure is left to the run's final audit, which reports the leak.
    pub fn remove(&self, probe: &Probe) {
        let is_stuck = || probe.look().is_ok_and(|state| state.phase == Some(Phase::Deleting) && !state.resource);
        let await_expiry = || {
            let is_disposable = self.probes.settings().records_are_disposable;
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
