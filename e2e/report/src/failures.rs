//! What the terminal says about each test that did not pass.

use std::collections::BTreeMap;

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
const MOST_NAMES: usize = 3;

const LONGEST_LINE: usize = 2000;

/// For each test that did not pass: its message, its evidence, and how to run it again.
pub fn of_run(tests: &[Test], attempts: &[Attempt]) -> Vec<String> {
    let (mut paragraphs, mut undecided) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for test in tests {
        let attempt = &attempts[test.examples[0]];
        match attempt.verdict {
            _ if test.attempts > 1 && test.failed > 0 => paragraphs.push(repeated(test, "")),
            Verdict::Unknown => undecided.entry(message(attempt)).or_default().push(attempt),
            Verdict::Failed | Verdict::CutOff | Verdict::Running => paragraphs.push(single(attempt)),
            Verdict::Retried | Verdict::Passed => {}
        }
    }
    paragraphs.extend(undecided.iter().map(|(message, attempts)| match attempts[..] {
        [attempt] => single(attempt),
        _ => together(message, attempts),
    }));
    limited(paragraphs)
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
    lines.extend(quote(message(attempt), "  "));
    lines.push(format!("  evidence: {}", attempt.folder.display()));
    let own_files = files::names(&attempt.folder).filter(|name| files::is_of_the_program(name));
    lines.extend(own_files.take(MOST_FILES).map(|name| format!("  file:     {}", attempt.folder.join(name).display())));
    lines.extend(attempt.kept().into_iter().map(commands_for_kept));
    lines.push(format!("  rerun:    {}", attempt.rerun));
    lines.join("\n")
}

/// For tests that lack a verdict for the same reason, as all do when a suite fails and writes no JUnit file.
fn together(message: &str, attempts: &[&Attempt]) -> String {
    let heading = format!("{}:", Verdict::Unknown);
    let names = Vec::from_iter(attempts.iter().take(MOST_NAMES).map(|attempt| attempt.title.as_str())).join(", ");
    let mut lines = vec![format!("\n{} {} tests, such as {names}", ui::bad(heading), attempts.len())];
    lines.extend(quote(message, "  "));
    lines.push("  The report has the evidence of each.".into());
    lines.extend(attempts.iter().flat_map(|attempt| attempt.kept()).map(commands_for_kept));
    lines.join("\n")
}

fn message(attempt: &Attempt) -> &str {
    attempt.message.as_deref().unwrap_or_default()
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
