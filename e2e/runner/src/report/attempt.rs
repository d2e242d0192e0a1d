//! One attempt at one test, read back from its folder.

use std::collections::{BTreeSet, HashSet};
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
        let mut stored = Vec::new();
        for folder in folders.filter(|path| path.is_dir()) {
            match read_timeline(&folder) {
                Ok((header, timeline)) => stored.push((folder, header, timeline)),
                Err(error) => summary.warnings.push(error.to_string()),
            }
        }
        let retried: HashSet<_> =
            stored.iter().filter(|(_, header, _)| header.is_retry).map(|(_, header, _)| header.rerun.clone()).collect();
        let attempts = stored.into_iter().map(|(folder, header, timeline)| {
            let runner_passed_it = summary.command_status == Some(0)
                && is_test_runner(&summary.command, &header.program)
                && !retried.contains(&header.rerun);
            Self::new(folder, header, timeline, runner_passed_it)
        });
        let mut attempts: Vec<_> = attempts.collect();
        attempts.sort_by_key(|attempt| (attempt.standing, attempt.violations.is_empty(), attempt.header.began));
        attempts
    }

    fn new(folder: PathBuf, header: Header, timeline: Timeline, runner_passed_it: bool) -> Self {
        let ended = timeline.events().iter().find_map(|event| match &event.what {
            What::Ended { outcome, message } => Some((*outcome, message.clone())),
            _ => None,
        });
        let (outcome, recorded) = ended.unwrap_or((Outcome::Killed, None));
        let (mut standing, otherwise) = match outcome {
            Outcome::Passed => (Standing::Passed, ""),
            // The harness could not tell a return from an error, but the test runner could.
            Outcome::Unfinished if runner_passed_it => (Standing::Passed, ""),
            Outcome::Unfinished => {
                (Standing::Unfinished, "It ended without finish(), as it does when `?` returns an error.")
            }
            Outcome::Killed if runner_passed_it => {
                (Standing::Unfinished, "Its process exited with status 0 while it still had a fixture or a guard.")
            }
            Outcome::Killed => (Standing::Killed, "Its process ended first: a timeout, a signal, exit or abort."),
            _ => (Standing::Failed, "It panicked; the test runner's output has the message."),
        };
        let mut message = (standing != Standing::Passed)
            .then(|| recorded.unwrap_or_else(|| format!("{otherwise}{}", last_call(&timeline))));

        let leaks = leaks_found_later(&timeline, outcome);
        if !leaks.is_empty() {
            standing = Standing::Failed;
            message = Some(message.into_iter().chain(leaks).collect::<Vec<_>>().join("\n"));
        }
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

/// Whether `command` exits with status 0 only if every test passed. A shell or a task runner may not.
/// `program` is the test's own binary.
fn is_test_runner(command: &str, program: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let Some((first, rest)) = words.split_first() else { return false };
    let subcommand = rest.iter().map(String::as_str).find(|word| !word.starts_with(['+', '-']));
    match Path::new(first).file_name() {
        Some(name) if name == "cargo" || name == "cargo-nextest" => {
            matches!(subcommand, Some("test" | "t" | "nextest"))
        }
        name => name == Path::new(program).file_name(),
    }
}

/// The leaks that the watchdog or the final audit found after the test had ended, and that were not
/// removed after all. A test that failed by itself has its own in its message.
fn leaks_found_later(timeline: &Timeline, outcome: Outcome) -> BTreeSet<String> {
    let mut leaks = Vec::new();
    let later = timeline.events().iter().skip_while(|event| !matches!(event.what, What::Ended { .. }));
    for event in later.filter(|_| outcome != Outcome::Failed) {
        match &event.what {
            What::Leaked { why } => leaks.push((&event.sandbox, why)),
            What::Removed { .. } => leaks.retain(|(sandbox, _)| **sandbox != event.sandbox),
            _ => {}
        }
    }
    leaks.into_iter().map(|(_, why)| why.clone()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_test_runners_status_speaks_for_its_tests() {
        for (command, expected) in [
            ("cargo test --workspace", true),
            ("/bin/cargo +stable nextest run", true),
            ("target/debug/suite-1a2b --exact a", true),
            ("cargo xtask test", false),
            ("bash -c 'cargo test'", false),
            ("make test", false),
            ("", false),
        ] {
            assert_eq!(is_test_runner(command, "/work/target/debug/suite-1a2b"), expected, "{command}");
        }
    }
}
