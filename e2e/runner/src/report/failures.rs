//! What the terminal says about each test that did not pass, when a run ends.

use std::path::Path;

use super::attempt::{Attempt, Standing};
use super::summary::Summary;
use crate::sys::ui;

const MOST_TESTS: usize = 20;
const MOST_MESSAGE_LINES: usize = 30;

/// For each failed test of the run in `folder`: its message, its evidence, and how to run it again.
pub fn failures(folder: &Path, summary: &Summary) -> Vec<String> {
    // The report has warned about unreadable folders already.
    let mut scratch = Summary { command_status: summary.command_status, ..Summary::default() };
    let mut failed = Attempt::read_all(folder, &mut scratch);
    failed.retain(|attempt| attempt.standing != Standing::Passed);

    let mut paragraphs: Vec<_> = failed.iter().take(MOST_TESTS).map(|attempt| describe(attempt, summary)).collect();
    if failed.len() > MOST_TESTS {
        paragraphs.push(format!("\nand {} more, which the report has", failed.len() - MOST_TESTS));
    }
    paragraphs
}

fn describe(attempt: &Attempt, summary: &Summary) -> String {
    let mut lines = vec![format!("\n{} {}", ui::bad("failed:"), attempt.header.test)];
    let message = Vec::from_iter(attempt.message.as_deref().unwrap_or_default().lines());
    lines.extend(message.iter().take(MOST_MESSAGE_LINES).map(|line| format!("  {line}")));
    if message.len() > MOST_MESSAGE_LINES {
        lines.push(format!("  [{} more lines are in the report]", message.len() - MOST_MESSAGE_LINES));
    }
    lines.push(format!("  evidence: {}", attempt.folder.display()));
    lines.push(format!("  rerun:    {}", summary.rerun(&attempt.header.rerun)));
    lines.join("\n")
}
