//! The one way to run a command, in a sandbox or through the CLI.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sandbox_harness_core::attempt::commands::request::{Expect, Input, Request};
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::util::redact::redact_arguments;

use super::running::Running;
use super::source::{self, SourceLine};
use crate::{Output, Result};

/// A command in a sandbox, from [`SandboxGuard::exec`](crate::SandboxGuard::exec), or a call of the
/// CLI, from [`Fixture::openshell`](crate::Fixture::openshell).
///
/// Await it for its [`Output`], or [`spawn`](Self::spawn) it. Either way it is on the timeline and
/// has a deadline. It fails unless it exits with status 0, and dropping it kills the CLI. Only a
/// raw `sandbox create` runs on until the test ends, because killing the CLI would not stop the create.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example(sandbox: &sandbox_harness::SandboxGuard) -> sandbox_harness::Result<()> {
/// let sorted = sandbox.exec(["sort"]).stdin("b\na\n").timeout(Duration::from_secs(10)).await?;
/// assert_eq!(sorted.stdout(), "a\nb\n");
///
/// let refused = sandbox.exec(["touch", "/etc/mine"]).fails().await?;
/// assert!(refused.stderr().contains("/etc/mine"));
/// # Ok(()) }
/// ```
#[must_use = "nothing runs until the command is awaited or spawned"]
pub struct Command {
    request: Request,
}

impl Command {
    #[track_caller]
    pub(super) fn new(request: Request) -> Self {
        Self { request }.called_from(source::of_caller())
    }

    pub(super) fn called_from(mut self, source: SourceLine) -> Self {
        self.request.source = source;
        self
    }

    /// Adds one argument, which may be a path.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds several arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.request.arguments.extend(words(arguments));
        self
    }

    /// Gives the command this input, in place of none. In a sandbox, OpenShell takes at most 4 MiB.
    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.request.input = Input::Bytes(Arc::from(input.as_ref()));
        self
    }

    /// Keeps the input open, for [`Running::send`].
    ///
    /// OpenShell gives a command in a sandbox all its input at once. So there the first read of the
    /// output ends the input, and starts the command.
    pub fn open_stdin(mut self) -> Self {
        self.request.input = Input::Open;
        self
    }

    /// Sets an environment variable. Its value is masked in messages and evidence.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variable(name.as_ref(), Some(value.as_ref().into()))
    }

    /// Hides an inherited environment variable from the CLI. A command in a sandbox inherits none.
    pub fn env_remove(self, name: impl AsRef<OsStr>) -> Self {
        self.variable(name.as_ref(), None)
    }

    /// Sets the working folder: in the sandbox for `exec`, and on this machine for the CLI.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.request.launch.folder = Some(folder.as_ref().into());
        self
    }

    /// Runs the command on a terminal. All that it prints then arrives as standard output.
    pub fn tty(mut self) -> Self {
        self.request.launch.tty = true;
        self
    }

    /// Sends the call to this replica of the gateway, from 1 to [`replicas()`](crate::faults::replicas), and not to any.
    pub fn on_replica(mut self, replica: usize) -> Self {
        self.request.replica = Some(replica);
        self
    }

    /// Sets the deadline of this command alone. When it passes, the error has the output so far.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.request.timeout = timeout;
        self
    }

    /// Expects a status other than 0: the output is returned, and success is an error.
    ///
    /// A command that could not be started in the sandbox is still an error. That includes the shell's
    /// statuses 126 and 127, so a policy test cannot pass because its image lacks `curl`.
    pub fn fails(mut self) -> Self {
        self.request.expect = Expect::Failure;
        self
    }

    /// Returns the output whatever the status. It is still an error if the sandbox could not be reached.
    pub fn any_status(mut self) -> Self {
        self.request.expect = Expect::AnyStatus;
        self
    }

    /// Starts the command, and returns while it runs.
    pub async fn spawn(self) -> Result<Running> {
        Arc::clone(self.request.context()).step(move |_| Running::start(self.request)).await
    }

    fn variable(mut self, name: &OsStr, value: Option<OsString>) -> Self {
        self.request.launch.variables.retain(|(earlier, _)| earlier != name);
        self.request.launch.variables.push((name.into(), value));
        self
    }
}

impl IntoFuture for Command {
    type Output = Result<Output>;
    type IntoFuture = BoxFuture<'static, Result<Output>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Arc::clone(self.request.context()).step(move |cancel| self.request.run(cancel)).await })
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments = redact_arguments(self.request.arguments.iter());
        f.debug_struct("Command").field("arguments", &arguments).finish_non_exhaustive()
    }
}
