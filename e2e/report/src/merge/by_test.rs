//! Each test that failed in any of the runs, with its attempts in every setup.

use std::collections::HashSet;
use std::path::Path;

use sandbox_harness_core::store::run_folder::read_timeline;
use serde::Serialize;

use super::link;
use super::run::Run;
use crate::attempt::Attempt;
use crate::failures::{limited, repeated};
use crate::flaky::{Test, group};
use crate::verdict::Verdict;

const MOST_LINKS: usize = 5;

#[derive(Serialize)]
pub struct FailedTest {
    pub name: String,
    /// Such as "always fails on A, and always passes on B", if the setup alone decides.
    pub pattern: Option<String>,
    /// Those in which it failed come first.
    pub setups: Vec<InSetup>,
}

#[derive(Serialize)]
pub struct InSetup {
    pub setup: String,
    pub test: Test,
    failures: Vec<Evidence>,
}

/// Links to where one failure is shown.
#[derive(Serialize)]
struct Evidence {
    run: String,
    page: String,
    folder: String,
}

/// An attempt, with the run that it is of and that run's setup.
#[derive(Clone, Copy)]
struct Placed<'a> {
    run: &'a Run,
    setup: &'a str,
    attempt: &'a Attempt,
}

/// The tests that failed at least once, those with the most failures first, and the number of all tests. Links start
/// from the folder `out`.
pub fn failed(runs: &mut [Run], setups: &[String], out: &Path) -> (Vec<FailedTest>, usize) {
    let attempts = || runs.iter().flat_map(|run| &run.attempts);
    let count = HashSet::<_>::from_iter(attempts().map(identity)).len();
    let failing = HashSet::<_>::from_iter(attempts().filter(|attempt| attempt.verdict.is_failure()).map(identity));
    for attempt in runs.iter_mut().flat_map(|run| &mut run.attempts) {
        if attempt.verdict == Verdict::Passed && failing.contains(&identity(attempt)) {
            attempt.timeline = read_timeline(&attempt.folder).map(|(_, timeline)| timeline).unwrap_or_default();
        }
    }

    let placed = runs
        .iter()
        .zip(setups)
        .flat_map(|(run, setup)| run.attempts.iter().map(move |attempt| Placed { run, setup, attempt }));
    // A copy of a run that was made while it went on has some of the same attempts.
    let mut seen = HashSet::new();
    let placed = placed.filter(|placed| failing.contains(&identity(placed.attempt))).filter(
        |Placed { attempt, setup, .. }| seen.insert((*setup, attempt.folder.file_name(), attempt.header.began)),
    );
    let by_test = group(placed, |placed| identity(placed.attempt));
    let mut tests = Vec::from_iter(by_test.into_iter().map(|attempts| FailedTest::new(attempts, out)));
    tests.sort_by_key(|test| std::cmp::Reverse(test.setups.iter().map(|setup| setup.test.failed).sum::<usize>()));
    (tests, count)
}

/// What the terminal says about each of the `tests`, with its rate in every setup.
pub fn paragraphs(tests: &[FailedTest]) -> Vec<String> {
    let in_setup = |InSetup { setup, test, .. }: &InSetup| match test.failed {
        0 => format!("\n{} {} on {setup}", test.name, test.rate),
        _ => repeated(test, &format!(" on {setup}")),
    };
    let describe = |test: &FailedTest| {
        let pattern = test.pattern.iter().map(|pattern| format!("\n{} {pattern}", test.name));
        Vec::from_iter(pattern.chain(test.setups.iter().map(in_setup))).join("\n")
    };
    limited(tests.iter().map(describe).collect())
}

impl FailedTest {
    fn new(attempts: Vec<Placed>, out: &Path) -> Self {
        let by_setup = group(attempts, |placed| placed.setup);
        let mut setups = Vec::from_iter(by_setup.iter().map(|attempts| InSetup::new(attempts, out)));
        setups.sort_by_key(|setup| setup.test.failed == 0);
        let mut test = Self { name: setups[0].test.name.clone(), pattern: None, setups };
        test.pattern = test.decided_by_setup().map(|[fails, passes]| {
            format!("always fails on {}, and always passes on {}", fails.join(" and on "), passes.join(" and on "))
        });
        test
    }

    pub fn is_flaky(&self) -> bool {
        self.setups.iter().any(|setup| setup.test.is_flaky())
    }

    /// The setups in which it always fails and those in which it always passes, if there are both.
    pub fn decided_by_setup(&self) -> Option<[Vec<&str>; 2]> {
        let always = |count: fn(&Test) -> usize| {
            let setups = self.setups.iter().filter(|setup| count(&setup.test) == setup.test.attempts);
            Vec::from_iter(setups.map(|setup| setup.setup.as_str()))
        };
        Some([always(|test| test.failed), always(|test| test.passed)]).filter(|sides| !sides.iter().any(Vec::is_empty))
    }
}

impl InSetup {
    fn new(attempts: &[Placed], out: &Path) -> Self {
        let failures = attempts.iter().filter(|placed| placed.attempt.counts && placed.attempt.verdict.is_failure());
        let evidence = |Placed { run, attempt, .. }: &Placed| Evidence {
            run: run.name(),
            page: link::to_run(out, &run.folder),
            folder: link::relative(out, &attempt.folder),
        };
        Self {
            setup: attempts[0].setup.into(),
            test: Test::new(attempts.iter().map(|placed| placed.attempt).enumerate().collect()),
            failures: failures.take(MOST_LINKS).map(evidence).collect(),
        }
    }
}

/// What stays the same of a test from one machine and build to the next.
fn identity(Attempt { header, .. }: &Attempt) -> [String; 3] {
    [header.class(), header.test.clone(), header.rerun.replacen(&header.program, header.binary(), 1)]
}
