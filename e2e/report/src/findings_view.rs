//! The explorer's findings, as the page shows them and as JUnit cases.

use std::time::SystemTime;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};
use sandbox_harness_core::model::timeline::{Timeline, What};
use sandbox_harness_core::util::process::shell_line;
use serde_json::{Value, json};

use crate::chart::Axis;
use crate::findings::{Finding, Findings};
use crate::swimlane::Swimlane;

/// New findings come first.
pub fn exploration(findings: &Findings) -> Value {
    let mut in_order = Vec::from_iter(&findings.findings);
    in_order.sort_by_key(|finding| finding.known);
    json!({
        "headline": findings.headline(),
        "findings": Vec::from_iter(in_order.into_iter().map(finding_view)),
        "remarks": findings.remarks(),
        "errors": findings.errors,
    })
}

fn finding_view(finding: &Finding) -> Value {
    let timeline: Timeline = finding.timeline.iter().cloned().collect();
    let history: Vec<_> = timeline.events().iter().collect();
    let is_read = |what: &What| matches!(what, What::Request { verb, .. } if verb == "get" || verb == "list");
    let ends = [history.first(), history.iter().rfind(|event| !is_read(&event.what))];
    let [from, last] = ends.map(|event| event.map_or(SystemTime::UNIX_EPOCH, |event| event.at));
    // The long wait in which nothing changed is not drawn, except for enough to show the last state.
    let axis = Axis { from, until: last + last.duration_since(from).unwrap_or_default() / 5 };
    json!({
        "id": finding.id,
        "title": finding.title,
        "known": finding.known,
        "reproduced": finding.reproduced,
        "tries": finding.tries,
        "steps": finding.steps,
        "aftermath": finding.aftermath(),
        "replay": shell_line([&finding.replay]),
        "sandbox": finding.sandbox,
        "ticks": axis.ticks(),
        "swimlane": Swimlane::new(&history, axis, Vec::new()),
        "events": timeline.to_string(),
        "log": finding.log.join("\n"),
        "test": if finding.is_of_users_test() { "" } else { &finding.test },
    })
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
