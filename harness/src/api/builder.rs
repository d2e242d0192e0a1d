//! Describing a sandbox, and creating it under a guard.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use super::guard::SandboxGuard;
use crate::attempt::Attempt;
use crate::clients::cli::words;
use crate::util::threads::off_thread;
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
}

impl SandboxBuilder {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        let settings = attempt.settings();
        let (workspace, timeout) = (settings.workspace.clone(), settings.operation_timeout);
        Self { attempt, name: None, workspace, labels: Vec::new(), flags: Vec::new(), command: Vec::new(), timeout }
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

    /// Sets the main process. The sandbox is usable for as long as that runs.
    pub fn command(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { command: words(command), ..self }
    }

    /// Sets the workspace, which is otherwise `OPENSHELL_WORKSPACE` or `default`.
    pub fn workspace(self, workspace: impl Into<String>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }

    /// Adds further flags of `openshell sandbox create`, such as `["--policy", path]`.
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
    /// The guard is armed first, so a create that fails or is cancelled leaves nothing.
    pub async fn create(self) -> Result<SandboxGuard> {
        Ok(self.create_with_output().await?.0)
    }

    /// Starts creating the sandbox, and returns as soon as the gateway has a record of it.
    ///
    /// This is for tests of what happens during provisioning. Follow it with
    /// [`wait_for`](SandboxGuard::wait_for) to see how that ends.
    pub async fn begin(self) -> Result<SandboxGuard> {
        let (guard, created) = self.launch().await?;
        tokio::select! {
            recorded = guard.await_record() => recorded?,
            created = created => drop(created?),
        }
        Ok(guard)
    }

    pub(crate) async fn create_with_output(self) -> Result<(SandboxGuard, Output)> {
        let (guard, created) = self.launch().await?;
        let output = created.await?;
        Ok((guard, output))
    }

    /// Arms a guard and starts the CLI. The CLI runs on if the future is dropped: killing it would
    /// not stop the create, only hide whether that is still in flight.
    async fn launch(mut self) -> Result<(SandboxGuard, impl Future<Output = Result<Output>>)> {
        self.take_identity_from_flags()?;
        if let Some((key, _)) = self.labels.iter().find(|(key, _)| key.contains('=')) {
            return Err(Error::Invalid(format!("{key:?} is not a label key: it holds `=`")));
        }
        let (name, workspace) = (self.name.take(), self.workspace.clone());
        let claim = move |attempt: &Attempt| attempt.claim_new(name.as_deref(), &workspace);
        let guard = SandboxGuard::arm(Arc::clone(&self.attempt), self.timeout, claim).await?;

        let sandbox = Arc::clone(&guard.sandbox);
        self.labels.extend(sandbox.ownership_label());
        let call = sandbox.start_create(self.arguments(&sandbox.name), self.timeout)?;
        Ok((guard, off_thread(move |_| sandbox.await_create(call))))
    }

    /// The guard must know the name and the workspace, however they were given.
    fn take_identity_from_flags(&mut self) -> Result<()> {
        let mut flags = std::mem::take(&mut self.flags).into_iter();
        while let Some(flag) = flags.next() {
            let text = flag.to_string_lossy().into_owned();
            let (key, inline) = text.split_once('=').map_or((text.as_str(), None), |(key, value)| (key, Some(value)));
            let mut value = || {
                let value = inline.map(String::from).or_else(|| Some(flags.next()?.to_string_lossy().into()));
                value.ok_or_else(|| Error::Invalid(format!("the create flag {key} needs a value")))
            };
            let refuse = |why: &str| Err(Error::Invalid(format!("{key} cannot be a create flag: {why}")));
            match key {
                "--name" => self.name = Some(value()?),
                "--workspace" => self.workspace = value()?,
                "--detach" => {}
                "--" => return refuse("give the main process to `command`"),
                "--no-keep" => return refuse("the guard removes the sandbox"),
                _ if key.starts_with("--gateway") || key.starts_with("-g") => {
                    return refuse("choose the gateway in the environment, so that removal reaches it too");
                }
                _ => self.flags.push(flag),
            }
        }
        Ok(())
    }

    fn arguments(&self, name: &str) -> Vec<OsString> {
        let mut arguments = words(["sandbox", "create", "--detach", "--name", name]);
        for (key, value) in &self.labels {
            arguments.extend(words(["--label", &format!("{key}={value}")]));
        }
        let names_image = self.flags.iter().any(|flag| flag.to_string_lossy().split('=').next() == Some("--from"));
        if let Some(image) = self.attempt.settings().image.as_ref().filter(|_| !names_image) {
            arguments.extend(words(["--from", image]));
        }
        arguments.extend(self.flags.iter().cloned());
        if !self.command.is_empty() {
            arguments.push("--".into());
            arguments.extend(self.command.iter().cloned());
        }
        arguments
    }
}
