//! Telling a defect from a slow or unlucky run: three more tries with the full wait, and one with no fault.
//!
//! The waits run in the background while the search goes on, so that they all overlap.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Scope;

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
    seen: Mutex<HashSet<(String, String)>>,
    /// The outcome of each sequence of calls with no fault.
    controls: Mutex<HashMap<Vec<String>, Arc<Control>>>,
    /// Each suspect, with a channel that is closed once it has been judged.
    pending: Mutex<Vec<(Case, Receiver<()>)>>,
}

impl Confirmations {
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
            let key = |rule: &str| (case.id(rule), outcome.settled.state.to_string());
            let mut new = outcome.settled.broken.clone();
            new.retain(|broken| lock(&self.confirmations.seen).insert(key(&broken.rule)));
            new.retain(|broken| {
                let known = self.scheduler.judge.known_as(&case, &broken.rule);
                let needs_fault = known.is_none_or(|id| *id == case.id(&broken.rule));
                let tries = usize::from(known.is_some());
                self.record(&Evidence { case: &case, outcome: &outcome, broken, needs_fault }, tries, tries, tries > 0);
                known.is_none()
            });
            candidates.extend((!new.is_empty()).then_some((case, new)));
        }
        // A second case with the same id is worth its reruns only if the first has not held up.
        self.confirmations
            .await_those(|earlier| candidates.iter().any(|(case, _)| case.id_prefix() == earlier.id_prefix()));
        let is_found = |id: String| lock(&self.findings).findings.iter().any(|finding| finding.id == id);
        candidates.retain(|(case, new)| !new.iter().all(|broken| is_found(case.id(&broken.rule))));
        self.confirm(scope, candidates.into_iter().map(|(case, _)| case).collect());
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
            return self.note_error(case, &anyhow::anyhow!("the gateway never came to the fault's point"));
        }
        // What the first look saw is withdrawn. Whatever has lasted takes its place.
        let steps = case.describe();
        self.update(|findings| {
            for withdrawn in findings.unconfirmed.extract_if(.., |found| found.steps == steps) {
                let _ = std::fs::remove_file(withdrawn.replay);
            }
        });
        // The tries that were examined are the evidence.
        outcomes.sort_by_key(|outcome| (outcome.log.is_empty(), outcome.mended.is_none()));
        let mut rules = HashSet::new();
        for outcome in &outcomes {
            for broken in outcome.settled.broken.iter().filter(|broken| rules.insert(&broken.rule)) {
                lock(&self.confirmations.seen).insert((case.id(&broken.rule), outcome.settled.state.to_string()));
                let reproduced = outcomes.iter().filter(|outcome| outcome.breaks(&broken.rule)).count();
                let needs_fault = !control.as_ref().is_some_and(|control| control.breaks(&broken.rule));
                // A replay asks whether a defect is still there, and once is enough to say that. So it is where no
                // fault is needed, and the replica that a sandbox connects to decides.
                let is_chance = case.replicas() > 0 && !case.has_faults();
                let is_finding = reproduced == TRIES || is_chance || matches!(self.options.task, Task::Replay(_));
                self.record(&Evidence { case, outcome, broken, needs_fault }, reproduced, outcomes.len(), is_finding);
            }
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
