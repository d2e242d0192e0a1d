//! One attempt at one test, read back from its folder.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandbox_harness::invariants::{self, Verdict};
use sandbox_harness::timeline::{Outcome, Timeline, What};
use sandbox_harness_core::model::timeline::describe::last_call;
use sandbox_harness_core::store::run_folder::{Header, MOST_MESSAGE_BYTES, read_timeline};
use sandbox_harness_core::util::text::shorten;
use serde::Serialize;

use super::cause;
use crate::report::summary::Summary;

/// The room for all the messages of one run. The page repeats each, and escaping can make it six times as long.
const MOST_FOR_MESSAGES: usize = 400 << 10;
const LEAST_FOR_A_MESSAGE: usize = 400;

/// How an attempt counts in the run. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Failed,
    Killed,
    /// Neither the harness nor the test runner has said how it ended.
    Unfinished,
    /// It failed, and the test runner tried again.
    Retried,
    Passed,
}

impl Standing {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Killed | Self::Retried)
    }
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
    /// The shell line that runs its test again, on the same lane.
    pub rerun: String,
    pub timeline: Timeline,
    pub standing: Standing,
    /// A test that has one fixture or guard after another leaves a folder for each. Only the last counts.
    pub counts: bool,
    /// The folder that does.
    pub last_part: PathBuf,
    /// Why it did not pass, as far as the harness knows.
    pub message: Option<String>,
    /// What that message has in common with others of its kind.
    pub cause: String,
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
        // Latest first, so that each attempt knows the process that ran its test next.
        stored.sort_by_key(|(_, header, _)| std::cmp::Reverse(header.began));
        let (mut attempts, mut later) = (Vec::new(), HashMap::<String, (Header, bool)>::new());
        let mut last_parts = HashMap::new();
        for (folder, header, timeline) in stored {
            let was_retried = later.get(&header.rerun).is_some_and(|(next, was_retried)| {
                if process(next) == process(&header) && next.is_retry == header.is_retry {
                    *was_retried
                } else {
                    next.is_retry
                }
            });
            later.insert(header.rerun.clone(), (header.clone(), was_retried));
            // A folder of an earlier release does not name its process.
            let execution = (header.test.clone(), header.rerun.clone(), process(&header), header.is_retry);
            let last = last_parts.get(&execution).copied().filter(|_| header.listed_as.is_some());
            last_parts.entry(execution).or_insert(attempts.len());
            let mut attempt = Self::new(folder, header, timeline, summary, was_retried, last.is_none());
            last.into_iter().for_each(|last| attempt.merge_into(&mut attempts[last]));
            attempts.push(attempt);
        }

        let count = attempts.iter().filter(|attempt| attempt.message.is_some()).count();
        let room = (MOST_FOR_MESSAGES / count.max(1)).clamp(LEAST_FOR_A_MESSAGE, MOST_MESSAGE_BYTES);
        for Self { message, cause, timeline, .. } in &mut attempts {
            let Some(text) = message else { continue };
            *cause = cause::of(text, &Vec::from_iter(timeline.by_sandbox().into_keys()));
            *text = shorten(text, room).into();
        }
        attempts.sort_by_key(|attempt| (attempt.standing, attempt.violations.is_empty(), attempt.header.began));
        attempts
    }

    /// Passes any failure of its own on to the `last` part of its test, and shares that one's standing.
    fn merge_into(&mut self, last: &mut Self) {
        if let Some(own) = self.message.take() {
            last.standing = last.standing.min(self.standing);
            last.message = Some([own].into_iter().chain(last.message.take()).collect::<Vec<_>>().join("\n"));
        }
        (self.standing, self.last_part) = (last.standing, last.folder.clone());
    }

    fn new(
        folder: PathBuf,
        header: Header,
        timeline: Timeline,
        summary: &Summary,
        was_retried: bool,
        counts: bool,
    ) -> Self {
        let ended = timeline.events().iter().find_map(|event| match &event.what {
            What::Ended { outcome, message } => Some((*outcome, message.clone())),
            _ => None,
        });
        let (outcome, recorded) = ended.unwrap_or((Outcome::Killed, None));
        let passed = match was_retried {
            _ if !counts => Some(true),
            true => Some(false),
            false => runners_verdict(&header, &timeline, summary),
        };
        let (mut standing, otherwise) = match (outcome, passed) {
            (Outcome::Failed, _) => (Standing::Failed, "It panicked; the test runner's output has the message."),
            // The harness cannot tell a return from an error, or an expected panic from another.
            (_, Some(true)) | (Outcome::Passed, None) => (Standing::Passed, ""),
            (Outcome::Passed, _) => {
                (Standing::Failed, "It failed after its fixture had finished; the test runner's output says why.")
            }
            (Outcome::Unfinished, Some(false)) => {
                (Standing::Failed, "It returned an error; the test runner's output has it.")
            }
            (Outcome::Unfinished, None) => {
                (Standing::Unfinished, "It ended without finish(), as it does when `?` returns an error.")
            }
            (Outcome::Killed, None) if summary.lost_evidence => {
                (Standing::Unfinished, "Its timeline could not be written.")
            }
            (Outcome::Killed, _) => (Standing::Killed, "Its process ended first: a timeout, a signal, exit or abort."),
            _ => (Standing::Failed, "It panicked; the test runner's output has the message."),
        };
        let mut message = (standing != Standing::Passed)
            .then(|| recorded.unwrap_or_else(|| format!("{otherwise}{}", last_call(&timeline))));

        if was_retried {
            standing = Standing::Retried;
        }
        let leaks = unreported_leaks(&timeline, outcome);
        if !leaks.is_empty() {
            standing = Standing::Failed;
            message = Some(message.into_iter().chain(leaks).collect::<Vec<_>>().join("\n"));
        }
        let rerun = summary.rerun(&summary.invocation.test_command(&summary.command, &header));
        let (violations, last_part, cause) = (violations(&timeline), folder.clone(), String::new());
        Self { folder, header, rerun, timeline, standing, counts, last_part, message, cause, violations }
    }

    pub fn ended(&self) -> SystemTime {
        self.timeline.events().last().map_or(self.header.began, |event| event.at.max(self.header.began))
    }

    pub fn duration(&self) -> Duration {
        self.ended().duration_since(self.header.began).unwrap_or_default()
    }
}

/// What tells the process of one attempt from those of the others.
pub fn process(header: &Header) -> (u32, String) {
    (header.process, header.process_mark.clone())
}

/// Whether the test runner counts the attempt as passed, if that can be told.
fn runners_verdict(header: &Header, timeline: &Timeline, summary: &Summary) -> Option<bool> {
    let exit = timeline
        .events()
        .iter()
        .find_map(|event| if let What::Exited { status } = event.what { Some(status) } else { None });
    let (failures, name) = (&summary.listed_as_failed, header.listed_as.as_ref());
    match exit {
        Some(Some(0)) => Some(true),
        Some(Some(_)) if header.is_alone => Some(false),
        _ if name.is_some_and(|name| failures.contains(name)) => Some(false),
        // A signal or an abort has ended the process.
        None if !summary.lost_evidence => None,
        Some(_) if name.is_some() && !header.is_alone && !failures.is_empty() => Some(true),
        _ => (summary.command_status == Some(0) && is_test_runner(&summary.command, &header.program)).then_some(true),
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
            // Under stress, nextest's status is that of the last round.
            matches!(subcommand, Some("test" | "t" | "nextest"))
                && !rest.iter().any(|word| word.starts_with("--stress-"))
        }
        name => name == Path::new(program).file_name(),
    }
}

/// The leaks that the attempt's own message lacks: those of a guard with no fixture, and those that the
/// watchdog or the final audit found and did not mend. A test that failed has its own in its message.
fn unreported_leaks(timeline: &Timeline, outcome: Outcome) -> BTreeSet<String> {
    let (mut leaks, mut at_its_end) = (Vec::new(), Vec::new());
    for event in timeline.events().iter().filter(|_| outcome != Outcome::Failed) {
        match &event.what {
            What::Leaked { why } => leaks.push((&event.sandbox, why)),
            What::Removed { .. } => leaks.retain(|(sandbox, _)| **sandbox != event.sandbox),
            What::Ended { .. } => at_its_end.append(&mut leaks),
            _ => {}
        }
    }
    at_its_end.into_iter().chain(leaks).map(|(_, why)| why.clone()).collect()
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
    if let Verdict::Violated(breaches) = timeline.check(invariants::ALL) {
        violations.extend(breaches.into_iter().map(|found| Violation {
            at: found.at,
            sandbox: found.sandbox,
            invariant: found.invariant,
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
            ("cargo nextest run --stress-count 4", false),
            ("cargo xtask test", false),
            ("bash -c 'cargo test'", false),
            ("make test", false),
            ("", false),
        ] {
            assert_eq!(is_test_runner(command, "/src/target/debug/suite-1a2b"), expected, "{command}");
        }
    }
}
