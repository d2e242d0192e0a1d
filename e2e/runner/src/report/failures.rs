//! What the terminal says about each test that did not pass, when a run ends.

use sandbox_harness_core::util::text::shorten;

use super::attempt::{Attempt, Standing};
use super::summary::Summary;
use crate::sys::ui;

const MOST_TESTS: usize = 20;
const MOST_MESSAGE_LINES: usize = 30;

const LONGEST_LINE: usize = 1000;

/// For each test that did not pass: its message, its evidence, and how to run it again.
pub fn describe_all(attempts: &[Attempt], summary: &Summary) -> Vec<String> {
    // One that ended without `finish()` is worth a look only if something has failed.
    let worst_shown = if summary.command_status == Some(0) { Standing::Killed } else { Standing::Unfinished };
    let failed = Vec::from_iter(attempts.iter().filter(|attempt| attempt.counts && attempt.standing <= worst_shown));

    let mut paragraphs: Vec<_> = failed.iter().take(MOST_TESTS).map(|attempt| describe(attempt, summary)).collect();
    if failed.len() > MOST_TESTS {
        paragraphs.push(format!("\nand {} more, which the report has", failed.len() - MOST_TESTS));
    }
    paragraphs
}

fn describe(attempt: &Attempt, summary: &Summary) -> String {
    let heading = if attempt.standing == Standing::Unfinished { "may have failed:" } else { "failed:" };
    let mut lines = vec![format!("\n{} {}", ui::bad(heading), attempt.header.test)];
    let message = Vec::from_iter(attempt.message.as_deref().unwrap_or_default().lines());
    lines.extend(
        message.iter().take(MOST_MESSAGE_LINES).map(|line| format!("  {}", ui::indent(&shorten(line, LONGEST_LINE)))),
    );
    if message.len() > MOST_MESSAGE_LINES {
        lines.push(format!("  [{} more lines are in the report]", message.len() - MOST_MESSAGE_LINES));
    }
    lines.push(format!("  evidence: {}", attempt.folder.display()));
    lines.push(format!("  rerun:    {}", summary.rerun(&attempt.rerun)));
    lines.join("\n")
}
