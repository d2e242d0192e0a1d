//! The guard: a sandbox's operations, and its removal on `Drop`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use sandbox_harness_core::attempt::Attempt;
use sandbox_harness_core::attempt::commands::request::{Recipient, Request};
use sandbox_harness_core::attempt::sandbox::{TrackedSandbox, objects, startup};
use sandbox_harness_core::clients::cli::{not_a_flag, words};
use sandbox_harness_core::store::run_folder::recording_cli::RecordingCli;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::off_thread;
use sandbox_harness_core::util::warn;

use super::command::Command;
use super::condition::Condition;
use super::policy::{Policy, PolicyText};
use super::source::{self, SourceLine};
use crate::{Error, Output, Record, Result};

/// A handle to a sandbox, which is removed when the handle is dropped.
///
/// `Drop` blocks until the gateway's record and the Sandbox resource are both confirmed gone, for
/// at most `SANDBOX_E2E_DELETE_TIMEOUT`. It needs no runtime. A failure goes to the
/// [`Fixture`](crate::Fixture), or panics where there is none, though never while unwinding.
///
/// If `Drop` never runs, the fixture removes the sandbox, or else the watchdog does once the
/// process has ended. The [crate's front page](crate#when-cleanup-cannot-happen) says where that
/// guarantee ends.
///
/// Every operation has a deadline, and dropping its future kills the CLI. Once the guard's test has
/// ended, each fails and names that test. Several tests can use a [shared](crate::SandboxBuilder::shared) sandbox.
#[must_use = "dropping the guard removes the sandbox"]
pub struct SandboxGuard {
    pub(crate) sandbox: Arc<TrackedSandbox>,
    timeout: Duration,
    pub(super) create_output: Output,
    /// Without a fixture, the attempt lasts as long as its guards do.
    _attempt: Arc<Attempt>,
}

impl SandboxGuard {
    pub(crate) fn new(attempt: Arc<Attempt>, sandbox: Arc<TrackedSandbox>, timeout: Duration) -> Self {
        Self { sandbox, timeout, create_output: Output::new(None, "", ""), _attempt: attempt }
    }

    /// Guards the sandbox that `claim` returns. The guard is made on the same thread as the claim,
    /// so dropping this future cannot leave a claim without a guard.
    pub(crate) async fn arm(
        attempt: Arc<Attempt>,
        timeout: Duration,
        claim: impl FnOnce(&Attempt) -> Result<Arc<TrackedSandbox>> + Send + 'static,
    ) -> Result<Self> {
        Arc::clone(attempt.context())
            .step(move |_| claim(&attempt).map(|sandbox| Self::new(attempt, sandbox, timeout)))
            .await
    }

    /// The sandbox's name.
    pub fn name(&self) -> &str {
        &self.sandbox.name
    }

    /// The sandbox's workspace.
    pub fn workspace(&self) -> &str {
        &self.sandbox.workspace
    }

    /// The gateway's id of the sandbox. It asks the gateway only for a sandbox that it has not seen
    /// yet, such as a [reserved](crate::Fixture::reserve) one.
    pub async fn id(&self) -> Result<String> {
        let sandbox = Arc::clone(&self.sandbox);
        match off_thread(move |_| sandbox.claim().id).await {
            Some(id) => Ok(id),
            None => Ok(self.get().await?.id),
        }
    }

    /// What `openshell sandbox create` printed. It is empty for a sandbox that did not come from
    /// [`create`](crate::SandboxBuilder::create).
    pub fn create_output(&self) -> &Output {
        &self.create_output
    }

    /// The gateway's record. Fails with [`Error::NotFound`] once this sandbox is gone, even if
    /// another has its name.
    pub async fn get(&self) -> Result<Record> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| sandbox.record(cli)).await
    }

    /// A command to run in the sandbox. Await it, after setting any of [`Command`]'s options.
    ///
    /// No shell is involved: each word stays one argument.
    #[track_caller]
    pub fn exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        Command::new(Request::new(Recipient::Exec(Arc::clone(&self.sandbox)), words(command), self.timeout))
    }

    /// Short for [`exec`](Self::exec) with [`any_status`](Command::any_status).
    #[track_caller]
    pub fn try_exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        self.exec(command).any_status()
    }

    /// Like [`Fixture::openshell`](crate::Fixture::openshell), in this sandbox's workspace and with its
    /// timeout. The arguments still have to name the sandbox.
    #[track_caller]
    pub fn openshell(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        Command::new(Request::new(Recipient::CliAbout(Arc::clone(&self.sandbox)), words(args), self.timeout))
    }

    /// Copies a local file or folder to `destination` in the sandbox, ignoring `.gitignore`.
    ///
    /// A folder lands inside `destination`, under its own name. A file becomes `destination`, unless that
    /// ends in `/` or is directly under the root, as `/sandbox` is: then it lands inside too.
    #[track_caller]
    pub fn upload(&self, local: impl AsRef<Path>, destination: impl AsRef<Path>) -> impl Future<Output = Result<()>> {
        self.upload_command(local.as_ref(), destination.as_ref()).into_future().map_ok(drop)
    }

    #[track_caller]
    pub(super) fn upload_command(&self, local: &Path, destination: &Path) -> Command {
        self.openshell(self.copy_arguments("upload", [local, destination])).arg("--no-git-ignore")
    }

    /// Copies a file or folder from the sandbox to the local `destination`.
    #[track_caller]
    pub fn download(
        &self,
        remote: impl AsRef<Path>,
        destination: impl AsRef<Path>,
    ) -> impl Future<Output = Result<()>> {
        let arguments = self.copy_arguments("download", [remote.as_ref(), destination.as_ref()]);
        self.openshell(arguments).into_future().map_ok(drop)
    }

    /// Replaces the sandbox's policy, and waits until the supervisor has loaded it.
    ///
    /// OpenShell lets only the network rules of a running sandbox change.
    #[track_caller]
    pub fn set_policy(&self, policy: Policy) -> Command {
        // The CLI's own limit is raised to a day, so that the command's deadline is the one that counts.
        let command = self.openshell(["policy", "set", self.name(), "--wait", "--timeout", "86400", "--policy"]);
        match policy.0 {
            PolicyText::File(path) => command.arg(not_a_flag(&path)),
            PolicyText::Text(yaml) => command.arg("/dev/stdin").stdin(yaml),
        }
    }

    /// Stops the sandbox, keeping its workspace. Stopping a stopped sandbox succeeds.
    ///
    /// Before and after the call, it waits until Kubernetes agrees with the gateway. For a test of
    /// that race, use [`Faults::call`](crate::faults::Faults::call).
    #[track_caller]
    pub fn stop(&self) -> impl Future<Output = Result<()>> {
        let source = source::of_caller();
        async move {
            self.sandbox.attachment().detach();
            self.change_phase("stop", source).await
        }
    }

    /// Starts a stopped sandbox, and waits as [`stop`](Self::stop) does. Starting a ready sandbox succeeds.
    #[track_caller]
    pub fn start(&self) -> impl Future<Output = Result<()>> {
        let source = source::of_caller();
        async move {
            self.change_phase("start", source).await?;
            // The main process is a new one.
            if self.sandbox.attachment().latest().is_some() {
                self.sandbox.attach()?;
            }
            Ok(())
        }
    }

    /// Removes the sandbox once Kubernetes agrees with the gateway, and reports failure to the caller.
    ///
    /// After success, `Drop` and further calls do nothing. After failure, `Drop` tries again.
    pub async fn delete(&self) -> Result<()> {
        let sandbox = Arc::clone(&self.sandbox);
        self.sandbox
            .context()
            .step(move |cancel| {
                objects::await_controller(
                    &sandbox,
                    Deadline::after(sandbox.context().settings().step_timeout()),
                    &cancel,
                );
                sandbox.delete()
            })
            .await
    }

    /// Leaves the sandbox in place. The fixture, the watchdog and the sweep all spare it.
    pub fn keep(&self) {
        self.sandbox.keep();
    }

    pub(crate) async fn await_record(&self) -> Result<()> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let deadline = cli.client.deadline();
            for () in deadline.ticks().take_while(|()| !cli.client.cancel.is_cancelled()) {
                if sandbox.find_record(cli)?.is_some() {
                    return Ok(());
                }
            }
            Err(deadline.missed(format!("the gateway to record sandbox {}", sandbox.name)).into())
        })
        .await
    }

    async fn change_phase(&self, verb: &'static str, source: SourceLine) -> Result<()> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let (deadline, cancel) = (cli.client.deadline(), &cli.client.cancel);
            objects::await_controller(
                &sandbox,
                deadline.step(sandbox.context().settings().stuck_timeout.min(deadline.budget() / 2)),
                cancel,
            );
            sandbox.check_name(deadline)?;
            let call = || cli.called_from(source).run(["sandbox", verb, &sandbox.name]);
            let result = match verb {
                "start" => startup::coming_up(&sandbox, &cli.client.cancel, call),
                _ => call().map_err(|error| startup::with_causes(&sandbox, error)),
            };
            // This puts the phase on the timeline.
            let look = || sandbox.find_record(&cli.by(Deadline::after(sandbox.context().settings().step_timeout())));
            result.inspect_err(|_| drop(look())).map_err(|error| startup::with_last_events(&sandbox, error))
        })
        .await?;
        self.wait_until(Condition::settled()).await.map(drop)
    }

    pub(crate) fn copy_arguments<'a>(&self, verb: &str, paths: impl IntoIterator<Item = &'a Path>) -> Vec<OsString> {
        [words(["sandbox", verb, self.name()]), words(paths.into_iter().map(not_a_flag))].concat()
    }

    pub(crate) fn cli(&self) -> RecordingCli {
        self.sandbox.cli().by(Deadline::after(self.timeout))
    }

    /// Runs `job` on another thread. It refuses once the sandbox has gone, as its name may be reused.
    pub(crate) async fn with_cli<T: Send + 'static>(
        &self,
        job: impl FnOnce(&RecordingCli) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cli, sandbox) = (self.cli(), Arc::clone(&self.sandbox));
        self.sandbox
            .context()
            .step(move |cancel| {
                sandbox.during_its_test(|| {
                    if sandbox.claim().is_gone() {
                        Err(Error::NotFound(sandbox.name.clone()))
                    } else {
                        job(&cli.until(cancel))
                    }
                })
            })
            .await
    }
}

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        if let Err(error) = self.sandbox.guard_dropped() {
            fail(&error);
        }
    }
}

/// The CLI's arguments for running `command` in `sandbox`, with no options.
pub(super) fn exec_arguments(sandbox: &str, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
    [words(["sandbox", "exec", "--name", sandbox, "--no-tty", "--"]), words(command)].concat()
}

/// Fails the test from a destructor, unless it is failing already.
pub(crate) fn fail(error: &Error) {
    if std::thread::panicking() { warn(error) } else { panic!("{error}") }
}

impl fmt::Debug for SandboxGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxGuard").field("name", &self.name()).finish_non_exhaustive()
    }
}
