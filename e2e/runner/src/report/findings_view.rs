//! The explorer's findings, as the page shows them and as JUnit cases.

use std::time::SystemTime;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};
use sandbox_harness::timeline::{Timeline, What};
use sandbox_harness_core::util::process::shell_line;
use serde::Serialize;

use super::chart::Axis;
use super::findings::{Finding, Findings};
use super::swimlane::Swimlane;

#[derive(Serialize)]
pub struct Exploration {
    headline: String,
    findings: Vec<FindingView>,
    remarks: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct FindingView {
    id: String,
    title: String,
    known: bool,
    reproduced: usize,
    tries: usize,
    steps: Vec<String>,
    aftermath: String,
    replay: String,
    sandbox: String,
    ticks: Vec<String>,
    swimlane: Swimlane,
    events: String,
    log: String,
    test: String,
}

impl Exploration {
    /// New findings come first.
    pub fn new(findings: &Findings) -> Self {
        let mut views: Vec<_> = findings.findings.iter().map(FindingView::new).collect();
        views.sort_by_key(|view| view.known);
        Self {
            headline: findings.headline(),
            findings: views,
            remarks: findings.remarks(),
            errors: findings.errors.clone(),
        }
    }
}

impl FindingView {
    fn new(finding: &Finding) -> Self {
        let timeline: Timeline = finding.timeline.iter().cloned().collect();
        let history: Vec<_> = timeline.events().iter().collect();
        let is_read = |what: &What| matches!(what, What::Request { verb, .. } if verb == "get" || verb == "list");
        let ends = [history.first(), history.iter().rfind(|event| !is_read(&event.what))];
        let [from, last] = ends.map(|event| event.map_or(SystemTime::UNIX_EPOCH, |event| event.at));
        // The long wait in which nothing changed is not drawn, except for enough to show the last state.
        let axis = Axis { from, until: last + last.duration_since(from).unwrap_or_default() / 5 };
        Self {
            id: finding.id.clone(),
            title: finding.title.clone(),
            known: finding.known,
            reproduced: finding.reproduced,
            tries: finding.tries,
            steps: finding.steps.clone(),
            aftermath: finding.aftermath(),
            replay: shell_line([&finding.replay]),
            sandbox: finding.sandbox.clone(),
            ticks: axis.ticks(),
            swimlane: Swimlane::new(&history, axis, Vec::new()),
            events: timeline.to_string(),
            log: finding.log.join("\n"),
            test: finding.test.clone(),
        }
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
