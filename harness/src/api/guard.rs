//! The guard: a sandbox's operations, and its removal on `Drop`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::attempt::Attempt;
use crate::attempt::sandbox::TrackedSandbox;
use crate::clients::cli::{Reply, words};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::off_thread;
use crate::util::warn;
use crate::{Error, Output, Phase, Record, Result};

/// A sandbox that goes when this does.
///
/// `Drop` blocks until the gateway's record and the Sandbox resource are both confirmed gone, for
/// at most `SANDBOX_E2E_DELETE_TIMEOUT`. It needs no runtime. A failure goes to the
/// [`Fixture`](crate::Fixture), or panics where there is none, though never while unwinding.
///
/// If `Drop` never runs, the fixture removes the sandbox, or else the watchdog does once the
/// process has ended. The [crate's front page](crate#when-cleanup-cannot-happen) says where that
/// guarantee ends.
///
/// Every operation has a deadline, and dropping its future kills the CLI.
#[must_use = "dropping the guard removes the sandbox"]
pub struct SandboxGuard {
    pub(crate) sandbox: Arc<TrackedSandbox>,
    timeout: Duration,
    /// Without a fixture, the attempt lasts as long as its guards do.
    _attempt: Arc<Attempt>,
}

impl SandboxGuard {
    pub(crate) fn new(attempt: Arc<Attempt>, sandbox: Arc<TrackedSandbox>, timeout: Duration) -> Self {
        Self { sandbox, timeout, _attempt: attempt }
    }

    /// Guards the sandbox that `claim` returns. The guard is made on the same thread as the claim,
    /// so dropping this future cannot leave a claim without a guard.
    pub(crate) async fn arm(
        attempt: Arc<Attempt>,
        timeout: Duration,
        claim: impl FnOnce(&Attempt) -> Result<Arc<TrackedSandbox>> + Send + 'static,
    ) -> Result<Self> {
        off_thread(move |_| claim(&attempt).map(|sandbox| Self::new(attempt, sandbox, timeout))).await
    }

    /// The sandbox's name.
    pub fn name(&self) -> &str {
        &self.sandbox.name
    }

    /// The gateway's record. Fails with [`Error::NotFound`] once this sandbox is gone, even if
    /// another has its name.
    pub async fn get(&self) -> Result<Record> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| sandbox.record(cli)).await
    }

    /// Runs a command in the sandbox, and fails unless it exits with status 0.
    ///
    /// No shell is involved: each word stays one argument.
    pub async fn exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.call(self.exec_arguments(command)).await?.checked()
    }

    /// Runs a command in the sandbox and returns its output, whatever its status. It fails only if
    /// the command could not be run.
    pub async fn try_exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        let reply = self.call(self.exec_arguments(command)).await?;
        if reply.complaint().is_some() || reply.output.status().is_none() { reply.checked() } else { Ok(reply.output) }
    }

    /// Copies a local file or folder to `destination` in the sandbox, ignoring `.gitignore`.
    pub async fn upload(&self, local: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        let mut arguments = self.copy_arguments("upload", [local.as_ref(), destination.as_ref()]);
        arguments.push("--no-git-ignore".into());
        self.call(arguments).await?.checked().map(drop)
    }

    /// Copies a file or folder from the sandbox to the local `destination`.
    pub async fn download(&self, remote: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        self.call(self.copy_arguments("download", [remote.as_ref(), destination.as_ref()])).await?.checked().map(drop)
    }

    /// Stops the sandbox, keeping its workspace. Stopping a stopped sandbox succeeds.
    pub async fn stop(&self) -> Result<()> {
        self.change_phase("stop").await
    }

    /// Starts a stopped sandbox and waits until it is ready. Starting a ready sandbox succeeds.
    pub async fn start(&self) -> Result<()> {
        self.change_phase("start").await
    }

    /// Waits for `phase`. Fails at once if the sandbox reaches a terminal phase instead, or goes.
    pub async fn wait_for(&self, phase: Phase) -> Result<Record> {
        let sandbox = self.name().to_owned();
        self.poll(format!("be {phase}"), move |found| match found {
            found if *found == phase => Ok(true),
            found if found.is_terminal() || *found == Phase::Deleting => Err(Error::Phase {
                sandbox: sandbox.clone(),
                wanted: phase.clone(),
                found: found.clone(),
                detail: String::new(),
            }),
            _ => Ok(false),
        })
        .await
    }

    /// Waits for the main process to end, which is [`Phase::Error`] or [`Phase::Completed`],
    /// depending on its status and on the gateway's version.
    pub async fn wait_for_exit(&self) -> Result<Record> {
        self.poll("end its main process".into(), |phase| Ok(phase.is_terminal())).await
    }

    /// Removes the sandbox now, as `Drop` would, and reports failure to the caller.
    ///
    /// After success, `Drop` and further calls do nothing. After failure, the guard is still armed.
    pub async fn delete(&self) -> Result<()> {
        let sandbox = Arc::clone(&self.sandbox);
        off_thread(move |_| sandbox.delete()).await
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

    async fn poll(&self, goal: String, reached: impl Fn(&Phase) -> Result<bool> + Send + 'static) -> Result<Record> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let (deadline, mut last) = (cli.client.deadline(), String::new());
            for () in deadline.ticks().take_while(|()| !cli.client.cancel.is_cancelled()) {
                match sandbox.record(cli) {
                    Ok(record) if reached(&record.phase)? => return Ok(record),
                    Ok(record) => last = format!("; it is {}", record.phase),
                    Err(Error::Timeout { .. }) => break,
                    Err(error) => return Err(error),
                }
            }
            Err(deadline.missed(format!("sandbox {} to {goal}{last}", sandbox.name)).into())
        })
        .await
    }

    async fn change_phase(&self, verb: &'static str) -> Result<()> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let result = cli.run(["sandbox", verb, &sandbox.name]);
            // For the timeline, which shows only phases that the gateway reported.
            let _ = sandbox.find_record(&cli.by(Deadline::after(sandbox.context.settings().step_timeout())));
            result.map(drop)
        })
        .await
    }

    pub(crate) fn exec_arguments(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
        [words(["sandbox", "exec", "--name", self.name(), "--no-tty", "--"]), words(command)].concat()
    }

    pub(crate) fn copy_arguments<'a>(&self, verb: &str, paths: impl IntoIterator<Item = &'a Path>) -> Vec<OsString> {
        let looks_like_flag = |path: &Path| path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let paths =
            paths.into_iter().map(|path| if looks_like_flag(path) { Path::new(".").join(path) } else { path.into() });
        [words(["sandbox", verb, self.name()]), words(paths)].concat()
    }

    async fn call(&self, arguments: Vec<OsString>) -> Result<Reply> {
        self.with_cli(|cli| cli.call(arguments)).await
    }

    pub(crate) fn cli(&self) -> RecordingCli {
        self.sandbox.cli().by(Deadline::after(self.timeout))
    }

    /// Runs one operation. Once the sandbox has gone, its name may be somebody else's.
    pub(crate) async fn with_cli<T: Send + 'static>(
        &self,
        job: impl FnOnce(&RecordingCli) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cli, sandbox) = (self.cli(), Arc::clone(&self.sandbox));
        off_thread(move |cancel| {
            if sandbox.claim().is_gone() { Err(Error::NotFound(sandbox.name.clone())) } else { job(&cli.until(cancel)) }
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

/// Fails the test from a destructor, unless it is failing already.
pub(crate) fn fail(error: &Error) {
    if std::thread::panicking() { warn(error) } else { panic!("{error}") }
}

impl fmt::Debug for SandboxGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SandboxGuard").field("name", &self.name()).finish_non_exhaustive()
    }
}
