//! The hunt for races: mixes with no fault, in which only the timing varies.

use std::sync::Mutex;
use std::thread::Scope;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fastrand::Rng;
use sandbox_e2e_host::ui;
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::{lock, parallel};

use crate::case::Case;
use crate::finding::Evidence;
use crate::judge::{Judging, Purpose};
use crate::scheduler::receive;
use crate::trial::Outcome;
use crate::{Explorer, mix};

/// A sandbox is replaced after so many rounds, so that creates keep overlapping.
const ROUNDS_PER_MIX: usize = 3;

const ATTEMPTS_UNSEEN: &str = "rejected attempts to suspend were not checked: no audit log showed the sandboxes' \
                               requests (SANDBOX_E2E_AUDIT_LOG, or --faults)";

/// It ends at whichever limit comes first. A round is one stop and start of one sandbox.
#[derive(Clone, Copy)]
pub struct Hunt {
    pub sandboxes: usize,
    pub rounds: Option<usize>,
    pub duration: Option<Duration>,
}

impl Explorer {
    /// Runs mixes until the hunt is over, or one of them goes wrong.
    pub(crate) fn hunt<'s>(&'s self, scope: &'s Scope<'s, '_>, hunt: Hunt) -> Result<()> {
        let (seed, sandboxes) = (self.options.seed, ui::count(hunt.sandboxes, "sandbox"));
        self.scheduler.progress.say(format_args!("hunt for races with seed {seed} and {sandboxes}"));
        let (deadline, mut rng) = (hunt.duration.map(Deadline::after), Rng::with_seed(seed));
        self.update(|findings| findings.rounds = Some(0));
        self.scheduler.progress.update(|counts| {
            (counts.upcoming, counts.mixing) = (hunt.rounds.unwrap_or_default().div_ceil(ROUNDS_PER_MIX), deadline)
        });
        let rounds = hunt.rounds.unwrap_or(usize::MAX);
        let mixes = (0..rounds)
            .step_by(ROUNDS_PER_MIX)
            .map(|done| mix::restarts(&mut rng, ROUNDS_PER_MIX.min(rounds - done)))
            .take_while(|_| !deadline.is_some_and(Deadline::passed) && !self.is_cancelled());
        let mixes = Mutex::new(mixes);
        parallel(0..hunt.sandboxes, |_| {
            std::iter::from_fn(|| lock(&mixes).next()).for_each(|case| self.try_mix(scope, case))
        });
        if !self.is_cancelled() && !self.scheduler.probes.timeline().has_attempts() {
            self.update(|findings| findings.notes.push(ATTEMPTS_UNSEEN.into()));
        }
        Ok(())
    }

    fn try_mix<'s>(&'s self, scope: &'s Scope<'s, '_>, case: Case) {
        self.scheduler.progress.update(|counts| counts.upcoming = counts.upcoming.saturating_sub(1));
        let judging = Judging { patience: self.options.settle, mend_within: None, purpose: Purpose::Hunt };
        let verdict = receive(&self.scheduler.launch(scope, std::slice::from_ref(&case), judging)[0]);
        match verdict.transpose().map(|outcome| self.report(&case, &outcome?)) {
            None | Some(Ok(true)) => return,
            Some(Ok(false)) => {}
            Some(Err(error)) => self.note_error(&case, &error),
        }
        self.scheduler.probes.cancel();
    }

    /// Counts a mix, and says whether it was sound. What it breaks is a finding with no reruns, as a
    /// race seldom shows three times in a row.
    fn report(&self, case: &Case, outcome: &Outcome) -> Result<bool> {
        let case = &Case { steps: case.steps[..outcome.calls().len()].to_vec(), test: None };
        for broken in &outcome.settled.broken {
            self.record(&Evidence { case, outcome, broken, needs_fault: false }, 1, 1);
        }
        let rounds = case.steps.iter().filter(|step| step.call == Verb::Start).count();
        self.update(|findings| {
            (findings.cases, findings.mixes) = (findings.cases + 1, findings.mixes + 1);
            *findings.rounds.get_or_insert(0) += rounds;
        });
        match &outcome.failure {
            // The rules allow for that, but a hunt whose calls fail would look clean.
            Some(failure) if outcome.settled.broken.is_empty() => Err(anyhow!("{failure}")),
            _ => Ok(outcome.settled.broken.is_empty()),
        }
    }
}
