//! The verdict on one attempt at a test. Every report takes it from [`judge`].

use std::fmt;

use sandbox_harness_core::model::timeline::Outcome;
use serde::{Deserialize, Serialize};

/// The status with which libtest exits if a test has failed.
const LIBTEST_FAILED: i32 = 101;

/// How an attempt counts in the run. The worst sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Failed,
    /// Its process ended before it did. That counts as a failure.
    CutOff,
    /// It has ended, but neither the harness nor the test runner has said how.
    Unknown,
    Running,
    /// It failed, and the test runner tried again.
    Retried,
    Passed,
}

impl Verdict {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::CutOff | Self::Retried)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "failed",
            Self::CutOff => "cut off",
            Self::Unknown => "may have failed",
            Self::Running => "still running",
            Self::Retried => "retried",
            Self::Passed => "passed",
        })
    }
}

/// What is known of an attempt.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub has_leaked: bool,
    /// How its fixture or its last guard ended. `None` if that has not happened, or if the process ended first.
    pub recorded: Option<Outcome>,
    pub was_retried: bool,
    pub process: Process,
    /// Whether it had that process to itself, as under nextest.
    pub is_alone: bool,
    /// Whether libtest's closing list for that process has it as failed, if the list was seen.
    pub is_listed_as_failed: Option<bool>,
    /// Whether the run's command exited with status 0.
    pub command_passed: bool,
}

impl Facts {
    /// For a fixture or a guard after which its test went on to another. Only its own failure counts against it.
    pub fn of_an_earlier_part(self) -> Self {
        Self { process: Process::Exited(Some(0)), was_retried: false, ..self }
    }
}

/// What became of the test's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Process {
    Running,
    /// The test runner ended it. Only glibc tells the harness the status.
    Exited(Option<i32>),
    /// A signal, an abort or a test's call of `exit` ended it.
    Died,
    /// Its end is not on the timeline, and some evidence could not be written.
    Unrecorded,
}

/// The verdict, with the words for it where the test left no message.
///
/// These are believed, in this order: a leak, a failure that the fixture saw, the test runner, and how the fixture
/// ended. The test runner comes before that last because the harness cannot tell a return from an error, or an
/// expected panic from another.
pub fn judge(facts: Facts) -> (Verdict, &'static str) {
    if facts.has_leaked {
        return (Verdict::Failed, without_leak(facts).1);
    }
    match without_leak(facts) {
        (_, why) if facts.was_retried => (Verdict::Retried, why),
        judged => judged,
    }
}

fn without_leak(facts: Facts) -> (Verdict, &'static str) {
    const PANICKED: &str = "It panicked; the test runner's output has the message.";
    const CUT_OFF: &str = "Its process ended first: a timeout, a signal, exit or abort.";
    match (facts.recorded, facts.process, passed_for_its_runner(facts)) {
        (Some(Outcome::Failed), ..) => (Verdict::Failed, PANICKED),
        (None, Process::Died, _) => (Verdict::CutOff, CUT_OFF),
        (None, Process::Exited(Some(status)), _) if ![0, LIBTEST_FAILED].contains(&status) => {
            (Verdict::CutOff, CUT_OFF)
        }
        (Some(Outcome::Panicked), _, Some(false)) => (Verdict::Failed, PANICKED),
        (Some(Outcome::Passed | Outcome::Unfinished), Process::Died, _) if facts.is_alone => (Verdict::CutOff, CUT_OFF),

        (.., Some(true)) => (Verdict::Passed, ""),
        (Some(Outcome::Passed), _, Some(false)) => {
            (Verdict::Failed, "It failed after its fixture had finished; the test runner's output says why.")
        }
        (.., Some(false)) => (Verdict::Failed, "It returned an error; the test runner's output has it."),

        (Some(Outcome::Passed), _, None) => (Verdict::Passed, ""),
        (_, Process::Running, None) => (Verdict::Running, "Its process has not ended."),
        (Some(Outcome::Panicked), _, None) => (Verdict::Failed, PANICKED),
        (None, Process::Unrecorded, None) => (Verdict::Unknown, "Its timeline could not be written."),
        (.., None) => (Verdict::Unknown, "It ended without finish(), as it does when `?` returns an error."),
    }
}

/// The test runner's word, from a retry, the status of the test's process, libtest's list, or the command's status.
fn passed_for_its_runner(facts: Facts) -> Option<bool> {
    let by_the_list = facts.is_listed_as_failed.map(|has_failed| !has_failed);
    match facts.process {
        _ if facts.was_retried => Some(false),
        Process::Exited(Some(0)) => Some(true),
        Process::Exited(Some(_)) if facts.is_alone => Some(false),
        Process::Exited(Some(_)) => by_the_list,
        Process::Exited(None) => by_the_list.or((facts.is_alone && facts.command_passed).then_some(true)),
        Process::Running | Process::Died | Process::Unrecorded => None,
    }
}

#[cfg(test)]
mod tests {
    use Outcome::{Failed, Panicked, Passed, Unfinished};
    use Process::{Died, Exited, Running, Unrecorded};

    use super::*;

    const PLAIN: Facts = Facts {
        has_leaked: false,
        recorded: None,
        was_retried: false,
        process: Died,
        is_alone: false,
        is_listed_as_failed: None,
        command_passed: false,
    };

    #[test]
    fn each_way_to_end_has_its_verdict() {
        let ended = |recorded, process| Facts { recorded: Some(recorded), process, ..PLAIN };
        let listed = |has_failed, facts| Facts { is_listed_as_failed: Some(has_failed), ..facts };
        let alone = |facts| Facts { is_alone: true, ..facts };
        let (green, red) = (Exited(Some(0)), Exited(Some(101)));
        for (story, facts, verdict) in [
            ("it passed", ended(Passed, green), Verdict::Passed),
            ("it ignored its fixture's error", ended(Failed, green), Verdict::Failed),
            ("it panicked as expected", ended(Panicked, green), Verdict::Passed),
            ("the same, beside a failure", listed(false, ended(Panicked, red)), Verdict::Passed),
            ("it returned an error", listed(true, ended(Unfinished, red)), Verdict::Failed),
            ("the same, under nextest", alone(ended(Unfinished, red)), Verdict::Failed),
            ("the same, with libtest's output elsewhere", ended(Unfinished, red), Verdict::Unknown),
            ("it failed after finish()", listed(true, ended(Passed, red)), Verdict::Failed),
            ("it crashed after finish(), under nextest", alone(ended(Passed, Died)), Verdict::CutOff),
            ("a later test crashed", ended(Passed, Died), Verdict::Passed),
            ("its guard is in a static", Facts { process: green, ..PLAIN }, Verdict::Passed),
            ("another test called exit(0)", Facts { command_passed: true, ..PLAIN }, Verdict::CutOff),
            ("it has not ended", Facts { process: Running, ..PLAIN }, Verdict::Running),
            ("the disk is full", Facts { process: Unrecorded, ..PLAIN }, Verdict::Unknown),
            ("it timed out and was retried", Facts { was_retried: true, ..PLAIN }, Verdict::Retried),
            ("it leaked and was retried", Facts { has_leaked: true, was_retried: true, ..PLAIN }, Verdict::Failed),
            (
                "nextest passed on a Mac",
                alone(Facts { command_passed: true, ..ended(Unfinished, Exited(None)) }),
                Verdict::Passed,
            ),
        ] {
            assert_eq!(judge(facts).0, verdict, "{story}");
        }
    }

    #[test]
    fn nothing_passes_unless_somebody_saw_it_pass_and_nobody_saw_it_fail() {
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let exits = [None, Some(0), Some(3), Some(101)].map(Exited);
            let facts = Facts {
                has_leaked: rng.u8(..5) == 0,
                recorded: rng.choice([None, Some(Passed), Some(Failed), Some(Panicked), Some(Unfinished)]).unwrap(),
                was_retried: rng.u8(..5) == 0,
                process: rng.choice([&exits[..], &[Running, Died, Unrecorded]].concat()).unwrap(),
                is_alone: rng.bool(),
                is_listed_as_failed: rng.choice([None, Some(false), Some(true)]).unwrap(),
                command_passed: rng.bool(),
            };
            let (verdict, why) = judge(facts);
            let is_known_to_fail = facts.has_leaked || facts.was_retried || facts.recorded == Some(Failed);
            let has_ended = facts.recorded == Some(Passed) || matches!(facts.process, Exited(_));
            assert!(verdict.is_failure() || !is_known_to_fail, "{facts:?}");
            assert!(verdict != Verdict::Passed || has_ended, "{facts:?}");
            assert!(verdict != Verdict::Running || facts.process == Running, "{facts:?}");
            assert!(verdict == Verdict::Passed || facts.has_leaked || !why.is_empty(), "{facts:?}");
            // The command's status is the last word that is asked, and only where a process's own is not known.
            let by_another_command = judge(Facts { command_passed: !facts.command_passed, ..facts }).0;
            assert!(verdict == by_another_command || facts.process == Exited(None), "{facts:?}");
        }
    }
}
