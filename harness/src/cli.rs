//! The one door to the OpenShell CLI.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use crate::deadline::Deadline;
use crate::environment::Environment;
use crate::evidence::redact::{redact, redact_arguments};
use crate::evidence::tail;
use crate::process::{Process, shell_line};
use crate::settings::Settings;
use crate::threads::Cancel;
use crate::timeline::recorder::Recorder;
use crate::watchdog::{self, Tether};
use crate::{Error, Output, Result};

/// How much of a command's output an error repeats.
const MOST_QUOTED: usize = 8 << 10;

/// The CLI, set up for one workspace and one deadline. Each call lands on the test's timeline.
#[derive(Clone)]
pub struct Cli {
    program: PathBuf,
    environment: Environment,
    folder: Option<PathBuf>,
    timeout: Duration,
    deadline: Option<Deadline>,
    pub(crate) cancel: Cancel,
    pub(crate) recorder: Arc<Recorder>,
}

impl Cli {
    /// Finds the CLI that `settings` name.
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut environment = settings.environment.clone();
        // Log lines would go to stdout, among the results.
        environment.unset("RUST_LOG");
        environment.unset(watchdog::VARIABLE);
        // The CLI takes a blank value for an endpoint or a name.
        for name in ["OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_GATEWAY", "OPENSHELL_WORKSPACE"] {
            match environment.text(name) {
                Some(value) => environment.set(name, value),
                None => environment.unset(name),
            }
        }
        Ok(Self {
            program: settings.cli()?,
            environment,
            folder: None,
            timeout: settings.operation_timeout,
            deadline: None,
            cancel: Cancel::default(),
            recorder: Arc::default(),
        })
    }

    /// The same CLI for another workspace.
    pub fn in_workspace(&self, workspace: &str) -> Self {
        let mut cli = self.clone();
        cli.environment.set("OPENSHELL_WORKSPACE", workspace);
        cli
    }

    /// The same CLI, with one deadline for all its calls.
    pub fn by(&self, deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    pub(crate) fn in_folder(&self, folder: &Path) -> Self {
        Self { folder: Some(folder.into()), ..self.clone() }
    }

    pub(crate) fn until(&self, cancel: Cancel) -> Self {
        Self { cancel, ..self.clone() }
    }

    pub(crate) fn recording(&self, recorder: Arc<Recorder>) -> Self {
        Self { recorder, ..self.clone() }
    }

    pub(crate) fn deadline(&self) -> Deadline {
        self.deadline.unwrap_or_else(|| Deadline::after(self.timeout))
    }

    /// Runs the CLI, and fails unless it exits with status 0.
    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.start(args, Stdio::null())?.finish()?.checked()
    }

    /// The command for `args`, for a caller that manages the process itself.
    pub(crate) fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.environment.command(&self.program);
        command.args(args).stdin(Stdio::null());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }

    pub(crate) fn start(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>, stdin: Stdio) -> Result<Call> {
        let mut command = self.command(args);
        command.stdin(stdin);
        let words = redact_arguments(command.get_args());
        let line = format!("openshell {}", shell_line(&words));
        let span = tracing::info_span!(parent: &self.recorder.span, "cli", command = line);
        let number = self.recorder.called(&words, &line);
        let process = Process::spawn(command).map_err(Error::io(format!("run {}", self.program.display())))?;
        Ok(Call { _tether: Tether::new(process.group()), process, line, number, span, cli: self.clone() })
    }
}

/// A call that is under way. Dropping it kills the CLI.
pub(crate) struct Call {
    pub(crate) process: Process,
    _tether: Tether,
    line: String,
    number: u64,
    span: tracing::Span,
    cli: Cli,
}

impl Call {
    /// Waits for the CLI to exit, whatever its status.
    pub(crate) fn finish(mut self) -> Result<Reply> {
        let deadline = self.cli.deadline();
        let failed = || Error::io(format!("finish `{}`", self.line));
        let ended = self.process.wait(deadline, || self.cli.cancel.is_cancelled()).map_err(failed())?;
        let output = self.process.output().map_err(failed())?;
        if ended.is_none() {
            return Err(deadline.missed(format!("`{}`, and killed it", self.line)));
        }
        Ok(Reply { line: self.line.clone(), output })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let output = self.process.output().ok();
        self.span.in_scope(|| tracing::info!(status = output.as_ref().and_then(Output::status), "returned"));
        self.cli.recorder.returned(self.number, output.as_ref());
    }
}

/// A call that has ended.
pub(crate) struct Reply {
    pub(crate) line: String,
    pub(crate) output: Output,
}

impl Reply {
    pub(crate) fn checked(self) -> Result<Output> {
        if self.output.success() {
            return Ok(self.output);
        }
        let said = self.complaint().unwrap_or_else(|| strip_ansi_escapes::strip_str(self.output.combined()));
        let message = tail(redact(&said).trim(), MOST_QUOTED).into_owned();
        Err(Error::Command { command: self.line, status: self.output.status(), message })
    }

    /// The CLI's own error, on one line. It tells a failure of the gateway from a command in the
    /// sandbox that exits with status 1.
    pub(crate) fn complaint(&self) -> Option<String> {
        let stderr = (self.output.status() == Some(1)).then(|| strip_ansi_escapes::strip_str(self.output.stderr()))?;
        let (_, report) = stderr.rsplit_once("Error:   ×")?;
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

    /// Whether the CLI's own error holds any of `phrases`.
    pub(crate) fn complains_of(&self, phrases: &[&str]) -> bool {
        self.complaint().is_some_and(|text| phrases.iter().any(|phrase| text.contains(phrase)))
    }
}

/// Collects the words of a command line from parts of any string type.
pub(crate) fn words(parts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
    parts.into_iter().map(|part| part.as_ref().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(status: i32, stderr: &str) -> Reply {
        Reply { line: "openshell sandbox list".into(), output: Output::new(status, "", stderr) }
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
    fn a_failing_command_is_not_the_clis_error() {
        assert_eq!(reply(1, "Error: sandbox not found\n").complaint(), None);
        assert_eq!(reply(7, "Error:   × from a tool in the sandbox\n").complaint(), None);
    }
}
