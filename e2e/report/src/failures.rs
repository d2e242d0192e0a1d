//! What the terminal says about each test that did not pass.

use sandbox_harness_core::util::text::shorten;

use crate::attempt::Attempt;
use crate::flaky::Test;
use crate::runs::{OnLane, Runs};
use crate::verdict::Verdict;
use sandbox_e2e_host::ui;

const MOST_TESTS: usize = 20;
const MOST_MESSAGE_LINES: usize = 30;

const LONGEST_LINE: usize = 1000;

/// For each test that did not pass: its message, its evidence, and how to run it again.
pub fn of_run(tests: &[Test], attempts: &[Attempt]) -> Vec<String> {
    let describe = |test: &Test| match &attempts[test.examples[0]] {
        _ if test.attempts > 1 && test.failed > 0 => Some(repeated(test, "")),
        attempt => (attempt.verdict < Verdict::Retried).then(|| single(attempt)),
    };
    limited(tests.iter().filter_map(describe).collect())
}

/// The same for several runs, with each test's rate on every lane.
pub fn of_runs(runs: &Runs) -> Vec<String> {
    let on_lane = |OnLane { lane, test }: &OnLane| match test.failed {
        0 => format!("\n{} {} on {lane}", test.name, test.rate),
        _ => repeated(test, &format!(" on {lane}")),
    };
    limited(runs.tests.iter().map(|lanes| Vec::from_iter(lanes.iter().map(on_lane)).join("\n")).collect())
}

fn limited(mut paragraphs: Vec<String>) -> Vec<String> {
    if let more @ 1.. = paragraphs.len().saturating_sub(MOST_TESTS) {
        paragraphs.splice(MOST_TESTS.., [format!("\nand {more} more, which the report has")]);
    }
    paragraphs
}

fn single(attempt: &Attempt) -> String {
    let heading = format!("{}:", attempt.verdict);
    let mut lines = vec![format!("\n{} {}", ui::bad(heading), attempt.title)];
    lines.extend(quote(attempt.message.as_deref().unwrap_or_default(), "  "));
    lines.push(format!("  evidence: {}", attempt.folder.display()));
    lines.push(format!("  rerun:    {}", attempt.rerun));
    lines.join("\n")
}

fn repeated(test: &Test, place: &str) -> String {
    let heading = if test.is_flaky() { "flaky:" } else { "failed:" };
    let mut lines = vec![format!("\n{} {} {}{place}", ui::bad(heading), test.name, test.rate)];
    for cause in &test.causes {
        lines.push(format!("  {}", cause.heading));
        lines.extend(quote(&cause.message, "    "));
        let differences = cause.comparison.differences.iter();
        lines.extend(differences.map(|found| format!("    differs:  {} ({})", found.fact, found.counts)));
        lines.extend(cause.comparison.otherwise.map(|reason| format!("    compared: {reason}")));
        lines.extend(cause.evidence.first().map(|folder| format!("    evidence: {folder}")));
    }
    lines.push(format!("  rerun:    {}", test.rerun));
    lines.join("\n")
}

fn quote(message: &str, margin: &str) -> Vec<String> {
    let lines = message.lines().take(MOST_MESSAGE_LINES).map(|line| ui::indent(&shorten(line, LONGEST_LINE)));
    let more = message.lines().count().saturating_sub(MOST_MESSAGE_LINES);
    let more = (more > 0).then(|| format!("[{more} more lines are in the report]"));
    lines.chain(more).map(|line| format!("{margin}{line}")).collect()
}
