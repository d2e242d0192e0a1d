//! Describing a sandbox, and creating it under a guard.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_harness_core::attempt::Attempt;
use sandbox_harness_core::attempt::ownership::shared_sandboxes::Use;
use sandbox_harness_core::attempt::sandbox::shared_ledger::SharedLedger;
use sandbox_harness_core::attempt::sandbox::{create, main_process, startup};
use sandbox_harness_core::clients::cli::{env_flag, not_a_flag, words};
use sandbox_harness_core::model::room::RoomWish;
use sandbox_harness_core::model::share::Fingerprint;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::redact::redact_arguments;
use sandbox_harness_core::util::threads::off_thread;

use super::condition::Condition;
use super::create_flags::{Identity, take_identity};
use super::guard::SandboxGuard;
use super::policy::Policy;
use super::shared::SharedSandbox;
use super::source::{self, SourceLine};
use super::upload_gate;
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
    collected: Vec<String>,
    source: SourceLine,
    conditions: Vec<Condition>,
    detached: bool,
    /// Set while this test sets up a shared sandbox.
    share: Option<Arc<SharedLedger>>,
}

impl SandboxBuilder {
    #[track_caller]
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
            collected: Vec::new(),
            source: source::of_caller(),
            conditions: Vec::new(),
            detached: false,
            share: None,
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
    /// The [`command`](Self::command) starts once every upload has arrived, so it may be one of the uploaded files.
    /// Until then `sh` waits in its place, for the file `.sandbox-e2e-uploaded` in the working folder.
    pub fn upload(mut self, local: impl AsRef<Path>, destination: impl AsRef<Path>) -> Self {
        self.uploads.push((local.as_ref().into(), destination.as_ref().into()));
        self
    }

    /// Copies this file or folder out of the sandbox, into the evidence, if the test fails or is killed.
    ///
    /// Secrets are masked, except in compressed data. The last 2 MiB of a file are kept, and 100 files and 16 MiB of
    /// one sandbox. The sandbox must still be running, and its image must have `sh`, `find`, `wc`, `head`, `tail` and
    /// `base64`. The evidence says what was left out, and why.
    pub fn collect(mut self, path: impl AsRef<Path>) -> Self {
        self.collected.push(path.as_ref().to_string_lossy().into());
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
        let (attach, source) = (self.attaches(), self.source);
        let is_held = !uploads.is_empty() && !self.command.is_empty();
        if is_held {
            let patience =
                std::iter::repeat_n(self.timeout, 2 + uploads.len()).fold(Duration::ZERO, Duration::saturating_add);
            self.command = upload_gate::hold(take(&mut self.command), patience);
        }
        let guard = self.create_only().await?;
        if attach {
            guard.sandbox.attach()?;
        }
        for (local, destination) in uploads {
            guard.upload_command(&local, &destination).called_from(source).await?;
        }
        if is_held {
            upload_gate::open(&guard).await?;
        }
        for condition in conditions {
            guard.wait_until(condition).await?;
        }
        Ok(guard)
    }

    /// Returns the run's one sandbox with this `key`. The first test to ask creates it, as
    /// [`create`](Self::create) does, and the others wait for that. It is removed when the run ends.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// let python = fixture.sandbox().image("python:3").shared("python").await?;
    /// python.exec(["python3", "--version"]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// Every test must describe it alike, apart from timeouts and [`detached`](Self::detached). If its
    /// set-up fails, each of them fails with that first error. It cannot have a chosen name, or a
    /// workspace or provider that goes with one test.
    pub async fn shared(mut self, key: &str) -> Result<SharedSandbox> {
        self.check()?;
        if self.name.is_some() {
            return Err(Error::Invalid(format!(
                "the shared sandbox {key:?} cannot have a name: tests find it by its key"
            )));
        }
        let is_given =
            |name: &str| self.flags.iter().any(|flag| flag.to_string_lossy().rsplit('=').next() == Some(name));
        self.attempt.check_is_shareable(|name| self.workspace == name || is_given(name))?;
        // If another process runs the create, only this shows which values to mask.
        redact_arguments([self.arguments(key), self.env_flags()?].concat().iter());

        let (attempt, key, builder) = (Arc::clone(&self.attempt), key.to_owned(), self.fingerprint()?);
        let deadline = Deadline::after(self.longest_set_up());
        match self.attempt.context().step(move |cancel| attempt.share(&key, builder, deadline, &cancel)).await? {
            Use::First(first) => {
                self.share = Some(Arc::clone(&first.share));
                first.finish(self.create().await).map(SharedSandbox)
            }
            Use::Later(sandbox) => {
                if self.attaches() {
                    sandbox.attach()?;
                }
                Ok(SharedSandbox(SandboxGuard::new(self.attempt, sandbox, self.timeout)))
            }
        }
    }

    /// Runs one command to its end in a new sandbox, removes the sandbox, and returns the output.
    /// It fails unless the command exits with status 0.
    ///
    /// The command runs through [`exec`](SandboxGuard::exec), and not as the main process, because
    /// OpenShell keeps no output of a main process that ends before the sandbox is ready.
    pub async fn run(self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        let (command, source) = (words(command), self.source);
        let guard = self.create().await?;
        let output = guard.exec(command).called_from(source).await?;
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

    fn attaches(&self) -> bool {
        !self.command.is_empty() && !self.detached && self.attempt.settings().has_sessions
    }

    /// What two builders with one key must agree on. The order of labels and variables does not count.
    fn fingerprint(&self) -> Result<Fingerprint> {
        let uploads = self.uploads.iter().map(|(local, to)| (std::path::absolute(local).ok(), to));
        Ok(Fingerprint::default()
            .with("args", &self.flags)
            .with("collect", &self.collected)
            .with("command", &self.command)
            .with("env", BTreeMap::from_iter(self.variables.clone()))
            .with("image", &self.image)
            .with("label", BTreeMap::from_iter(self.labels.clone()))
            .with("policy", self.policy.as_ref().map(Policy::contents).transpose()?)
            .with("ready_when", Vec::from_iter(self.conditions.iter().map(|condition| &condition.kind)))
            .with("upload", Vec::from_iter(uploads))
            .with("workspace", &self.workspace))
    }

    /// The deadlines of all that [`create`](Self::create) does, with the removal that follows a failure.
    fn longest_set_up(&self) -> Duration {
        let waits = self.conditions.iter().map(|condition| condition.timeout.unwrap_or(self.timeout));
        let calls = std::iter::repeat_n(self.timeout, 2 + self.uploads.len());
        waits.chain(calls).fold(self.attempt.settings().delete_timeout, Duration::saturating_add)
    }

    /// Refuses what the CLI would misread, and takes the name and the workspace out of the flags.
    fn check(&mut self) -> Result<()> {
        let Identity { name, workspace } = take_identity(&mut self.flags)?;
        (self.name, self.workspace) = (name.or(self.name.take()), workspace.unwrap_or(take(&mut self.workspace)));
        if let Some((key, _)) = self.labels.iter().find(|(key, _)| key.contains('=')) {
            return Err(Error::Invalid(format!("{key:?} is not a label key: it holds `=`")));
        }
        Ok(())
    }

    fn env_flags(&self) -> Result<Vec<OsString>> {
        Ok(self.variables.iter().map(|(name, value)| env_flag(name, value)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Makes the guard and starts the CLI. The CLI runs on if the future is dropped: killing it would
    /// not stop the create, only hide whether that is still in flight.
    async fn launch(mut self) -> Result<(SandboxGuard, impl Future<Output = Result<Output>>)> {
        self.check()?;
        self.flags.extend(self.env_flags()?);
        let (policy_path, policy_file) = self.policy.as_ref().map(Policy::to_file).transpose()?.unzip();
        self.flags.extend(policy_path.into_iter().flat_map(|path| ["--policy".into(), not_a_flag(&path).into()]));

        let (name, workspace, share) = (self.name.take(), self.workspace.clone(), self.share.take());
        let claim = move |attempt: &Attempt| match share {
            Some(share) => attempt.claim_shared(share, &workspace),
            None => attempt.claim_new(name.as_deref(), &workspace),
        };
        let guard = SandboxGuard::arm(Arc::clone(&self.attempt), self.timeout, claim).await?;

        let sandbox = Arc::clone(&guard.sandbox);
        let waiting = Arc::clone(&sandbox);
        off_thread(move |cancel| create::await_room(&waiting, RoomWish::Take, &cancel)).await?;
        sandbox.collect_on_failure(take(&mut self.collected))?;
        self.labels.extend(sandbox.ownership_label());
        let call = create::start(&sandbox, self.arguments(&sandbox.name), self.timeout, self.source)?;
        let has_command = !self.command.is_empty();
        let created = off_thread(move |_| {
            let _kept_for_the_cli = policy_file;
            startup::coming_up(&sandbox, sandbox.background(), || create::finish(&sandbox, call, has_command)).map_err(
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
