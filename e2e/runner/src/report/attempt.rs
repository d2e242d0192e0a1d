//! One attempt at one test, read back from its folder.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandbox_harness::invariants::{self, Verdict};
use sandbox_harness::timeline::{Outcome, Timeline, What};
use sandbox_harness::tooling::store::{Header, discard_evidence, last_call, read_timeline};
use serde::Serialize;

use crate::report::summary::Summary;

/// How an attempt counts in the run. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Failed,
    Killed,
    Unfinished,
    Passed,
}

/// A violated invariant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub at: SystemTime,
    pub sandbox: String,
    pub invariant: String,
    pub message: String,
}

pub struct Attempt {
    pub folder: PathBuf,
    pub header: Header,
    pub timeline: Timeline,
    pub standing: Standing,
    /// Why it did not pass, as far as the harness knows.
    pub message: Option<String>,
    /// Those that the test asserted, and those of the built-in invariants whether it did or not.
    pub violations: Vec<Violation>,
}

impl Attempt {
    /// The worst come first. A folder that cannot be read becomes a warning.
    pub fn read_all(run: &Path, summary: &mut Summary) -> Vec<Self> {
        let folders = std::fs::read_dir(run.join("tests")).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut attempts = Vec::new();
        for folder in folders.filter(|path| path.is_dir()) {
            match read_timeline(&folder) {
                Ok((header, timeline)) => {
                    attempts.push(Self::new(folder, header, timeline, summary.command_status == Some(0)))
                }
                Err(error) => summary.warnings.push(error.to_string()),
            }
        }
        attempts.sort_by_key(|attempt| (attempt.standing, attempt.violations.is_empty(), attempt.header.began));
        attempts
    }

    fn new(folder: PathBuf, header: Header, timeline: Timeline, command_passed: bool) -> Self {
        let ended = timeline.events().iter().find_map(|event| match &event.what {
            What::Ended { outcome, message } => Some((*outcome, message.clone())),
            _ => None,
        });
        let (outcome, message) = ended.unwrap_or((Outcome::Killed, None));
        let (standing, otherwise) = match outcome {
            Outcome::Passed => (Standing::Passed, ""),
            // The harness could not tell, but the test runner could.
            Outcome::Unfinished | Outcome::Killed if command_passed => (Standing::Passed, ""),
            Outcome::Unfinished => {
                (Standing::Unfinished, "It ended without finish(), as it does when `?` returns an error.")
            }
            Outcome::Killed => (Standing::Killed, "Its process ended first: a timeout, a signal, exit or abort."),
            _ => (Standing::Failed, "It panicked; the test runner's output has the message."),
        };
        let message =
            message.or_else(|| (standing != Standing::Passed).then(|| format!("{otherwise}{}", last_call(&timeline))));
        Self { violations: violations(&timeline), folder, header, timeline, standing, message }
    }

    pub fn ended(&self) -> SystemTime {
        self.timeline.events().last().map_or(self.header.began, |event| event.at.max(self.header.began))
    }

    pub fn duration(&self) -> Duration {
        self.ended().duration_since(self.header.began).unwrap_or_default()
    }

    pub fn discard_evidence(&self) {
        discard_evidence(&self.folder);
    }
}

fn violations(timeline: &Timeline) -> Vec<Violation> {
    let mut violations: Vec<_> = (timeline.events().iter())
        .filter_map(|event| match &event.what {
            What::Violation { invariant, message, when } => Some(Violation {
                at: *when,
                sandbox: event.sandbox.clone()?,
                invariant: invariant.clone(),
                message: message.clone(),
            }),
            _ => None,
        })
        .collect();
    if let Verdict::Violated(findings) = timeline.check(invariants::ALL) {
        violations.extend(findings.into_iter().map(|found| Violation {
            at: found.at,
            sandbox: found.sandbox,
            invariant: found.invariant.into(),
            message: found.message,
        }));
    }
    violations.sort();
    violations.dedup_by(|a, b| (&a.sandbox, &a.invariant) == (&b.sandbox, &b.invariant));
    violations
}
