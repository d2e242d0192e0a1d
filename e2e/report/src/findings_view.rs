//! The explorer's findings, as the page shows them and as JUnit cases.

use std::time::SystemTime;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};
use sandbox_harness_core::model::timeline::{Timeline, What};
use sandbox_harness_core::util::process::shell_line;
use serde::Serialize;

use crate::bug_report;
use crate::chart::Axis;
use crate::findings::{Finding, Findings};
use crate::swimlane::Swimlane;

#[derive(Serialize)]
pub struct Exploration<'a> {
    headline: String,
    /// New findings come first.
    findings: Vec<FindingView<'a>>,
    remarks: Vec<String>,
    errors: &'a [String],
}

#[derive(Serialize)]
struct FindingView<'a> {
    id: &'a str,
    title: &'a str,
    known: bool,
    frequency: String,
    /// The path of its bug report within the run's folder.
    bug_report: Option<String>,
    steps: &'a [String],
    aftermath: String,
    replay: String,
    sandbox: &'a str,
    ticks: Vec<String>,
    swimlane: Swimlane,
    events: String,
    log: String,
    /// The source of a regression test. It is empty if the user's own test shows the finding.
    test: &'a str,
}

impl<'a> Exploration<'a> {
    pub fn of(findings: &'a Findings) -> Self {
        let mut views = Vec::from_iter(findings.findings.iter().map(finding_view));
        views.sort_by_key(|finding| finding.known);
        Self { headline: findings.headline(), findings: views, remarks: findings.remarks(), errors: &findings.errors }
    }
}

fn finding_view(finding: &Finding) -> FindingView<'_> {
    let timeline: Timeline = finding.timeline.iter().cloned().collect();
    let history: Vec<_> = timeline.events().iter().collect();
    let is_read = |what: &What| matches!(what, What::Request { verb, .. } if verb == "get" || verb == "list");
    let ends = [history.first(), history.iter().rfind(|event| !is_read(&event.what))];
    let [from, last] = ends.map(|event| event.map_or(SystemTime::UNIX_EPOCH, |event| event.at));
    // The long wait in which nothing changed is not drawn, except for enough to show the last state.
    let axis = Axis { from, until: last + last.duration_since(from).unwrap_or_default() / 5 };
    FindingView {
        id: &finding.id,
        title: &finding.title,
        known: finding.known,
        frequency: finding.frequency(),
        bug_report: bug_report::path(finding).map(|path| path.to_string_lossy().into()),
        steps: &finding.steps,
        aftermath: finding.aftermath(),
        replay: shell_line([&finding.replay]),
        sandbox: &finding.sandbox,
        ticks: axis.ticks(),
        swimlane: Swimlane::new(&history, axis, Vec::new()),
        events: timeline.to_string(),
        log: finding.log.join("\n"),
        test: if finding.is_of_users_test() { "" } else { &finding.test },
    }
}

/// A new finding is a failure, a known one is skipped, and one that no longer occurs has passed.
pub fn junit_cases(findings: &Findings) -> impl Iterator<Item = TestCase> {
    let found = findings.findings.iter().map(|finding| {
        let failure = || TestCaseStatus::non_success(NonSuccessKind::Failure);
        let mut status = if finding.known { TestCaseStatus::skipped() } else { failure() };
        status.set_message(finding.title.as_str()).set_description(finding.describe());
        TestCase::new(finding.id.as_str(), status)
    });
    found.chain(findings.no_longer_occur.iter().map(|id| TestCase::new(id.as_str(), TestCaseStatus::success())))
}
