//! Carrying out a test's command: building the CLI call, and judging how it ended.

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::unix::fs::FileExt;
use std::panic::Location;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use super::raw_call::RawCall;
use crate::attempt::context::TestContext;
use crate::attempt::jobs::Job;
use crate::attempt::sandbox::clues::looks_denied;
use crate::attempt::sandbox::{TrackedSandbox, main_process};
use crate::clients::cli::{Launch, Reply, env_flag, lossy, not_a_flag, words};
use crate::model::command_line::CommandLine;
use crate::model::item::Noun;
use crate::policy::Permit;
use crate::policy::test_command::TestCommand;
use crate::store::run_folder::recording_cli::RecordedCall;
use crate::util::deadline::Deadline;
use crate::util::process::{quote_under, unnamed_file};
use crate::util::redact::{note_variable, remember_secret};
use crate::util::threads::Cancel;
use crate::{Error, Output, Result};

/// A command with all its options.
#[derive(Clone)]
pub struct Request {
    pub target: Recipient,
    pub arguments: Vec<OsString>,
    pub input: Input,
    /// For `sandbox exec` these become flags, so that they apply in the sandbox.
    pub launch: Launch,
    pub replica: Option<usize>,
    pub timeout: Duration,
    pub expect: Expect,
    /// The line of the test that made the command.
    pub source: Option<&'static Location<'static>>,
}

/// What the arguments are given to.
#[derive(Clone)]
pub enum Recipient {
    /// The CLI.
    Cli(Arc<TestContext>),
    /// The CLI, in a sandbox's workspace and only while that sandbox exists.
    CliAbout(Arc<TrackedSandbox>),
    /// `sandbox exec`.
    Exec(Arc<TrackedSandbox>),
}

#[derive(Clone)]
pub enum Input {
    None,
    Bytes(Arc<[u8]>),
    Open,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Success,
    Failure,
    AnyStatus,
}

impl Request {
    pub fn new(target: Recipient, arguments: Vec<OsString>, timeout: Duration) -> Self {
        let (input, expect) = (Input::None, Expect::Success);
        Self { target, arguments, input, launch: Launch::default(), replica: None, timeout, expect, source: None }
    }

    /// Runs the command to its end, or until `cancel` is raised.
    pub fn run(&self, cancel: Cancel) -> Result<Output> {
        if self.is_a_create() {
            let (job, _open_input) = self.spawn()?;
            return self.judge(job.wait().clone()?);
        }
        let run = || {
            let (raw, permit) = self.look_first()?;
            let (call, _open_input) = self.start(&permit, cancel)?;
            self.judge(raw.end(call.finish())?)
        };
        match self.sandbox() {
            Some(sandbox) => sandbox.during_its_test(run),
            None => run(),
        }
    }

    /// Whether this is a raw `sandbox create`, which runs on when the test stops waiting for it.
    /// Killing the CLI would not stop the create, only hide that it is still in flight.
    pub fn is_a_create(&self) -> bool {
        matches!(CommandLine::parse(&self.words_for_the_cli()).subject(), Some((Noun::Sandbox, "create", _)))
    }

    fn words_for_the_cli(&self) -> Vec<String> {
        if matches!(self.target, Recipient::Exec(_)) { Vec::new() } else { lossy(&self.arguments) }
    }

    /// Sees to it that the call reaches no successor of the sandbox, and that what it makes is followed.
    /// Returns the permit for the call too, whose deletes take only what is the test's.
    fn look_first(&self) -> Result<(RawCall, Permit<TestCommand>)> {
        if let Some(sandbox) = self.sandbox() {
            sandbox.during_its_test(|| sandbox.check_name(Deadline::after(self.timeout)))?;
        }
        let given = self.launch.variables.iter().find(|(name, _)| name == "OPENSHELL_WORKSPACE");
        let workspace = match (given, self.sandbox()) {
            (Some((_, value)), _) => value.as_ref().map_or("default".into(), |value| value.to_string_lossy()),
            (None, Some(sandbox)) => sandbox.workspace.as_str().into(),
            (None, None) => self.context().settings().workspace.as_str().into(),
        };
        if self.is_a_create() {
            self.context().process.check_can_be_audited()?;
        }
        let raw = RawCall::begin(self.context(), &self.words_for_the_cli(), &workspace)?;
        let arguments = match &self.target {
            Recipient::Exec(sandbox) => self.exec_arguments(&sandbox.name)?,
            _ => self.arguments.clone(),
        };
        Ok((raw, self.context().vet(&arguments, &workspace, &self.launch)?))
    }

    /// Starts the command in the background. For [`Input::Open`], it also returns the input's pipe.
    pub fn spawn(&self) -> Result<(Arc<Job>, Option<PipeWriter>)> {
        let (cancel, (raw, permit)) = (Cancel::default(), self.look_first()?);
        let (mut call, input) = self.start(&permit, cancel.clone())?;
        let (line, files) = (call.line().to_owned(), call.process().files());
        Ok((self.context().jobs.add(line, files, cancel, move || raw.end(call.finish())), input))
    }

    /// The output if the command ended as expected, and otherwise an error that says how it did end.
    pub fn judge(&self, reply: Reply) -> Result<Output> {
        let cli_failed = reply.complaint().is_some();
        let in_sandbox = matches!(self.target, Recipient::Exec(_));
        let ran = reply.output.status().is_some() && !(in_sandbox && cli_failed);
        if let Recipient::Exec(sandbox) = &self.target {
            let surprise = self.expect == Expect::Success && !reply.output.success();
            let suspect = ran && self.expect != Expect::Failure && (surprise || looks_denied(&reply));
            sandbox.clues.command_ended(&reply.line, self.expect == Expect::Failure, suspect);
        }
        let result = match self.expect {
            Expect::Failure if reply.output.success() => Err(Error::Failed(format!(
                "`{}` was expected to fail, but exited with status 0{}",
                reply.line,
                quote_under("it printed", &reply.output.text())
            ))),
            Expect::Failure if ran && self.never_started(&reply.output) => Err(Error::Failed(format!(
                "`{}` was expected to fail, but it could not even be started (status {}){}",
                reply.line,
                reply.output.status().unwrap_or_default(),
                quote_under("it printed", &reply.output.text())
            ))),
            Expect::Failure | Expect::AnyStatus if ran => Ok(reply.output),
            _ => reply.checked(),
        };
        match self.sandbox() {
            Some(sandbox) if cli_failed => result.map_err(|error| main_process::blame(sandbox, error)),
            _ => result,
        }
    }

    /// The supervisor runs a command through a shell, which has a status for a program that it cannot
    /// find and one for a file that it cannot run.
    fn never_started(&self, output: &Output) -> bool {
        let has_folder =
            self.launch.folder.is_some() || self.words_for_the_cli().iter().any(|word| word.starts_with("--workdir"));
        let lacks_folder = has_folder && output.stderr().lines().last().is_some_and(|line| line.contains("cd: "));
        matches!(output.status(), Some(126 | 127)) || lacks_folder
    }

    fn start(&self, permit: &Permit<TestCommand>, cancel: Cancel) -> Result<(RecordedCall, Option<PipeWriter>)> {
        let cli = self.sandbox().map_or_else(|| self.context().cli.clone(), TrackedSandbox::cli);
        let cli =
            cli.on_replica(self.replica)?.by(Deadline::after(self.timeout)).until(cancel).called_from(self.source);
        let (stdin, pipe) = self.stdin().map_err(Error::io("prepare the command's input"))?;
        let call = match &self.target {
            Recipient::Exec(_) => cli.start_permitted(permit, stdin)?,
            _ if self.launch.tty && !matches!(self.input, Input::None) => {
                return Err(Error::Invalid("the CLI cannot have both `tty` and input".into()));
            }
            _ => {
                self.mask_variables();
                cli.with(|client| client.launched(self.launch.clone())).start_permitted(permit, stdin)?
            }
        };
        Ok((call, pipe))
    }

    fn exec_arguments(&self, sandbox: &str) -> Result<Vec<OsString>> {
        let mut arguments =
            words(["sandbox", "exec", "--name", sandbox, if self.launch.tty { "--tty" } else { "--no-tty" }]);
        for (name, value) in &self.launch.variables {
            arguments.extend(value.as_ref().map(|value| env_flag(name, value)).transpose()?.into_iter().flatten());
        }
        if let Some(folder) = &self.launch.folder {
            arguments.extend(["--workdir".into(), not_a_flag(folder).into()]);
        }
        arguments.push("--".into());
        arguments.extend(self.arguments.iter().cloned());
        Ok(arguments)
    }

    /// The CLI reads credentials from its environment. Variables that only say where things are stay legible.
    fn mask_variables(&self) {
        let words = self.words_for_the_cli();
        let given = self.launch.variables.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        for (name, value) in given.map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy())) {
            let is_credential = words.windows(2).any(|pair| pair[0] == "--credential" && pair[1] == name)
                || words.contains(&format!("--credential={name}"));
            let places = ["OPENSHELL_GATEWAY", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_WORKSPACE", "HOME", "PATH"];
            if is_credential {
                remember_secret(&value, Some(&name));
            } else if !places.contains(&&*name) && !name.starts_with("XDG_") {
                note_variable(&name, &value);
            }
        }
    }

    /// Given input goes into a file, so that nothing has to feed it to the CLI.
    fn stdin(&self) -> io::Result<(Stdio, Option<PipeWriter>)> {
        match &self.input {
            Input::None => Ok((Stdio::null(), None)),
            Input::Bytes(bytes) => {
                let file = unnamed_file()?;
                file.write_all_at(bytes, 0)?;
                Ok((file.into(), None))
            }
            Input::Open => io::pipe().map(|(reader, writer)| (reader.into(), Some(writer))),
        }
    }

    fn sandbox(&self) -> Option<&TrackedSandbox> {
        match &self.target {
            Recipient::Cli(_) => None,
            Recipient::CliAbout(sandbox) | Recipient::Exec(sandbox) => Some(sandbox),
        }
    }

    pub fn context(&self) -> &Arc<TestContext> {
        match &self.target {
            Recipient::Cli(context) => context,
            Recipient::CliAbout(sandbox) | Recipient::Exec(sandbox) => &sandbox.context,
        }
    }
}
