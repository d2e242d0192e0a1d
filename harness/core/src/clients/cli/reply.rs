//! Reading what the CLI printed: success, or its error as one line.

use crate::model::error::Complaint;
use crate::model::upstream::COMPLAINTS;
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

    fn kind_of_complaint(&self) -> Complaint {
        let text = self.complaint().unwrap_or_default();
        let after_workspace = text.split_once("workspace '").and_then(|(_, rest)| rest.split_once('\''));
        if after_workspace.is_some_and(|(_, rest)| rest.starts_with(" not found")) {
            return Complaint::NoWorkspace;
        }
        COMPLAINTS.into_iter().find(|(phrase, _)| text.contains(phrase)).map_or(Complaint::Other, |(_, kind)| kind)
    }

    /// See `Output::complaint`.
    pub fn complaint(&self) -> Option<String> {
        self.output.complaint()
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

impl Output {
    /// Standard output and then standard error, as text to search: without colours, and with an
    /// error from the CLI on one line, however the CLI wrapped it.
    pub fn text(&self) -> String {
        strip_ansi(self.stdout()) + &self.stderr_text()
    }

    /// The part of [`text`](Self::text) that comes from standard error.
    pub(crate) fn stderr_text(&self) -> String {
        let text = strip_ansi(self.stderr());
        match (self.complaint(), text.rfind(REPORT_START)) {
            (Some(complaint), Some(start)) => format!("{}Error: {complaint}\n", &text[..start]),
            _ => text,
        }
    }

    /// The error that the CLI itself reported, joined into one line.
    ///
    /// The CLI exits with status 1 for its own errors, and a command in the sandbox can too. Only
    /// this report tells the two apart.
    fn complaint(&self) -> Option<String> {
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
    fn a_failing_command_is_not_the_clis_error() {
        assert_eq!(reply(1, "Error: sandbox not found\n").complaint(), None);
        assert_eq!(reply(7, "Error:   × from a tool in the sandbox\n").complaint(), None);
    }
}
