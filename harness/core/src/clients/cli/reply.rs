//! Reading what the CLI printed: success, or its error as one line.

use crate::model::error::Complaint;
use crate::model::upstream::{COMPLAINTS, SUMMARIES, reason_in};
use crate::util::process::quote;
use crate::util::text::strip_ansi;
use crate::{Error, Output, Result};

/// How the CLI's report of its own error begins.
const REPORT_START: &str = "Error:   ×";

/// A call that has ended.
#[derive(Clone)]
pub struct Reply {
    pub(crate) line: String,
    pub output: Output,
}

impl Reply {
    /// The output if the exit status is 0, and otherwise an error.
    pub fn checked(self) -> Result<Output> {
        self.check().map(|()| self.output)
    }

    /// Fails unless the exit status is 0.
    pub(crate) fn check(&self) -> Result<()> {
        if self.output.success() {
            return Ok(());
        }
        let message = quote(&self.complaint().unwrap_or_else(|| self.output.text()));
        let complaint = self.kind_of_complaint();
        Err(Error::Command { command: self.line.clone(), status: self.output.status(), message, complaint })
    }

    /// A call with several reasons has a kind only if all agree. One name that was not found must not hide
    /// another that was refused.
    fn kind_of_complaint(&self) -> Complaint {
        let mut kinds = Vec::from_iter(self.output.reasons().iter().map(|reason| kind_of(reason)));
        kinds.dedup();
        if let [kind] = kinds[..] { kind } else { Complaint::Other }
    }

    /// Why the CLI itself says that the call failed, in one line.
    pub fn complaint(&self) -> Option<String> {
        Some(self.output.reasons()).filter(|reasons| !reasons.is_empty()).map(|reasons| reasons.join("; "))
    }

    /// What a process behind the CLI printed: the output without the CLI's own error, and with `status`.
    pub(crate) fn without_complaint(&self, status: Option<i32>) -> Output {
        let stderr = self.output.stderr_bytes();
        let report = self.complaint().and_then(|_| stderr.windows(6).rposition(|word| word == b"Error:"));
        Output::new(status, self.output.stdout_bytes(), &stderr[..report.unwrap_or(stderr.len())])
    }

    /// Whether the CLI's own error holds any of `phrases`.
    pub(crate) fn complains_of(&self, phrases: &[&str]) -> bool {
        self.complaint().is_some_and(|text| phrases.iter().any(|phrase| text.contains(phrase)))
    }
}

fn kind_of(reason: &str) -> Complaint {
    let after_workspace = reason.split_once("workspace '").and_then(|(_, rest)| rest.split_once('\''));
    if after_workspace.is_some_and(|(_, rest)| rest.starts_with(" not found")) {
        return Complaint::NoWorkspace;
    }
    COMPLAINTS.into_iter().find(|(phrase, _)| reason.contains(phrase)).map_or(Complaint::Other, |(_, kind)| kind)
}

impl Output {
    /// Standard output and then standard error, as text to search: without colours, and with an
    /// error from the CLI on one line, however the CLI wrapped it.
    pub fn text(&self) -> String {
        strip_ansi(self.stdout()) + &self.stderr_text()
    }

    /// The part of [`text`](Self::text) that comes from standard error.
    pub(crate) fn stderr_text(&self) -> String {
        let text = strip_ansi(self.stderr());
        match (self.report(), text.rfind(REPORT_START)) {
            (Some(report), Some(start)) => format!("{}Error: {report}\n", &text[..start]),
            _ => text,
        }
    }

    /// The CLI's report or, if that only sums up, the reasons that it printed earlier.
    fn reasons(&self) -> Vec<String> {
        let Some(report) = self.report() else { return Vec::new() };
        if !SUMMARIES.iter().any(|summary| report.starts_with(summary)) {
            return vec![report];
        }
        let earlier = Vec::from_iter(strip_ansi(self.stderr()).lines().filter_map(reason_in).map(String::from));
        if earlier.is_empty() { vec![report] } else { earlier }
    }

    /// The error that the CLI itself reported, joined into one line.
    ///
    /// The CLI exits with status 1 for its own errors, and a command in the sandbox can too. Only
    /// this report tells the two apart.
    fn report(&self) -> Option<String> {
        let stderr = (self.status() == Some(1)).then(|| strip_ansi(self.stderr()))?;
        let (_, report) = stderr.rsplit_once(REPORT_START)?;
        let mut text = String::new();
        for line in report.lines().map(str::trim) {
            let (joint, part) = match line.split_once('▶') {
                Some((_, cause)) => (": ", cause.trim()),
                // The CLI also wraps after a hyphen, as in a sandbox's name.
                None if text.is_empty() || text.ends_with('-') => ("", line.trim_start_matches('│').trim()),
                None => (" ", line.trim_start_matches('│').trim()),
            };
            if !part.is_empty() && !text.ends_with(&format!(": {part}")) {
                text.extend([joint, part]);
            }
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: i32, stderr: &str) -> Reply {
        Reply { line: "openshell sandbox list".into(), output: Output::new(Some(status), "", stderr) }
    }

    #[test]
    fn a_wrapped_error_reads_as_one_line() {
        let down = "Error:   × transport error\n  ├─▶ tcp connect error\n  ├─▶ tcp connect error\n  ╰─▶ Connection refused\n\n";
        assert_eq!(
            reply(1, down).checked().unwrap_err().to_string(),
            "`openshell sandbox list` exited with status 1: transport error: tcp connect error: Connection refused"
        );
        assert!(reply(1, "Error:   × message: \"sandbox not\n  │ found\"\n\n").complains_of(&["sandbox not found"]));
    }

    #[test]
    fn the_text_does_not_depend_on_where_the_cli_wrapped() {
        let refused = reply(1, "note\nError:   × \x1b[1mpass\x1b[0m --no-\n  │ verify to\n  │ skip\n\n");
        assert_eq!(refused.output.text(), "note\nError: pass --no-verify to skip\n");
    }

    #[test]
    fn an_error_that_only_sums_up_has_the_reasons_from_earlier_lines() {
        let missing = "\x1b[31m!\x1b[39m Failed to delete provider a: code: 'Some requested entity was not found'\n";
        let in_use = "! Failed to delete provider b: it is attached\n";
        let error = |earlier: &str| {
            reply(1, &format!("{earlier}Error:   × failed to delete 2 providers: a, b\n")).checked().unwrap_err()
        };
        assert!(error(missing).is(Complaint::NotFound));
        let both = error(&[missing, in_use].concat());
        assert!(both.is(Complaint::Other));
        assert!(both.to_string().ends_with("not found'; Failed to delete provider b: it is attached"), "{both}");
        assert!(error("").to_string().ends_with("failed to delete 2 providers: a, b"));

        let import = "Diagnostics:\n  error a.yaml 'a' already exists\nError:   × provider profile import failed\n";
        assert!(reply(1, import).complains_of(&["already exists"]));
    }

    #[test]
    fn a_failing_command_is_not_the_clis_error() {
        assert_eq!(reply(1, "Error: sandbox not found\n").complaint(), None);
        assert_eq!(reply(7, "Error:   × from a tool in the sandbox\n").complaint(), None);
        assert_eq!(reply(1, "! from a tool\nError:   × transport error\n").complaint().unwrap(), "transport error");
    }
}
