//! A drop-in for the `SandboxGuard` of OpenShell's own end-to-end suite.
//!
//! A suite migrates by changing one import. Its guards then block in `Drop` until the removal is
//! confirmed, and a watchdog process covers signals. There is no [`Fixture`](crate::Fixture), so a removal that fails
//! panics, and only `sandbox-e2e` audits. See `docs/migration.md`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Weak};

use sandbox_harness_core::attempt::sandbox::TrackedSandbox;
use sandbox_harness_core::attempt::{Attempt, process_state};
use sandbox_harness_core::clients::cli::{Launch, Reply, words};
use sandbox_harness_core::store::run_folder::Header;
use sandbox_harness_core::store::run_folder::recording_cli::{RecordedCall, RecordingCli};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::text::strip_ansi;

use super::builder::SandboxBuilder;
use super::guard;
use super::panics::mask_panics;
use crate::Error;

/// A guard with the methods and `String` errors of OpenShell's. Dropping it removes the sandbox.
pub struct SandboxGuard {
    /// The sandbox's name.
    pub name: String,
    /// The stdout and stderr of the create, then the output of its command.
    pub create_output: String,
    /// Declared before `inner`, so that it is dropped before the sandbox is removed.
    connection: Option<RecordedCall>,
    inner: crate::SandboxGuard,
}

/// The image with Python that OpenShell's newer tests name. To make it every guard's, as their own guard
/// does, set `SANDBOX_E2E_IMAGE` to it.
pub const E2E_WORKLOAD_IMAGE: &str = "ghcr.io/astral-sh/uv:0.12.17-python3.12-trixie-slim@sha256:9a59bb7206905ccaae4f7dab222fbac47c125a21e5fc16f43f427cd6c940ade3";

/// A new sandbox name that contains the id of this run.
pub fn unique_sandbox_name() -> String {
    process_state::run().new_name()
}

impl SandboxGuard {
    /// Creates a sandbox with the flags before `--`, then runs what follows `--` in it by exec.
    ///
    /// If that command fails, the sandbox is removed. `--no-keep` is ignored.
    pub async fn create(args: &[&str]) -> Result<Self, String> {
        let mut parts = args.splitn(2, |arg| *arg == "--");
        let (flags, command) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let mut guard = Self::create_detached_main_with_args(flags, &[]).await?;
        if !command.is_empty() {
            let output = guard.exec(command).await?;
            guard.create_output.push_str(&output);
        }
        Ok(guard)
    }

    /// Creates a sandbox whose main process is `command`, and stays connected to it. Returns once
    /// a line of its stdout holds `ready_marker`.
    pub async fn create_keep(command: &[&str], ready_marker: &str) -> Result<Self, String> {
        Self::create_keep_with_args(&[], command, ready_marker).await
    }

    /// Like [`create_keep`](Self::create_keep), with further create flags.
    pub async fn create_keep_with_args(
        create_args: &[&str],
        command: &[&str],
        ready_marker: &str,
    ) -> Result<Self, String> {
        let mut guard = Self::create_detached_main_with_args(create_args, command).await?;
        let (name, marker, background) =
            (guard.name.clone(), ready_marker.to_owned(), guard.inner.sandbox.background().clone());
        let connected = guard.inner.with_cli(move |cli| {
            let mut call = cli.until(background).start(["sandbox", "connect", &name], Stdio::null())?;
            Ok((await_marker(cli, &mut call, &marker)?, call))
        });
        let (output, call) = connected.await.map_err(text)?;
        guard.create_output.push_str(&output);
        guard.connection = Some(call);
        Ok(guard)
    }

    /// Creates a sandbox whose main process is `command`, with nothing attached.
    pub async fn create_detached_main(command: &[&str]) -> Result<Self, String> {
        Self::create_detached_main_with_args(&[], command).await
    }

    /// Like [`create_detached_main`](Self::create_detached_main), with further create flags.
    pub async fn create_detached_main_with_args(create_args: &[&str], command: &[&str]) -> Result<Self, String> {
        let flags = create_args.iter().filter(|flag| **flag != "--no-keep");
        let builder = SandboxBuilder::new(attempt().map_err(text)?).args(flags).command(command);
        let inner = builder.create_only().await.map_err(text)?;
        let output = inner.create_output().combined();
        Ok(Self::wrap(inner, output))
    }

    /// Creates a sandbox with `local` uploaded to `dest`, then runs `command` in it by exec.
    pub async fn create_with_upload(local: &str, dest: &str, command: &[&str]) -> Result<Self, String> {
        Self::create_with_uploads(&[(local, dest)], command).await
    }

    /// Like [`create_with_upload`](Self::create_with_upload), with several pairs.
    pub async fn create_with_uploads(uploads: &[(&str, &str)], command: &[&str]) -> Result<Self, String> {
        let pairs: Vec<_> = uploads.iter().map(|(local, dest)| format!("{local}:{dest}")).collect();
        let flags = pairs.iter().flat_map(|pair| ["--upload", pair]).chain(["--no-git-ignore", "--"]);
        Self::create(&flags.chain(command.iter().copied()).collect::<Vec<_>>()).await
    }

    /// Guards a sandbox that the test has created by other means, or is about to.
    ///
    /// If no sandbox has the name yet, the first to get it is taken for the test's.
    ///
    /// # Panics
    ///
    /// If a setting is bad, the gateway cannot be asked, the sandbox is older than the test's process,
    /// or another live run owns it.
    pub fn manage_existing(name: String) -> Self {
        Self::manage(|attempt| attempt.adopt_now_or_later(&name))
    }

    /// Guards a sandbox that may be older than the test. **It is deleted**, whoever made it.
    ///
    /// # Panics
    ///
    /// If a setting is bad, there is no such sandbox, or another live run owns it.
    pub fn take_over(name: String) -> Self {
        Self::manage(|attempt| attempt.adopt(&name, true))
    }

    fn manage(claim: impl FnOnce(&Attempt) -> crate::Result<Arc<TrackedSandbox>>) -> Self {
        let managed = attempt().and_then(|attempt| {
            let (sandbox, timeout) = (claim(&attempt)?, attempt.settings().operation_timeout);
            Ok(crate::SandboxGuard::new(attempt, sandbox, timeout))
        });
        Self::wrap(managed.unwrap_or_else(|error| panic!("{error}")), String::new())
    }

    /// Runs a command, and returns its stdout and then its stderr. A failure holds both too.
    pub async fn exec(&self, argv: &[&str]) -> Result<String, String> {
        self.call("exec", guard::exec_arguments(self.inner.name(), argv), None).await
    }

    /// Uploads a file or folder, ignoring `.gitignore`.
    pub async fn upload(&self, local: &str, dest: &str) -> Result<String, String> {
        self.call("upload", [self.paths("upload", &[local, dest]), words(["--no-git-ignore"])].concat(), None).await
    }

    /// Uploads a file or folder to the sandbox's working folder, ignoring `.gitignore`.
    pub async fn upload_to_workdir(&self, local: &str) -> Result<String, String> {
        self.call("upload", [self.paths("upload", &[local]), words(["--no-git-ignore"])].concat(), None).await
    }

    /// Uploads from the folder `cwd`, leaving out what `.gitignore` does.
    pub async fn upload_with_gitignore(&self, local: &str, dest: &str, cwd: &Path) -> Result<String, String> {
        self.call("upload", self.paths("upload", &[local, dest]), Some(cwd)).await
    }

    /// Downloads a file or folder.
    pub async fn download(&self, sandbox_path: &str, local_dest: &str) -> Result<String, String> {
        self.call("download", self.paths("download", &[sandbox_path, local_dest]), None).await
    }

    /// Forwards a local port to the same port in the sandbox, until the child is dropped.
    pub fn spawn_forward(&self, port: u16) -> Result<tokio::process::Child, String> {
        self.inner.sandbox.check_name(self.inner.cli().client.deadline()).map_err(text)?;
        let mut command = tokio::process::Command::from(self.inner.cli().client.command([
            "forward",
            "start",
            &port.to_string(),
            self.inner.name(),
        ]));
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
        child.map_err(|cause| format!("could not forward port {port}: {cause}"))
    }

    /// Removes the sandbox, and reports failure. After success, a second call does nothing.
    pub async fn delete(&mut self) -> Result<(), String> {
        self.connection = None;
        self.inner.delete().await.map_err(text)
    }

    /// Removes the sandbox. A second call does nothing.
    ///
    /// It returns no error, so that the test goes on. If the sandbox is still there, `Drop` tries
    /// once more and then fails the test.
    pub async fn cleanup(&mut self) {
        self.connection = None;
        if let Err(error @ Error::Rescued { .. }) = self.inner.delete().await {
            guard::fail(&error);
        }
    }

    fn wrap(inner: crate::SandboxGuard, create_output: String) -> Self {
        Self { name: inner.name().into(), create_output, connection: None, inner }
    }

    fn paths(&self, verb: &str, paths: &[&str]) -> Vec<OsString> {
        self.inner.copy_arguments(verb, paths.iter().map(Path::new))
    }

    /// Suites assert on this output, so unlike the harness's own errors it is not cut or masked.
    async fn call(&self, verb: &str, arguments: Vec<OsString>, folder: Option<&Path>) -> Result<String, String> {
        let (folder, sandbox) = (folder.map(Path::to_owned), Arc::clone(&self.inner.sandbox));
        let reply = self.inner.with_cli(move |cli| {
            sandbox.check_name(cli.client.deadline())?;
            cli.with(|client| client.launched(Launch { folder, ..Launch::default() })).call(arguments)
        });
        let Reply { output, .. } = reply.await.map_err(text)?;
        match output.status() {
            Some(0) => Ok(output.combined()),
            status => Err(format!("sandbox {verb} failed (exit {status:?}):\n{}", output.combined())),
        }
    }
}

impl std::fmt::Debug for SandboxGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

/// The attempt that all live guards of this thread share, so that they record to one timeline.
fn attempt() -> crate::Result<Arc<Attempt>> {
    thread_local!(static CURRENT: RefCell<Weak<Attempt>> = const { RefCell::new(Weak::new()) });
    mask_panics();
    let header = Header::of_current_test();
    let current = CURRENT.with_borrow(Weak::upgrade).filter(|attempt| attempt.test() == header.test);
    let attempt = current.map_or_else(|| Attempt::begin(&header, false), Ok)?;
    CURRENT.set(Arc::downgrade(&attempt));
    Ok(attempt)
}

/// The output of `connect`, up to the end of the first line that holds `marker`.
fn await_marker(cli: &RecordingCli, connect: &mut RecordedCall, marker: &str) -> crate::Result<String> {
    let deadline = cli.client.deadline();
    let mut said = String::new();
    for () in deadline.ticks().take_while(|()| !cli.client.cancel.is_cancelled()) {
        let ended = connect.process().wait(Deadline::after(std::time::Duration::ZERO), || true)?.is_some();
        let output = connect.process().output()?;
        let stdout = strip_ansi(output.stdout());
        let line_end =
            stdout.find(marker).and_then(|at| Some(at + stdout[at..].find('\n').or(ended.then(|| stdout.len() - at))?));
        if let Some(end) = line_end {
            return Ok(format!("{}\n", &stdout[..end]));
        }
        said = output.combined();
        if ended {
            return Err(Error::Failed(format!("`sandbox connect` ended before the line {marker:?}:\n{said}")));
        }
    }
    Err(deadline.missed(format!("the line {marker:?} from `sandbox connect`, which printed:\n{said}")).into())
}

fn text(error: Error) -> String {
    error.to_string()
}
