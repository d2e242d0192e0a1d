//! Describing a sandbox, and creating it under a guard.

use std::ffi::{OsStr, OsString};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_harness_core::attempt::{Attempt, create, main_process, startup};
use sandbox_harness_core::clients::cli::{env_flag, not_a_flag, words};
use sandbox_harness_core::util::threads::off_thread;

use super::condition::Condition;
use super::create_flags::{Identity, take_identity};
use super::guard::SandboxGuard;
use super::policy::Policy;
use crate::{Error, Output, Result};

/// A sandbox to be created. Start with [`Fixture::sandbox`](crate::Fixture::sandbox).
#[must_use = "nothing is created until `create` is awaited"]
pub struct SandboxBuilder {
    attempt: Arc<Attempt>,
    name: Option<String>,
    workspace: String,
    labels: Vec<(String, String)>,
    flags: Vec<OsString>,
    command: Vec<OsString>,
    timeout: Duration,
    variables: Vec<(OsString, OsString)>,
    image: Option<String>,
    policy: Option<Policy>,
    uploads: Vec<(PathBuf, PathBuf)>,
    conditions: Vec<Condition>,
    detached: bool,
}

impl SandboxBuilder {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        let settings = attempt.settings();
        Self {
            name: None,
            workspace: settings.workspace.clone(),
            labels: Vec::new(),
            flags: Vec::new(),
            command: Vec::new(),
            timeout: settings.operation_timeout,
            variables: Vec::new(),
            image: settings.image.clone(),
            policy: None,
            uploads: Vec::new(),
            conditions: Vec::new(),
            detached: false,
            attempt,
        }
    }

    /// Chooses the name, which is otherwise generated.
    ///
    /// If it is taken, creating fails with [`Error::NameTaken`] and its owner is left alone.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    /// Sets the main process. The sandbox is usable for as long as that runs, so give a short command
    /// to [`run`](Self::run) instead.
    ///
    /// The harness attaches to the process, so that errors and evidence have its last output.
    pub fn command(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { command: words(command), ..self }
    }

    /// Does not attach to the main process until the test asks for its output. This is for tests of
    /// `sandbox connect` itself, which would otherwise compete with that attachment.
    pub fn detached(self) -> Self {
        Self { detached: true, ..self }
    }

    /// Sets the image, which is otherwise `SANDBOX_E2E_IMAGE` or the gateway's default.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    /// Sets an environment variable in the sandbox. Its value is masked in messages and evidence.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the policy, which is otherwise the image's.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy: Some(policy), ..self }
    }

    /// Attaches the credential provider that has this name.
    pub fn provider(self, name: &str) -> Self {
        self.args(["--provider", name])
    }

    /// Copies a local file or folder in, as [`SandboxGuard::upload`] does.
    ///
    /// OpenShell can upload only to a running sandbox, so the main process starts before the files arrive.
    pub fn upload(mut self, local: impl AsRef<Path>, destination: impl AsRef<Path>) -> Self {
        self.uploads.push((local.as_ref().into(), destination.as_ref().into()));
        self
    }

    /// Makes [`create`](Self::create) wait for `condition` too, after any uploads and earlier conditions.
    pub fn ready_when(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Sets the workspace, which is otherwise `OPENSHELL_WORKSPACE` or `default`.
    pub fn workspace(self, workspace: impl Into<String>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }

    /// Adds further flags of `openshell sandbox create`, such as `["--memory", "1Gi"]`.
    ///
    /// Flags that choose a gateway are refused, because removal would go to another one.
    pub fn args(mut self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.flags.extend(words(flags));
        self
    }

    /// Sets the deadline of the create and of each later operation, in place of
    /// `SANDBOX_E2E_OPERATION_TIMEOUT`. Removal has its own.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Creates the sandbox and waits until it is ready.
    ///
    /// The guard exists before the CLI starts, so a create that fails or is cancelled leaves nothing.
    pub async fn create(mut self) -> Result<SandboxGuard> {
        let (uploads, conditions) = (take(&mut self.uploads), take(&mut self.conditions));
        let attach = !self.command.is_empty() && !self.detached && self.attempt.settings().has_sessions;
        let guard = self.create_only().await?;
        if attach {
            guard.sandbox.attach()?;
        }
        for (local, destination) in uploads {
            guard.upload(local, destination).await?;
        }
        for condition in conditions {
            guard.wait_until(condition).await?;
        }
        Ok(guard)
    }

    /// Runs one command to its end in a new sandbox, removes the sandbox, and returns the output.
    /// It fails unless the command exits with status 0.
    ///
    /// The command runs through [`exec`](SandboxGuard::exec), and not as the main process, because
    /// OpenShell keeps no output of a main process that ends before the sandbox is ready.
    pub async fn run(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        let command = words(command);
        let guard = self.create().await?;
        let output = guard.exec(command).await?;
        guard.delete().await?;
        Ok(output)
    }

    /// Starts creating the sandbox, and returns as soon as the gateway has a record of it.
    ///
    /// This is for tests of what happens during provisioning. Follow it with
    /// [`wait_for`](SandboxGuard::wait_for) to see how that ends.
    pub async fn begin(self) -> Result<SandboxGuard> {
        if !self.uploads.is_empty() || !self.conditions.is_empty() {
            return Err(Error::Invalid("`begin` does not wait, so `upload` and `ready_when` need `create`".into()));
        }
        let (guard, created) = self.launch().await?;
        tokio::select! {
            recorded = guard.await_record() => recorded?,
            created = created => drop(created?),
        }
        Ok(guard)
    }

    /// Runs `sandbox create` to its end, and nothing else.
    pub(crate) async fn create_only(self) -> Result<SandboxGuard> {
        let (mut guard, created) = self.launch().await?;
        guard.create_output = created.await?;
        Ok(guard)
    }

    /// Makes the guard and starts the CLI. The CLI runs on if the future is dropped: killing it would
    /// not stop the create, only hide whether that is still in flight.
    async fn launch(mut self) -> Result<(SandboxGuard, impl Future<Output = Result<Output>>)> {
        let Identity { name, workspace } = take_identity(&mut self.flags)?;
        (self.name, self.workspace) = (name.or(self.name), workspace.unwrap_or(self.workspace));
        if let Some((key, _)) = self.labels.iter().find(|(key, _)| key.contains('=')) {
            return Err(Error::Invalid(format!("{key:?} is not a label key: it holds `=`")));
        }
        for (name, value) in &self.variables {
            self.flags.extend(env_flag(name, value)?);
        }
        let (policy_path, policy_file) = self.policy.as_ref().map(Policy::to_file).transpose()?.unzip();
        self.flags.extend(policy_path.into_iter().flat_map(|path| ["--policy".into(), not_a_flag(&path).into()]));

        let (name, workspace) = (self.name.take(), self.workspace.clone());
        let claim = move |attempt: &Attempt| attempt.claim_new(name.as_deref(), &workspace);
        let guard = SandboxGuard::arm(Arc::clone(&self.attempt), self.timeout, claim).await?;

        let sandbox = Arc::clone(&guard.sandbox);
        self.labels.extend(sandbox.ownership_label());
        let call = create::start(&sandbox, self.arguments(&sandbox.name), self.timeout)?;
        let has_command = !self.command.is_empty();
        let created = off_thread(move |_| {
            let _kept_for_the_cli = policy_file;
            startup::coming_up(&sandbox, &sandbox.background, || create::finish(&sandbox, call, has_command)).map_err(
                |error| match sandbox.claim().id {
                    Some(_) => main_process::blame(&sandbox, error),
                    None => error,
                },
            )
        });
        Ok((guard, created))
    }

    fn arguments(&self, name: &str) -> Vec<OsString> {
        let mut arguments = words(["sandbox", "create", "--detach", "--name", name]);
        for (key, value) in &self.labels {
            arguments.extend(words(["--label", &format!("{key}={value}")]));
        }
        let names_image = ["--from", "--template"].iter().any(|name| create::has_flag(&self.flags, name));
        if let Some(image) = self.image.as_ref().filter(|_| !names_image) {
            arguments.extend(words(["--from", image]));
        }
        arguments.extend(self.flags.iter().cloned());
        arguments.extend(create::main_process(self.attempt.settings(), &self.flags, &self.command));
        arguments
    }
}
