//! The end of a scope, and of the run: removing what is left, and saying who left it.

use std::fs;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ProxiedRun, ScopeKind, TestScope, pids};
use crate::cleanup::cleaner::execute;
use crate::cleanup::sandbox_log;
use crate::model::claim::{Claim, State};
use crate::model::error::Complaint;
use crate::model::look::Look;
use crate::model::names::RunId;
use crate::model::timeline::{Event, Outcome, What};
use crate::policy::plan::{Asker, Entry, Step};
use crate::policy::verdicts::{Execution, Verdicts};
use crate::store::ledger::{LedgerContents, Line};
use crate::store::run_folder::recorder::Recorder;
use crate::util::deadline::Deadline;
use crate::util::threads::{lock, parallel};
use crate::util::warn;
use crate::{Phase, Record};

const NO_VERDICT: &str = "The command has failed, and nothing says whether this test has. Pass --junit FILE to take the verdicts from the test runner.";

/// What the tests behind the proxy have left. What could not be removed is in the ledger.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// Each was left by a test that did not fail, and has been removed since.
    pub leftovers: Vec<String>,
    /// Each may have been created by a call whose answer was lost.
    pub doubts: Vec<String>,
}

impl ProxiedRun {
    /// Saves the evidence of what `scope` has left, and removes that. Whatever fails stays open in the ledger.
    pub fn clean_up(&self, scope: &TestScope) {
        scope.doom();
        let deadline = Deadline::after(self.backends.settings.delete_timeout);
        deadline
            .ticks()
            .find_map(|()| scope.is_closed.try_write().ok())
            .into_iter()
            .for_each(|mut closed| *closed = true);
        let Some(recording) = scope.recording() else { return };
        let (cleaner, things) = (self.cleaner(recording.cli.clone()), lock(&scope.things).clone());
        let mut claims = Vec::from_iter(things.iter().map(|thing| lock(thing)).filter(|claim| claim.is_open()));

        let native = if claims.is_empty() { Vec::new() } else { self.native_ledgers().unwrap_or_default() };
        let has_failed = matches!(scope.end.get(), Some((_, Some(Outcome::Failed | Outcome::Killed), _)));
        let asker = Asker::Test { keep_until: self.backends.settings.keep_until(has_failed) };
        let mut entries = parallel(Vec::from_iter(claims.iter().map(|claim| Claim::clone(claim))), |mut claim| {
            let is_there = !has_a_guard(&claim, &native) && self.is_there(&claim);
            if claim.id.is_none() || has_a_guard(&claim, &native) {
                lock(&scope.doubts).extend(is_there.then(|| claim.doubt()));
                cleaner.carry_out(&mut claim, &Step::Forget).unwrap_or_else(warn);
            } else if is_there {
                lock(&scope.left).push(claim.to_string());
                recording.observer.place(&mut claim);
                if claim.kind.is_sandbox() && scope.folder.is_some() {
                    sandbox_log::preserve_with_log(&cleaner, &claim);
                }
            }
            let asker = if is_there { asker.clone() } else { Asker::Test { keep_until: None } };
            Entry::new(claim, &self.run, asker)
        });
        execute(&mut entries, |entry, step| cleaner.carry_out(&mut entry.claim, step));
        for (claim, entry) in claims.iter_mut().zip(entries) {
            if !matches!(entry.claim.state, State::Gone { .. }) {
                lock(&scope.left).retain(|left| *left != entry.claim.to_string());
            }
            **claim = entry.claim;
        }
        scope.stop_recording();
    }

    /// Whether the test has left it. Without an id, whether anything may be what its create has made.
    fn is_there(&self, claim: &Claim) -> bool {
        match (self.id_under_name(claim), &claim.id) {
            (Look::There(id), Some(own)) => id == *own,
            (Look::Gone, _) => false,
            // With an id, the removal looks again, and reports what it cannot confirm.
            (_, own) => own.is_none(),
        }
    }

    /// The id of whatever has the name of `claim` now. If the gateway was to choose the name, it is the id of any
    /// sandbox of the workspace that this run does not know.
    pub(super) fn id_under_name(&self, claim: &Claim) -> Look<String> {
        let Some(item) = claim.item() else { return Look::Gone };
        let deadline = Deadline::after(self.backends.settings.step_timeout());
        let cli = self.quiet_cli().around(&item).by(deadline);
        let id_unless_going = |record: Record| (record.phase != Phase::Deleting).then_some(record.id);
        let is_unknown = |record: &Record| RunId::of(&record.name).is_none() && self.named(&record.into()).is_none();
        let id = match (claim.kind.is_sandbox(), item.name.is_empty()) {
            (true, false) => cli.get(&item.name).map(|record| record.and_then(id_unless_going)),
            (true, true) => cli.list(&[]).map(|all| all.into_iter().filter(is_unknown).find_map(id_unless_going)),
            (false, false) => cli.get_item(&item).map(|found| found.map(|found| found.id)),
            (false, true) => Ok(None),
        };
        id.or_else(|error| if error.is(Complaint::NoWorkspace) { Ok(None) } else { Err(error) }).into()
    }

    /// Gives each test its verdict, and closes the ledger. Every scope must have been cleaned up.
    ///
    /// If `leftovers_fail`, what a test has left makes it fail.
    pub fn finish(&self, verdicts: &Verdicts, leftovers_fail: bool) -> Findings {
        let (scopes, mut findings) = (lock(&self.scopes).clone(), Findings::default());
        let native = pids(&self.native_ledgers().unwrap_or_default(), &self.run);
        let executions = Vec::from_iter(scopes.iter().map(execution));
        for (scope, (outcome, message)) in scopes.iter().zip(verdicts.of(&executions)) {
            let has_failed = matches!(outcome, Outcome::Failed | Outcome::Killed);
            let leftovers =
                Vec::from_iter(lock(&scope.left).iter().filter(|_| !has_failed).map(|left| leftover(left, scope)));
            let doubts = lock(&scope.doubts).clone();
            let leaks = Vec::from_iter(leftovers.iter().filter(|_| leftovers_fail).chain(&doubts).cloned());
            // A process may make calls before it first uses the harness. Its test must not count twice.
            let is_wanted = match scope.description.kind {
                ScopeKind::Setup => {
                    outcome != Outcome::Passed
                        || !leaks.is_empty()
                        || lock(&scope.things).iter().any(|thing| !lock(thing).is_gone())
                }
                _ => !native.contains(&scope.description.process),
            };
            match (&scope.folder, scope.end.get()) {
                (Some(folder), Some((at, ..))) if is_wanted => {
                    let recorder = Recorder::resume(folder);
                    let message = message.or((outcome == Outcome::Unfinished).then(|| NO_VERDICT.into()));
                    recorder.add(Event::new(*at, None, What::Ended { outcome, message }));
                    leaks.into_iter().for_each(|why| recorder.note(None, What::Leaked { why }));
                }
                (Some(folder), _) => drop(fs::remove_dir_all(folder).map(|()| folder.parent().map(fs::remove_dir))),
                (None, _) => {}
            }
            self.ledger.append(&Line::Ended { attempt: scope.id.clone() }).unwrap_or_else(warn);
            findings.leftovers.extend(leftovers);
            findings.doubts.extend(doubts);
        }
        self.ledger.contents().unwrap_or_default().inspect(|contents| _ = self.backends.ledgers.close(contents));
        self.ledger.unlock();
        findings
    }
}

/// Whether a test has since put the thing under a guard, which now decides about it.
fn has_a_guard(claim: &Claim, native: &[LedgerContents]) -> bool {
    let is_the_same = |other: &Claim| other.item() == claim.item() && (other.id.is_none() || other.id == claim.id);
    native.iter().flat_map(|ledger| &ledger.claims).any(|other| !other.is_gone() && is_the_same(other))
}

fn execution(scope: &Arc<TestScope>) -> Execution<'_> {
    let (description, end) = (&scope.description, scope.end.get());
    Execution {
        name: &description.name,
        program: &description.program,
        is_a_test: matches!(description.kind, ScopeKind::Test | ScopeKind::Binary),
        is_retry: description.is_retry,
        told: end.and_then(|(_, outcome, message)| Some(((*outcome)?, message.clone()))),
    }
}

fn leftover(thing: &str, TestScope { description, .. }: &TestScope) -> String {
    let test = if description.kind == ScopeKind::Test { "test " } else { "" };
    format!("{thing} was left by {test}{}, and has been removed", description.name)
}
