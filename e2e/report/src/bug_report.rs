//! One finding as Markdown that can be pasted into an issue.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sandbox_harness_core::model::faults::rules::expectation;
use sandbox_harness_core::model::timeline::Timeline;

use crate::findings::{FOLDER, Finding};
use crate::summary::Summary;

/// Its path within the run's folder, which may have been moved since the run.
pub fn path(finding: &Finding) -> Option<PathBuf> {
    Some(Path::new(FOLDER).join(finding.bug_report().file_name()?))
}

pub fn save(folder: &Path, finding: &Finding, summary: &Summary) -> Result<()> {
    let Some(path) = path(finding) else { return Ok(()) };
    std::fs::create_dir_all(folder.join(FOLDER))?;
    crate::save(folder.join(path), render(finding, summary)).map(drop)
}

fn render(finding: &Finding, summary: &Summary) -> String {
    let mut versions = vec![format!("run on {}", summary.place())];
    versions.extend(summary.versions.iter().map(|(part, version)| format!("{part}: {version}")));
    versions.extend(summary.images.iter().map(|image| format!("image: {image}")));
    let steps = Vec::from_iter((1..).zip(&finding.steps).map(|(number, step)| format!("{number}. {step}")));
    let events = Timeline::from_iter(finding.timeline.iter().cloned()).to_string();

    let mut parts = vec![
        format!("# {}", finding.title),
        format!("`sandbox-e2e explore` found this as `{}`, and saw it {}.", finding.id, finding.frequency()),
        section("Versions", "text", &versions.join("\n")),
        section("Steps", "text", &steps.join("\n")),
        format!("## Expected\n\n{}", expectation(&finding.rule).unwrap_or(&finding.rule)),
        section("Actual state", "text", &finding.aftermath()),
        section("What happened", "text", &events),
    ];
    if !finding.log.is_empty() {
        parts.push(section("The gateway's log lines about the sandbox", "text", &finding.log.join("\n")));
    }
    if !finding.is_of_users_test() {
        parts.push(section("Regression test, for `sandbox-e2e run --faults`", "rust", &finding.test));
    }
    parts.join("\n\n") + "\n"
}

/// A heading, and `text` in a fence that nothing in it can close.
fn section(heading: &str, language: &str, text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("## {heading}\n\n{fence}{language}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_what_a_maintainer_asks_for_and_a_log_line_stays_text() {
        let finding = Finding {
            id: "stop.conflict.settles".into(),
            rule: "settles".into(),
            steps: vec!["create".into(), "stop".into()],
            test: "tests::stops".into(),
            log: vec!["``` @everyone".into()],
            reproduced: 2,
            tries: 3,
            ..Finding::default()
        };
        let summary = Summary { versions: [("gateway".into(), "0.0.111".into())].into(), ..Summary::default() };
        let text = render(&finding, &summary);
        for part in [
            "saw it 2 of 3 times, so it is a race.",
            "gateway: 0.0.111\n",
            "1. create\n2. stop\n",
            "## Expected\n\nThe sandbox comes to rest",
            "## Actual state\n\n```text\nno record, no resource, no Pod\n```",
            "````text\n``` @everyone\n````",
        ] {
            assert!(text.contains(part), "{part}: {text}");
        }
        assert!(!text.contains("Regression test"));
    }
}
