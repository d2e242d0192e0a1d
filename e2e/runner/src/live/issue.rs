//! The results as Markdown, to paste into an issue.

use std::path::Path;

use sandbox_e2e_host::ui;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::util::redact::redact;
use sandbox_harness_core::util::text::strip_ansi;

use super::notebook::{self, Entry, Outcome, Subject};

/// The report on the run in `folder`. `warnings` are those of the checks before it.
pub fn of_run(folder: &Path, summary: &Summary, warnings: &[String]) -> String {
    write(&notebook::read(folder), summary, warnings)
}

fn write(entries: &[Entry], summary: &Summary, warnings: &[String]) -> String {
    let (mut differ, mut unchecked, mut hold) = (Vec::new(), Vec::new(), Vec::new());
    for Entry { subject, assumption, outcome } in entries {
        let subject = match subject {
            Subject::Cli => "CLI",
            Subject::Chart => "Chart",
            Subject::Objects => "Objects",
        };
        match outcome {
            Outcome::Holds => hold.push(format!("- {subject}: {assumption}")),
            Outcome::Differs(seen) => differ.push(format!("- {subject}: {assumption}{}", below(seen))),
            Outcome::NotChecked(why) => unchecked.push(format!("- {subject}: {assumption}{}", below(why))),
        }
    }
    let quoted = |kind: &str, texts: &[String]| Vec::from_iter(texts.iter().map(|it| format!("- {kind}{}", below(it))));
    let trouble = [quoted("Error", &summary.errors), quoted("Leak", &summary.leaks)].concat();

    let checked = ui::count(hold.len() + differ.len(), "assumption");
    let verdict = match (differ.len(), summary.command_status, trouble.len()) {
        (0, Some(0), 0) => format!("All {checked} that were checked hold."),
        (0, ..) => format!("The run did not end well. It checked {checked}."),
        (count, ..) => format!("Of {checked}, {count} did not hold."),
    };
    let mut parts = vec![format!("### `sandbox-e2e doctor --live` on {}", summary.place()), verdict, versions(summary)];
    for (heading, items) in [
        ("Assumptions that did not hold", differ),
        ("What else went wrong", trouble),
        ("Not checked", unchecked),
        ("Warnings", quoted("Warning", &[warnings, &summary.warnings].concat())),
    ] {
        parts.extend((!items.is_empty()).then(|| format!("#### {heading}\n\n{}", items.join("\n"))));
    }
    let folded =
        |items: &[String]| format!("<details><summary>What holds</summary>\n\n{}\n\n</details>", items.join("\n"));
    parts.extend((!hold.is_empty()).then(|| folded(&hold)));
    redact(&strip_ansi(&parts.join("\n\n")))
}

fn versions(summary: &Summary) -> String {
    let mut versions = summary.versions.clone();
    versions.insert("sandbox-e2e".into(), env!("CARGO_PKG_VERSION").into());
    let mut rows = vec!["| What | Version |\n|---|---|".to_owned()];
    rows.extend(versions.iter().map(|(name, version)| format!("| {name} | {version} |")));
    rows.extend(summary.images.iter().map(|image| format!("| image | `{image}` |")));
    rows.join("\n")
}

/// `text` as a block of code within a list's item. The fence is longer than any in `text`.
fn below(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(3.max(longest + 1));
    format!("\n  {fence}text\n  {}\n  {fence}", ui::indent(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_differs_comes_first_and_cannot_break_out_of_its_block() {
        let entry = |subject, assumption: &str, outcome| Entry { subject, assumption: assumption.into(), outcome };
        let entries = [
            entry(Subject::Cli, "it lists", Outcome::Holds),
            entry(Subject::Chart, "its values", Outcome::NotChecked("no release".into())),
            entry(Subject::Objects, "it has labels", Outcome::Differs("it printed:\n```\n\x1b[1mnone".into())),
        ];
        let summary = Summary { lane: "kind".into(), command_status: Some(1), ..Summary::new() };
        let text = write(&entries, &summary, &[]).replace(env!("CARGO_PKG_VERSION"), "VERSION");
        insta::assert_snapshot!(text, @r"
        ### `sandbox-e2e doctor --live` on lane kind

        Of 2 assumptions, 1 did not hold.

        | What | Version |
        |---|---|
        | sandbox-e2e | VERSION |

        #### Assumptions that did not hold

        - Objects: it has labels
          ````text
          it printed:
          ```
          none
          ````

        #### Not checked

        - Chart: its values
          ```text
          no release
          ```

        <details><summary>What holds</summary>

        - CLI: it lists

        </details>
        ");
    }

    #[test]
    fn a_run_that_was_cut_short_does_not_read_as_clean() {
        let entries = [Entry { subject: Subject::Cli, assumption: "it lists".into(), outcome: Outcome::Holds }];
        let summary = Summary { command_status: Some(137), ..Summary::new() };
        assert!(write(&entries, &summary, &[]).contains("The run did not end well. It checked 1 assumption."));
    }
}
