//! What the terminal says about each test that did not pass.

use sandbox_harness_core::model::claim::commands_for_kept;
use sandbox_harness_core::util::text::shorten;

use crate::attempt::Attempt;
use crate::files;
use crate::flaky::Test;
use crate::verdict::Verdict;
use sandbox_e2e_host::ui;

const MOST_TESTS: usize = 20;
const MOST_MESSAGE_LINES: usize = 60;
const MOST_FILES: usize = 5;

const LONGEST_LINE: usize = 2000;

/// For each test that did not pass: its message, its evidence, and how to run it again.
pub fn of_run(tests: &[Test], attempts: &[Attempt]) -> Vec<String> {
    let describe = |test: &Test| match &attempts[test.examples[0]] {
        _ if test.attempts > 1 && test.failed > 0 => Some(repeated(test, "")),
        attempt => (attempt.verdict < Verdict::Retried).then(|| single(attempt)),
    };
    limited(tests.iter().filter_map(describe).collect())
}

/// The first paragraphs, and how many more there are.
pub fn limited(mut paragraphs: Vec<String>) -> Vec<String> {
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
    let own_files = files::names(&attempt.folder).filter(|name| files::is_of_the_program(name));
    lines.extend(own_files.take(MOST_FILES).map(|name| format!("  file:     {}", attempt.folder.join(name).display())));
    lines.extend(attempt.kept().into_iter().map(commands_for_kept));
    lines.push(format!("  rerun:    {}", attempt.rerun));
    lines.join("\n")
}

/// For a test with several attempts. `place` ends its first line.
pub fn repeated(test: &Test, place: &str) -> String {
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

/// A long message loses its middle, because its end may be the other side of an assertion.
fn quote(message: &str, margin: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(message.lines().map(|line| ui::indent(&shorten(line, LONGEST_LINE))));
    if let more @ 1.. = lines.len().saturating_sub(MOST_MESSAGE_LINES) {
        let head = MOST_MESSAGE_LINES / 2;
        lines.splice(head..head + more, [format!("[{more} more lines are in the report]")]);
    }
    lines.into_iter().map(|line| format!("{margin}{line}")).collect()
}
