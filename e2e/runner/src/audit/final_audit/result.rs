//! What the final audit found, and how each leak is put down to a test and its evidence saved.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_harness::Error;
use sandbox_harness_core::cleanup::snapshot;
use sandbox_harness_core::model::claim::{Claim, State, until};
use sandbox_harness_core::model::look::Unchecked;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::model::timeline::What;
use sandbox_harness_core::store::run_folder::read_timeline;
use sandbox_harness_core::store::run_folder::recorder::Recorder;
use sandbox_harness_core::store::run_folder::recording_cli::RecordingCli;
use sandbox_harness_core::util::redact::remember_name;

use super::FinalAudit;

/// What the final audit found.
#[derive(Default)]
pub struct AuditResult {
    /// Every claim of the run, in its last state.
    pub claims: Vec<Claim>,
    /// A message for each leak.
    pub leaks: Vec<String>,
    /// How many things leaked that `claims` does not show as open: strays, dependents and other things.
    pub other_leaks: usize,
    /// What stays on purpose, each with its test.
    pub kept: Vec<String>,
    /// The sandboxes that were there before the run, and are no live run's.
    pub there_before: Vec<String>,
    /// What this user may not read. A Role can leave these out on purpose, so they only warn.
    pub not_permitted: Unchecked,
    /// A warning for each volume that the cluster keeps although its sandbox has gone.
    pub retained: Vec<String>,
    /// Why the audit is incomplete.
    pub errors: Vec<Error>,
}

impl FinalAudit<'_> {
    pub(super) fn report_claims(&mut self, claims: Vec<Claim>) {
        for Claim { name, test, attempt, id, state, expires, .. } in claims {
            remember_name(&name);
            let why = match state {
                State::Stuck { why } => why,
                State::Open => format!("sandbox {name} was not removed (test {test})"),
                State::Gone { rescued: true, .. } if self.inventory.settings().strict => {
                    format!(
                        "the gateway lost the resource of sandbox {name} (test {test}), and SANDBOX_E2E_STRICT is set"
                    )
                }
                State::Kept if id.is_some() => {
                    self.result.kept.push(format!("{name} (test {test}){}", until(expires)));
                    continue;
                }
                State::Gone { .. } | State::Kept => continue,
            };
            self.report_leak(&attempt, Some(&name), why);
        }
    }

    pub(super) fn report_other(&mut self, claim: &Claim) {
        let why = match &claim.state {
            State::Stuck { why } => why.clone(),
            State::Open => claim.failure("there was no time left for it"),
            State::Kept => {
                return self.result.kept.push(format!("{claim} (test {}){}", claim.test, until(claim.expires)));
            }
            State::Gone { .. } => return,
        };
        self.report_leak(&claim.attempt, None, why);
        self.result.other_leaks += 1;
    }

    /// Puts the leak on its test's timeline too, so that the reports show that test as failed.
    pub(super) fn report_leak(&mut self, attempt: &str, sandbox: Option<&str>, why: String) {
        if let Some(folder) = self.evidence.get(attempt) {
            Recorder::resume(folder).note(sandbox, What::Leaked { why: why.clone() });
        }
        self.result.leaks.push(why);
    }

    /// A sandbox without a claim is put down to the tests whose timelines mention it.
    pub(super) fn report_stray(&mut self, name: &str, why: String) {
        remember_name(name);
        self.tests_that_mention(name)
            .for_each(|folder| Recorder::resume(folder).note(Some(name), What::Leaked { why: why.clone() }));
        self.result.leaks.push(why);
    }

    pub(super) fn save_stray(&self, resource: &Object) {
        if let Some(cli) =
            self.tests_that_mention(resource.sandbox_name()).next().and_then(|folder| self.recording_to(folder))
        {
            snapshot::save_stray(&self.inventory.backends, &cli, resource);
        }
    }

    fn tests_that_mention(&self, sandbox: &str) -> impl Iterator<Item = &PathBuf> {
        self.evidence.values().filter(move |folder| {
            read_timeline(folder).is_ok_and(|(_, timeline)| timeline.by_sandbox().contains_key(sandbox))
        })
    }

    pub(super) fn recording_to(&self, folder: &Path) -> Option<RecordingCli> {
        Some(RecordingCli { recorder: Arc::new(Recorder::resume(folder)), ..self.inventory.cli.clone().ok()? })
    }
}
