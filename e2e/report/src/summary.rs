//! `summary.json`, and the lines with which a run ends.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::AddAssign;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::model::claim::{Claim, Proof, State};
use sandbox_harness_core::util::clock::Clock;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::process::shell_line;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::libtest::FailureList;
use crate::rerun::Invocation;
use crate::verdict::Verdict;
use sandbox_e2e_host::{status, ui};

pub const FILE: &str = "summary.json";
pub(crate) const FORMAT: u32 = 1;

/// Written when a run begins, and again when it ends.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub run: String,
    pub lane: String,
    /// The further flags that chose the lane, such as `--faults`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lane_flags: Vec<String>,
    /// The flags that said how to run the command, such as `--max-sandboxes`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub run_flags: Vec<String>,
    /// Whether the gateway was the simulator.
    pub simulated: bool,
    pub command: String,
    pub invocation: Invocation,
    #[serde(with = "humantime_serde")]
    pub began: Option<SystemTime>,
    #[serde(with = "humantime_serde")]
    pub ended: Option<SystemTime>,
    /// The run's exit status. A run that was killed has none.
    pub status: Option<u8>,
    pub command_status: Option<u8>,
    pub versions: BTreeMap<String, String>,
    pub images: BTreeSet<String>,
    /// What `explore` found, in a few words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explored: Option<String>,
    pub tests: Tests,
    /// How long the tests waited for room, all added up. That is no part of their own times.
    #[serde(with = "humantime_serde", skip_serializing_if = "Duration::is_zero")]
    pub waited_for_room: Duration,
    /// The tests that both failed and passed, on a retry or in another round.
    pub flaky: Vec<Flaky>,
    /// The attempts that did not pass and were not retried.
    pub not_passed: Vec<NotPassed>,
    /// The clock of `sandbox-e2e`'s own process.
    pub clock: Option<Clock>,
    /// What libtest printed at the end of each test binary, oldest first.
    pub failure_lists: Vec<FailureList>,
    /// What an earlier release stored in place of those.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub listed_as_failed: BTreeSet<String>,
    /// Whether a write of evidence failed, so that a timeline may lack its end.
    pub lost_evidence: bool,
    pub sandboxes: Sandboxes,
    /// Each makes the status 1.
    pub leaks: Vec<String>,
    /// Each makes the status 2.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub kept: Vec<String>,
    /// The sandboxes that were there before the run, and are no live run's.
    pub there_before: Vec<String>,
    /// The sandboxes of dead runs that this one removed.
    pub swept: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Flaky {
    pub name: String,
    pub attempts: usize,
    pub failed: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NotPassed {
    /// Its package and binary.
    pub class: String,
    pub name: String,
    pub verdict: Verdict,
}

/// Attempts at tests that used the harness, except those that were retried.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tests {
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
    /// Those of the failed whose process ended before they did.
    pub cut_off: usize,
    pub running: usize,
    /// They ended without `finish()`, and no test runner said whether they passed.
    pub unfinished: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sandboxes {
    pub created: usize,
    pub removed: usize,
    /// Those of the removed whose resource the gateway had lost.
    pub rescued: usize,
    pub kept: usize,
    /// Dependents, workspaces, providers and deferred commands count here too.
    pub leaked: usize,
    /// Whether the final audit could not check everything, so that more may have leaked.
    pub incomplete: bool,
    /// The most that were alive at once, as in the report's plot.
    pub peak: usize,
}

impl Sandboxes {
    pub fn count(claims: &[Claim]) -> Self {
        let created: Vec<_> = claims.iter().filter(|claim| claim.id.is_some()).collect();
        let count = |test: fn(&State) -> bool| created.iter().filter(|claim| test(&claim.state)).count();
        Self {
            created: created.len(),
            removed: count(|state| matches!(state, State::Gone { .. })),
            rescued: count(|state| matches!(state, State::Gone { rescued: true, .. })),
            kept: count(|state| *state == State::Kept),
            leaked: claims.iter().filter(|claim| claim.is_open()).count(),
            peak: peak_behind_the_proxy(&created),
            ..Self::default()
        }
    }
}

/// Some of those are on no test's timeline, as when a plain script has made them.
fn peak_behind_the_proxy(created: &[&Claim]) -> usize {
    let mut steps = Vec::new();
    for claim in created.iter().filter(|claim| claim.proof == Proof::Witnessed) {
        steps.push((claim.at, 1));
        if let State::Gone { at, .. } = claim.state {
            steps.push((at, -1));
        }
    }
    steps.sort();
    let alive = steps.into_iter().scan(0_usize, |alive, (_, step)| {
        *alive = alive.saturating_add_signed(step);
        Some(*alive)
    });
    alive.max().unwrap_or_default()
}

impl Summary {
    /// The shell line that runs `test_command` on this run's lane, if it had one.
    pub fn rerun(&self, test_command: &str) -> String {
        if self.lane.is_empty() {
            return test_command.into();
        }
        let further = self.lane_flags.iter().chain(&self.run_flags).map(String::as_str);
        let flags = shell_line(["run", "--lane", &self.lane].into_iter().chain(further));
        format!("{} {flags} -- {test_command}", self.invocation)
    }

    pub fn new() -> Self {
        Self { format: FORMAT, began: Some(SystemTime::now()), clock: Some(Clock::own()), ..Self::default() }
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        super::save_json(folder, FILE, self)
    }

    /// Returns an empty summary if the file is missing, as after a plain `cargo test`, or is incomplete.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let stored: Value = serde_json::from_slice(&std::fs::read(&path).unwrap_or_default()).unwrap_or_default();
        let Some(format) = stored["format"].as_u64() else { return Ok(Self::default()) };
        ensure!(format <= FORMAT.into(), "{} has format {format}, which needs a later sandbox-e2e", path.display());
        serde_json::from_value(stored).with_context(|| format!("could not read {}", path.display()))
    }

    /// The run's outcome in a few words.
    pub fn verdict(&self) -> String {
        match (self.status, self.command_status) {
            (None, _) if self.tests.running > 0 => "is still running".into(),
            (None, _) => "did not record its end".into(),
            (Some(status::CLEAN), _) if self.tests.passed == self.tests.total => "passed".into(),
            (Some(status::CLEAN), _) => {
                let unseen = self.tests.total - self.tests.passed;
                format!("reported success, but the harness did not see {} pass", ui::count(unseen, "test"))
            }
            (Some(status::INTERRUPTED), _) => "was interrupted".into(),
            (_, Some(status::FINDING)) if let Some(explored) = &self.explored => format!("failed: {explored}"),
            (status, Some(own @ 1..)) if status == Some(own) => match self.reasons_for_failing() {
                Some(reasons) => format!("failed: {reasons}"),
                None => {
                    format!("failed: its command ended with an error (exit status {own}); see that command's output")
                }
            },
            (Some(status::FINDING), command) if let Some(reasons) = self.reasons_for_failing() => {
                let is_surprising = command == Some(0) && self.leaks.is_empty();
                format!(
                    "failed: {reasons}{}",
                    if is_surprising { ", even though its command reported success" } else { "" }
                )
            }
            (Some(status::FINDING), _) => "failed".into(),
            _ if self.errors.is_empty() && self.tests.passed < self.tests.total => {
                format!("did not see {} pass", ui::count(self.tests.total - self.tests.passed, "test"))
            }
            _ => "could not be completed".into(),
        }
    }

    /// Such as "2 of 3 tests did not pass, and 1 leak was found".
    fn reasons_for_failing(&self) -> Option<String> {
        let tests = match (self.tests.failed, self.tests.total) {
            (0, _) => None,
            (1, 1) => Some("its test did not pass".into()),
            (failed, total) => Some(format!("{failed} of {total} tests did not pass")),
        };
        let leaks = match self.leaks.len() {
            0 => None,
            1 => Some("1 leak was found".into()),
            leaks => Some(format!("{leaks} leaks were found")),
        };
        tests.into_iter().chain(leaks).reduce(|tests: String, leaks| format!("{tests}, and {leaks}"))
    }

    /// `None` if no test waited for room.
    pub fn describe_waiting(&self) -> Option<String> {
        let waited = Some(self.waited_for_room).filter(|waited| !waited.is_zero())?;
        Some(format!("the tests waited {} in all for room for their sandboxes", brief(waited)))
    }

    /// The counts of tests, saying what they leave out.
    pub fn describe_tests(&self) -> String {
        // A search runs as one test, which passes whatever it finds. Any further test is the user's.
        if let (Some(explored), Tests { total: 1, passed: 1, .. }) = (&self.explored, self.tests) {
            return explored.clone();
        }
        let counted = format!("{}, of those that the harness saw", self.tests);
        match self.command_status.filter(|_| self.status != Some(status::INTERRUPTED)) {
            Some(1..) if self.explored.is_none() && self.tests.passed == self.tests.total => {
                format!("{counted}; what failed is something else, such as the build or another test")
            }
            _ => counted,
        }
    }

    pub fn began_in_seconds(&self) -> Option<String> {
        self.began.map(|at| humantime::format_rfc3339_seconds(at).to_string())
    }

    pub fn place(&self) -> String {
        format!("lane {}{}", self.lane, if self.simulated { " (simulated gateway)" } else { "" })
    }
}

impl AddAssign for Tests {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.passed += other.passed;
        self.failed += other.failed;
        self.cut_off += other.cut_off;
        self.running += other.running;
        self.unfinished += other.unfinished;
    }
}

/// The peak of several runs is that of the busiest one.
impl AddAssign for Sandboxes {
    fn add_assign(&mut self, other: Self) {
        self.created += other.created;
        self.removed += other.removed;
        self.rescued += other.rescued;
        self.kept += other.kept;
        self.leaked += other.leaked;
        self.incomplete |= other.incomplete;
        self.peak = self.peak.max(other.peak);
    }
}

impl fmt::Display for Tests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} run, {} passed, {} failed", self.total, self.passed, self.failed)?;
        if self.cut_off > 0 {
            write!(f, " ({} {})", self.cut_off, Verdict::CutOff)?;
        }
        for (count, verdict) in [(self.unfinished, Verdict::Unknown), (self.running, Verdict::Running)] {
            if count > 0 {
                write!(f, ", {count} {verdict}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Sandboxes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} created, {} removed", self.created, self.removed)?;
        if self.rescued > 0 {
            write!(f, " ({} rescued after the gateway lost them)", self.rescued)?;
        }
        if self.kept > 0 {
            write!(f, ", {} kept", self.kept)?;
        }
        match (self.incomplete, self.leaked) {
            (true, 0) => f.write_str(", an unknown number leaked")?,
            (true, known) => write!(f, ", at least {known} leaked")?,
            (false, leaked) => write!(f, ", {leaked} leaked")?,
        }
        write!(f, "; peak {} alive at once", self.peak)
    }
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::claim::Proof;

    use super::*;

    #[test]
    fn the_count_of_tests_does_not_contradict_a_failed_command() {
        let tests = Tests { total: 25, passed: 25, ..Tests::default() };
        assert_eq!(
            Summary { command_status: Some(100), tests, ..Summary::new() }.describe_tests(),
            "25 run, 25 passed, 0 failed, of those that the harness saw; what failed is something else, \
             such as the build or another test"
        );
    }

    #[test]
    fn a_search_is_counted_in_cases_and_not_as_a_test_that_passed() {
        let tests = Tests { total: 1, passed: 1, ..Tests::default() };
        let explored = Some("3 findings in 61 cases".into());
        let summary = Summary { command_status: Some(1), tests, explored, ..Summary::new() };
        assert_eq!(summary.describe_tests(), "3 findings in 61 cases");
    }

    #[test]
    fn a_run_ends_in_a_plain_sentence() {
        let verdict = |status, command, failed, leaks| {
            let tests = Tests { total: 3, passed: 3 - failed, failed, ..Tests::default() };
            let leaks = vec![String::new(); leaks];
            Summary { status: Some(status), command_status: Some(command), tests, leaks, ..Summary::new() }.verdict()
        };
        assert_eq!(verdict(100, 100, 2, 1), "failed: 2 of 3 tests did not pass, and 1 leak was found");
        assert_eq!(verdict(1, 0, 1, 0), "failed: 1 of 3 tests did not pass, even though its command reported success");
        assert_eq!(verdict(1, 0, 0, 2), "failed: 2 leaks were found");
        assert_eq!(
            verdict(7, 7, 0, 0),
            "failed: its command ended with an error (exit status 7); see that command's output"
        );
    }

    #[test]
    fn a_rerun_asks_for_the_same_lane() {
        let summary = Summary { lane: "kind".into(), lane_flags: vec!["--faults".into()], ..Summary::default() };
        assert_eq!(summary.rerun("suite a"), "sandbox-e2e run --lane kind --faults -- suite a");
        assert_eq!(Summary::default().rerun("suite a"), "suite a");
    }

    #[test]
    fn only_sandboxes_that_came_to_be_are_counted() {
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let claim = |from, exists: bool, state| Claim {
            at: at(from),
            id: exists.then(String::new),
            state,
            ..Claim::new("a", "default", Proof::Generated)
        };
        let claims = [
            claim(0, true, State::Gone { at: at(2), rescued: false }),
            claim(1, true, State::Gone { at: at(3), rescued: true }),
            claim(1, false, State::Gone { at: at(9), rescued: false }),
            claim(4, true, State::Kept),
            claim(5, true, State::Stuck { why: String::new() }),
        ];
        assert_eq!(
            Sandboxes::count(&claims).to_string(),
            "4 created, 2 removed (1 rescued after the gateway lost them), 1 kept, 1 leaked; peak 0 alive at once"
        );
    }
}
