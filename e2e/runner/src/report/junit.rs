//! The run as JUnit, whatever ran its tests.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::attempt::{Attempt, Standing};
use super::findings::Findings;
use super::findings_view::junit_cases;
use crate::report::summary::Summary;
use crate::sys::status;

/// One case for each attempt, and one for the run itself, so that a leak shows as a failure.
pub fn render(summary: &Summary, attempts: &[Attempt], findings: Option<&Findings>) -> Result<String> {
    let mut suite = TestSuite::new(format!("sandbox-e2e on {}", summary.place()));
    suite.add_test_cases(findings.into_iter().flat_map(junit_cases));
    for attempt in attempts {
        let failure = attempt.message.as_deref().filter(|_| attempt.standing != Standing::Passed);
        let mut case = TestCase::new(attempt.header.test.as_str(), outcome(failure));
        case.set_time(attempt.duration());
        suite.add_test_case(case);
    }
    let problems = [vec![format!("the run {}", summary.verdict())], summary.leaks.clone(), summary.errors.clone()]
        .concat()
        .join("\n");
    suite.add_test_case(TestCase::new(
        "the run as a whole",
        outcome((summary.status != Some(status::CLEAN)).then_some(&problems)),
    ));

    let mut report = Report::new(format!("run {}", summary.run));
    report.add_test_suite(suite);
    // quick-junit drops control characters, but XML 1.0 has no way to write these two either.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn outcome(failure: Option<&str>) -> TestCaseStatus {
    let Some(text) = failure else { return TestCaseStatus::success() };
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status.set_message(text.lines().next().unwrap_or_default()).set_description(text);
    status
}
