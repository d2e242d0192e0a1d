//! The run as JUnit, whatever ran its tests.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite};
use sandbox_e2e_host::status;
use sandbox_harness_core::model::timeline::What;

use crate::attempt::Attempt;
use crate::findings::Findings;
use crate::findings_view::junit_cases;
use crate::summary::Summary;
use crate::verdict::Verdict;

/// The class of the cases that are no test of the user's.
const OWN_CLASS: &str = "sandbox-e2e";

/// A JUnit file, with a suite for each run.
pub struct Junit {
    report: Report,
    /// How many cases have had each class and name. Of several that have the same, GitLab keeps one.
    names: HashMap<(String, String), usize>,
}

impl Junit {
    pub fn new(name: String) -> Self {
        Self { report: Report::new(name), names: HashMap::new() }
    }

    /// Adds one case for each attempt, with those that it retries inside it. `suffix` ends the name of each case.
    pub fn add_run(
        &mut self,
        name: String,
        suffix: &str,
        summary: &Summary,
        attempts: &[Attempt],
        findings: Option<&Findings>,
    ) {
        let own_cases = findings.into_iter().flat_map(junit_cases).chain(whole_run(summary, attempts, findings));
        let own_cases = own_cases.map(|case| (OWN_CLASS.to_owned(), case));
        let mut suite = TestSuite::new(name);
        for (class, mut case) in test_cases(attempts).into_iter().chain(own_cases) {
            let name = format!("{}{suffix}", case.name.as_str());
            let round = self.names.entry((class.clone(), name.clone())).or_default();
            *round += 1;
            case.name = if *round == 1 { name } else { format!("{name} ({round})") }.into();
            case.set_classname(class);
            suite.add_test_case(case);
        }
        self.report.add_test_suite(suite);
    }

    pub fn render(&self) -> Result<String> {
        // quick-junit drops control characters, but XML 1.0 has no way to write these two either.
        Ok(self.report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
    }
}

/// Each with its class.
fn test_cases(attempts: &[Attempt]) -> Vec<(String, TestCase)> {
    let mut in_order = Vec::from_iter(attempts.iter().filter(|attempt| attempt.counts));
    in_order.sort_by_key(|attempt| attempt.header.began);
    let (mut cases, mut retries) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for Attempt { header, verdict, message, duration, .. } in in_order {
        let (message, retried) = (message.as_deref().unwrap_or_default(), retries.entry(&header.rerun).or_default());
        let mut status = match verdict {
            Verdict::Retried => {
                let mut rerun = TestRerun::new(NonSuccessKind::Failure);
                rerun.set_description(message);
                retried.push(rerun);
                continue;
            }
            Verdict::Passed => TestCaseStatus::success(),
            Verdict::Failed | Verdict::CutOff => explained(NonSuccessKind::Failure, message),
            Verdict::Unknown | Verdict::Running => explained(NonSuccessKind::Error, message),
        };
        status.set_type(verdict.to_string()).add_reruns(retried.drain(..));
        let mut case = TestCase::new(header.test.as_str(), status);
        case.set_time(*duration);
        cases.push((header.class(), case));
    }
    cases
}

/// A case for the run itself, so that the file has a failure whenever the run has one. It is left out if the other
/// cases say all that went wrong.
fn whole_run(summary: &Summary, attempts: &[Attempt], findings: Option<&Findings>) -> Option<TestCase> {
    let name = "the run as a whole";
    if summary.status == Some(status::CLEAN) {
        return Some(TestCase::new(name, TestCaseStatus::success()));
    }
    let not_passed = Vec::from_iter(attempts.iter().filter(|attempt| attempt.verdict < Verdict::Retried));
    let events = not_passed.iter().flat_map(|attempt| attempt.timeline.events());
    let told = HashSet::<&String>::from_iter(events.filter_map(|event| match &event.what {
        What::Leaked { why } => Some(why),
        _ => None,
    }));
    let leaks = summary.leaks.iter().filter(|leak| !told.contains(leak));
    let known = HashSet::<&String>::from_iter(attempts.iter().flat_map(|attempt| &attempt.header.listed_as));
    let others = summary.failure_lists.iter().flat_map(|list| &list.names).filter(|name| !known.contains(name));
    let others = others.map(|name| format!("test {name}, which does not use the harness, failed"));
    let problems = Vec::from_iter(leaks.chain(&summary.errors).cloned().chain(others));

    let has_a_failure = !not_passed.is_empty() || findings.is_some_and(|findings| findings.new_findings() > 0);
    let has_ended = summary.status.is_some_and(|status| status != status::INTERRUPTED);
    if has_a_failure && has_ended && problems.is_empty() {
        return None;
    }
    let lines = [vec![format!("the run {}", summary.verdict())], problems].concat();
    Some(TestCase::new(name, explained(NonSuccessKind::Failure, &lines.join("\n"))))
}

fn explained(kind: NonSuccessKind, text: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status.set_message(text.lines().next().unwrap_or_default()).set_description(text);
    status
}
