//! What is said when an attempt ends. The test's own failure comes first, and what the harness noticed after it.

use std::path::Path;
use std::sync::Arc;

use super::sandbox::{TrackedSandbox, clues};
use crate::model::claim::until;
use crate::model::timeline::Outcome;
use crate::util::process::shell_line;
use crate::util::{last_panic, remark, warn};
use crate::{Error, Result};

const UNSEEN_FAILURE: &str = "The fixture was not finished, so only the test runner's output has the test's own error.";

pub(super) struct Ending<'a> {
    pub(super) outcome: Outcome,
    /// Any failure that the test reported, and then those of the cleanup.
    pub(super) errors: Vec<Error>,
    pub(super) sandboxes: &'a [Arc<TrackedSandbox>],
    /// The attempt's folder, if the user has to be told where it is.
    pub(super) evidence: Option<&'a Path>,
}

impl Ending<'_> {
    /// Returns the test's result, and the message for its timeline.
    pub(super) fn tell(self) -> (Result<()>, Option<String>) {
        let Self { outcome, mut errors, sandboxes, evidence } = self;
        let mut lines = Vec::from_iter(last_panic::current().into_iter().chain(errors.iter().map(Error::to_string)));
        let suspects = sandboxes.iter().filter(|_| outcome != Outcome::Passed);
        let clues = clues::beyond(&lines.join("\n"), suspects.map(|sandbox| (&*sandbox.name, sandbox.clues())));
        if lines.is_empty() && !clues.is_empty() {
            lines.push(UNSEEN_FAILURE.into());
        }
        lines.extend(clues.iter().cloned());
        let kept = sandboxes.iter().map(|sandbox| sandbox.claim()).filter(|claim| claim.expires.is_some());
        lines.extend(kept.map(|claim| format!("sandbox {} is kept{}", claim.name, until(claim.expires))));

        let pointer = evidence.filter(|_| outcome != Outcome::Passed || !errors.is_empty()).map(point_to);
        // A test runner prints a returned error last, so whatever is to follow it has to be part of it.
        if outcome == Outcome::Failed && !errors.is_empty() {
            errors.extend(clues.into_iter().chain(pointer).map(Error::Failed));
        } else {
            clues.iter().for_each(warn);
            pointer.iter().for_each(remark);
        }
        (Error::none_of(errors), (!lines.is_empty()).then(|| lines.join("\n")))
    }
}

fn point_to(attempt: &Path) -> String {
    let run = attempt.ancestors().nth(2).unwrap_or(attempt);
    format!("evidence: {}\nas a page: sandbox-e2e report {}", attempt.display(), shell_line([run]))
}
