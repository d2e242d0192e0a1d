//! The run as JUnit, whatever ran its tests.

use std::collections::HashMap;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};

use super::attempt::{Attempt, Standing};
use super::findings::Findings;
use super::findings_view::junit_cases;
use crate::report::summary::Summary;
use crate::sys::status;

/// One case for each attempt, with those that it retries inside it, and one for the run itself, so that a leak shows as a failure.
pub fn render(summary: &Summary, attempts: &[Attempt], findings: Option<&Findings>) -> Result<String> {
    let mut suite = TestSuite::new(format!("sandbox-e2e on {}", summary.place()));
    suite.add_test_cases(findings.into_iter().flat_map(junit_cases));
    let (mut earlier, mut in_order) = (HashMap::<_, Vec<_>>::new(), Vec::from_iter(attempts));
    in_order.sort_by_key(|attempt| attempt.header.began);
    for attempt in in_order.into_iter().filter(|attempt| attempt.counts) {
        let (message, retried) = (attempt.message.as_deref(), earlier.entry(&attempt.header.rerun).or_default());
        let mut status = match attempt.standing {
            Standing::Retried => {
                let mut rerun = TestRerun::new(NonSuccessKind::Failure);
                rerun.set_description(message.unwrap_or_default());
                retried.push(rerun);
                continue;
            }
            Standing::Unfinished => explained(TestCaseStatus::skipped(), message.unwrap_or_default()),
            _ => outcome(message),
        };
        status.add_reruns(retried.drain(..));
        let mut case = TestCase::new(attempt.header.test.as_str(), status);
        case.set_time(attempt.duration());
        suite.add_test_case(case);
    }
    let verdict = format!("the run {}", summary.verdict());
    let problems = [&[verdict], &*summary.leaks, &*summary.errors].concat().join("\n");
    let failure = (summary.status != Some(status::CLEAN)).then_some(problems.as_str());
    suite.add_test_case(TestCase::new("the run as a whole", outcome(failure)));

    let mut report = Report::new(format!("run {}", summary.run));
    report.add_test_suite(suite);
    // quick-junit drops control characters, but XML 1.0 has no way to write these two either.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn outcome(failure: Option<&str>) -> TestCaseStatus {
    failure.map_or_else(TestCaseStatus::success, |text| {
        explained(TestCaseStatus::non_success(NonSuccessKind::Failure), text)
    })
}

fn explained(mut status: TestCaseStatus, text: &str) -> TestCaseStatus {
    status.set_message(text.lines().next().unwrap_or_default()).set_description(text);
    status
}
