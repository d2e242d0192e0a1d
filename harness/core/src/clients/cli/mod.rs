//! Runs the OpenShell CLI and returns what happened. Recording a call is the job of
//! [`RecordingCli`](crate::store::run_folder::recording_cli::RecordingCli), one layer up.

pub mod items;
pub mod logs;
pub mod records;
mod reply;

use std::ffi::{OsStr, OsString};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::clients::environment::Environment;
use crate::clients::explorer::Explorer;
use crate::clients::gateway::{self, PinnedGateway, Replicas};
use crate::clients::settings::Settings;
use crate::model::command_line::CommandLine;
use crate::model::item::Item;
use crate::policy::Permit;
use crate::policy::test_command::TestCommand;
use crate::util::deadline::Deadline;
use crate::util::notices::RunningCall;
use crate::util::process::{Process, quote_under, shell_line};
use crate::util::redact::redact_arguments;
use crate::util::threads::Cancel;
use crate::{Error, Output, Result};

pub use self::reply::Reply;

/// The CLI, set up for one workspace and one deadline.
#[derive(Clone)]
pub struct Cli {
    program: PathBuf,
    environment: Environment,
    gateway: PinnedGateway,
    replicas: Replicas,
    /// The one that its calls go to, if they do not go to any.
    pub(crate) replica: Option<usize>,
    /// The line of the test that makes its calls, where that is known.
    pub(crate) source: Option<&'static Location<'static>>,
    launch: Launch,
    timeout: Duration,
    deadline: Option<Deadline>,
    pub cancel: Cancel,
    pub(crate) explorer: Explorer,
}

/// How a test wants the CLI started for one of its own calls.
#[derive(Clone, Default)]
pub struct Launch {
    /// A value of `None` removes the variable.
    pub variables: Vec<(OsString, Option<OsString>)>,
    pub folder: Option<PathBuf>,
    pub tty: bool,
}

impl Launch {
    /// Whether its variables may lead the CLI to another gateway.
    pub(crate) fn names_a_gateway(&self) -> bool {
        self.variables.iter().any(|(name, _)| gateway::VARIABLES.iter().any(|known| name == known))
    }
}

/// A permit for a call of the CLI, which says what that call is.
pub(crate) trait PermittedCall {
    fn arguments(&self) -> Vec<OsString>;
}

impl PermittedCall for Permit<Item> {
    fn arguments(&self) -> Vec<OsString> {
        words(self.noun.arguments("delete", &self.name))
    }
}

impl PermittedCall for Permit<TestCommand> {
    fn arguments(&self) -> Vec<OsString> {
        TestCommand::clone(self).0
    }
}

impl Cli {
    /// Finds the CLI that `settings` name.
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut environment = settings.environment.clone();
        // Log lines would go to stdout, among the results.
        environment.unset("RUST_LOG");
        Ok(Self {
            program: settings.cli()?,
            environment,
            gateway: settings.gateway.clone(),
            replicas: settings.replicas.clone(),
            replica: None,
            source: None,
            launch: Launch::default(),
            timeout: settings.operation_timeout,
            deadline: None,
            cancel: Cancel::default(),
            explorer: Explorer::default(),
        })
    }

    /// The same CLI for another workspace.
    pub fn in_workspace(&self, workspace: &str) -> Self {
        let mut cli = self.clone();
        cli.environment.set("OPENSHELL_WORKSPACE", workspace);
        cli
    }

    /// The same CLI for one replica of the gateway.
    pub fn on_replica(&self, replica: usize) -> Result<Self> {
        Ok(match self.replicas.endpoint(replica)? {
            Some(endpoint) => Self { gateway: self.gateway.at(endpoint), replica: Some(replica), ..self.clone() },
            None => self.clone(),
        })
    }

    /// The same CLI, with one deadline for all its calls.
    pub fn by(&self, deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// The same CLI, for a call that a test has worded itself.
    pub fn launched(&self, launch: Launch) -> Self {
        Self { launch, ..self.clone() }
    }

    /// The same CLI, whose calls are killed once `cancel` is raised.
    pub(crate) fn until(&self, cancel: Cancel) -> Self {
        Self { cancel, ..self.clone() }
    }

    pub fn deadline(&self) -> Deadline {
        self.deadline.unwrap_or_else(|| Deadline::after(self.timeout))
    }

    /// Runs the CLI, and fails unless it exits with status 0.
    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.prepare(args)?.spawn()?.finish()?.checked()
    }

    /// The CLI's version, such as `0.0.111`.
    pub fn version(&self) -> Result<String> {
        Ok(self.run(["--version"])?.stdout().split_whitespace().nth(1).unwrap_or_default().to_owned())
    }

    /// The command for `args`, for a caller that manages the process itself.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.environment.command(&self.program);
        command.args(args).stdin(Stdio::null());
        if !self.launch.names_a_gateway() {
            self.gateway.apply(&mut command);
        }
        for (name, value) in &self.launch.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = &self.launch.folder {
            command.current_dir(folder);
        }
        command
    }

    /// A call that has not started yet, so that the caller can record it first. It cannot be a delete.
    pub(crate) fn prepare(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Invocation> {
        let arguments = words(args);
        match CommandLine::parse(&lossy(&arguments)).subject() {
            Some((noun, "delete", _)) => Err(Error::Invalid(format!("the delete of a {noun} needs a permit"))),
            _ => Ok(self.invocation(arguments)),
        }
    }

    /// Like [`prepare`](Self::prepare), for the call that has this `permit`.
    pub(crate) fn prepare_permitted(&self, permit: &impl PermittedCall) -> Invocation {
        self.invocation(permit.arguments())
    }

    fn invocation(&self, mut arguments: Vec<OsString>) -> Invocation {
        let line = format!("openshell {}", shell_line(redact_arguments(arguments.iter())));
        let credentials = take_credentials(&mut arguments);
        let mut command = self.command(&arguments);
        command.envs(credentials);
        let words = lossy(&arguments);
        self.explorer.before_call(&words);
        Invocation { line, words, command, cli: self.clone() }
    }
}

/// Turns each `--credential KEY=VALUE` into `--credential KEY`, which makes the CLI read the value from
/// its environment, and returns those variables. Every user of the machine can read a process's arguments.
fn take_credentials(arguments: &mut [OsString]) -> Vec<(String, String)> {
    let (mut variables, mut follows_flag) = (Vec::new(), false);
    for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
        let text = argument.to_str().unwrap_or_default().to_owned();
        let inline = text.strip_prefix("--credential=");
        let pair = inline.or(follows_flag.then_some(&text)).and_then(|pair| pair.split_once('='));
        follows_flag = text == "--credential";
        // The CLI refuses a variable that is blank, and some names would redirect the CLI itself.
        let is_the_clis = |key: &str| {
            matches!(key, "" | "PATH" | "HOME") || ["OPENSHELL_", "XDG_"].iter().any(|start| key.starts_with(start))
        };
        if let Some((key, value)) = pair.filter(|(key, value)| !value.trim().is_empty() && !is_the_clis(key.trim())) {
            *argument = text[..text.len() - value.len() - 1].into();
            variables.push((key.trim().into(), value.into()));
        }
    }
    variables
}

/// A call that is ready to start.
pub struct Invocation {
    pub(crate) command: Command,
    /// The arguments as they are, which no message or file may repeat.
    pub(crate) words: Vec<String>,
    /// The whole command line, without secrets.
    pub(crate) line: String,
    cli: Cli,
}

impl Invocation {
    pub(crate) fn spawn(self) -> Result<Call> {
        let Self { command, line, cli, words } = self;
        let creates = CommandLine::parse(&words).created_name().map(String::from);
        let place = cli.launch.folder.as_ref().map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
        let process = if cli.launch.tty { Process::spawn_on_terminal(command) } else { Process::spawn(command) };
        let process = process.map_err(Error::io(format!("run {}{place}", cli.program.display())))?;
        Ok(Call { _running: RunningCall::new(process.group(), creates), process, line, cli })
    }
}

/// A call that is under way. Dropping it kills the CLI.
pub struct Call {
    pub(crate) process: Process,
    _running: RunningCall,
    /// The whole command line, without secrets.
    pub(crate) line: String,
    cli: Cli,
}

impl Call {
    /// Waits for the CLI to exit, whatever its status.
    pub(crate) fn finish(&mut self) -> Result<Reply> {
        self.finish_while(|| ())
    }

    /// Like [`finish`](Self::finish), and calls `meanwhile` many times a second.
    pub(crate) fn finish_while(&mut self, mut meanwhile: impl FnMut()) -> Result<Reply> {
        let deadline = self.cli.deadline();
        let failed = || Error::io(format!("finish `{}`", self.line));
        let give_up = || {
            meanwhile();
            self.cli.cancel.is_cancelled()
        };
        let ended = self.process.wait(deadline, give_up).map_err(failed())?;
        if ended.is_none() {
            let printed = quote_under("it had printed", &self.process.files().recent_text().map_err(failed())?);
            return Err(deadline.missed(format!("`{}`, and killed it{printed}", self.line)).into());
        }
        let output = self.process.output().map_err(failed())?;
        Ok(Reply { line: self.line.clone(), output })
    }
}

/// Collects the words of a command line from parts of any string type.
pub fn words(parts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
    parts.into_iter().map(|part| part.as_ref().into()).collect()
}

/// `arguments` as text.
pub(crate) fn lossy(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The words `--env NAME=VALUE`.
pub fn env_flag(name: &OsStr, value: &OsStr) -> Result<[OsString; 2]> {
    if name.as_encoded_bytes().contains(&b'=') {
        return Err(Error::Invalid("the name of an environment variable cannot hold `=`".into()));
    }
    Ok(["--env".into(), [name, value].join(OsStr::new("="))])
}

/// `path` in a form that the CLI will not take for a flag.
pub fn not_a_flag(path: &Path) -> PathBuf {
    if path.as_os_str().as_encoded_bytes().starts_with(b"-") { Path::new(".").join(path) } else { path.into() }
}
