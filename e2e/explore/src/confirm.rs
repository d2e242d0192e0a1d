//! Telling a defect from a slow or unlucky run: three more tries with the full wait, and one with no fault.
//!
//! The waits run in the background while the search goes on, so that they all overlap.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Scope;

use sandbox_e2e_report::findings::Finding;
use sandbox_harness_core::model::faults::rules::SandboxState;
use sandbox_harness_core::util::threads::lock;

use crate::case::Case;
use crate::finding::Evidence;
use crate::judge::{Judging, Purpose};
use crate::scheduler::receive;
use crate::trial::{Outcome, Verdict};
use crate::{Explorer, Task};

const TRIES: usize = 3;

/// A case that looked wrong, and how.
pub type Suspect = (Case, Outcome);

/// The outcome of some calls with no fault, once they have been run.
type Control = OnceLock<Option<Outcome>>;

#[derive(Default)]
pub struct Confirmations {
    /// The id and the state of every suspect so far.
    seen: Mutex<Vec<(String, SandboxState)>>,
    /// The outcome of each sequence of calls with no fault.
    controls: Mutex<HashMap<Vec<String>, Arc<Control>>>,
    /// Each suspect, with a channel that is closed once it has been judged.
    pending: Mutex<Vec<(Case, Receiver<()>)>>,
}

impl Confirmations {
    /// Notes a suspect, and says whether it is the first with this id and this state.
    fn note(&self, id: String, state: SandboxState) -> bool {
        let (mut seen, suspect) = (lock(&self.seen), (id, state));
        let is_new = !seen.contains(&suspect);
        seen.extend(is_new.then_some(suspect));
        is_new
    }

    pub fn suspected_ids(&self) -> Vec<String> {
        lock(&self.seen).iter().map(|(id, _)| id.clone()).collect()
    }

    pub fn await_all(&self) {
        self.await_those(|_| true);
    }

    pub fn await_those(&self, wanted: impl Fn(&Case) -> bool) {
        let awaited: Vec<_> = lock(&self.pending).extract_if(.., |(case, _)| wanted(case)).collect();
        awaited.into_iter().for_each(|(_, judged)| _ = judged.recv());
    }
}

impl Explorer {
    /// Confirms those of `suspects` that are not known, and do not repeat an earlier one. Until then they are
    /// listed as unconfirmed.
    pub(crate) fn confirm_new<'s>(&'s self, scope: &'s Scope<'s, '_>, suspects: Vec<Suspect>) {
        let mut candidates = Vec::new();
        for (case, outcome) in suspects {
            let state = &outcome.settled.state;
            let mut new = outcome.settled.broken.clone();
            new.retain(|broken| self.confirmations.note(case.id(&broken.rule), state.essence(&broken.rule)));
            new.retain(|broken| {
                let known = self.scheduler.judge.known.explaining(&case, &broken.rule, state);
                let needs_fault = known.as_ref().is_none_or(|id| *id == case.id(&broken.rule));
                let tries = usize::from(known.is_some());
                self.record(&Evidence { case: &case, outcome: &outcome, broken, needs_fault }, tries, tries);
                known.is_none()
            });
            candidates.extend((!new.is_empty()).then_some(case));
        }
        self.confirm(scope, candidates);
    }

    pub(crate) fn confirm<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: Vec<Case>) {
        let tries: Vec<_> = cases.iter().flat_map(|case| vec![case.clone(); TRIES]).collect();
        self.scheduler.progress.update(|counts| counts.suspects += cases.len());
        let mut verdicts = self.scheduler.launch(scope, &tries, self.full_judging()).into_iter();
        for case in cases {
            let (verdicts, (judged, pending)) = (verdicts.by_ref().take(TRIES).collect(), mpsc::channel());
            lock(&self.confirmations.pending).push((case.clone(), pending));
            scope.spawn(move || {
                self.judge_suspect(scope, &case, verdicts);
                self.scheduler.progress.update(|counts| counts.suspects -= 1);
                drop(judged);
            });
        }
    }

    fn full_judging(&self) -> Judging {
        Judging { patience: self.options.settle, mend_within: Some(self.first_look()), purpose: Purpose::Rerun }
    }

    fn judge_suspect<'s>(&'s self, scope: &'s Scope<'s, '_>, case: &Case, verdicts: Vec<Receiver<Verdict>>) {
        let control = case.placements().next().and_then(|_| self.control(scope, case.control()));
        let mut outcomes: Vec<_> = verdicts.iter().filter_map(|verdict| receive(verdict).ok().flatten()).collect();
        // A try in which the fault never struck says nothing, and is made up for once.
        let missing = vec![case.clone(); TRIES - outcomes.len()];
        for verdict in self.scheduler.launch(scope, &missing, self.full_judging()) {
            match receive(&verdict) {
                Ok(outcome) => outcomes.extend(outcome),
                Err(error) => self.note_error(case, &error),
            }
        }
        if self.is_cancelled() {
            return;
        }
        if outcomes.is_empty() {
            return self.note_unreached(case, control.as_ref());
        }
        // What the first look saw is withdrawn. Whatever has lasted takes its place.
        let steps = case.describe();
        let is_of_case =
            |found: &mut Finding| found.steps == steps || case.test.is_some() && found.steps.starts_with(&steps);
        self.update(|findings| {
            for withdrawn in findings.unconfirmed.extract_if(.., is_of_case) {
                let _ = std::fs::remove_file(withdrawn.replay);
            }
        });
        // The tries that were examined are the evidence.
        outcomes.sort_by_key(|outcome| (outcome.log.is_empty(), outcome.mended.is_none()));
        for outcome in &outcomes {
            for broken in &outcome.settled.broken {
                self.confirmations.note(case.id(&broken.rule), outcome.settled.state.essence(&broken.rule));
                let reproduced = outcomes.iter().filter(|other| other.breaks_like(outcome, &broken.rule)).count();
                let needs_fault = !control.as_ref().is_some_and(|control| control.breaks(&broken.rule));
                // A wrong state that has lasted for the full wait is a defect, even if it showed only once.
                self.record(&Evidence { case, outcome, broken, needs_fault }, reproduced, outcomes.len());
            }
        }
    }

    /// A replay passes on a gateway that has been mended so that it no longer makes the request.
    fn note_unreached(&self, case: &Case, control: Option<&Outcome>) {
        let is_sound = control.is_some_and(|control| control.settled.broken.is_empty());
        if is_sound && matches!(self.options.task, Task::Replay(_)) {
            self.update(|findings| findings.not_reached.push(case.describe().join("; ")));
        } else {
            self.note_error(case, &anyhow::anyhow!("the gateway never came to the fault's point"));
        }
    }

    /// Suspects with the same calls share one run of them.
    fn control<'s>(&'s self, scope: &'s Scope<'s, '_>, case: Case) -> Option<Outcome> {
        let shared = Arc::clone(lock(&self.confirmations.controls).entry(case.describe()).or_default());
        let run = || {
            let judging = Judging { mend_within: None, ..self.full_judging() };
            let verdict = receive(&self.scheduler.launch(scope, std::slice::from_ref(&case), judging)[0]);
            verdict.inspect_err(|error| self.note_error(&case, error)).ok().flatten()
        };
        shared.get_or_init(run).clone()
    }
}
