//! Workspaces, providers and deferred commands, which go however the test ends.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sandbox_harness_core::attempt::undo::TrackedUndo;
use sandbox_harness_core::attempt::{Attempt, process_state};
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::model::undo::Action;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::off_thread;

use super::fixture::Fixture;
use crate::{Error, Result};

impl Fixture {
    /// Describes a new workspace with a generated name.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// let team = fixture.workspace().create().await?;
    /// let sandbox = fixture.sandbox().workspace(team.name()).create().await?;
    /// # Ok(()) }
    /// ```
    pub fn workspace(&self) -> WorkspaceBuilder {
        WorkspaceBuilder { attempt: Arc::clone(&self.attempt), flags: Vec::new() }
    }

    /// Describes a new provider with a generated name. `kind` is its `--type`, such as `github`.
    /// OpenShell 0.0.111 gives a sandbox the credential only if that type has a profile.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// let provider = fixture.provider("github").credential("GITHUB_TOKEN", "not-a-real-key").create().await?;
    /// let sandbox = fixture.sandbox().provider(provider.name()).create().await?;
    /// # Ok(()) }
    /// ```
    pub fn provider(&self, kind: impl AsRef<OsStr>) -> ProviderBuilder {
        let (attempt, workspace) = (Arc::clone(&self.attempt), self.attempt.settings().workspace.clone());
        ProviderBuilder { attempt, workspace, flags: words(["--type".as_ref(), kind.as_ref()]) }
    }

    /// Stores a CLI command that runs when the test ends, even if its process is killed: after the
    /// test's sandboxes have gone, latest first. Call this **before** making what the command undoes.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// fixture.defer_openshell(["workspace", "delete", "team"]).await?;
    /// fixture.openshell(["workspace", "create", "--name", "team"]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// The command may find that its subject is gone. Any other failure fails the test, and the
    /// watchdog and the end of the run each try again, so it must be safe to repeat.
    ///
    /// A delete of a workspace, a provider or a profile removes only the one that the test goes on to
    /// make, never an earlier or a later one of that name. Any other command is skipped if it names
    /// something of the test's that has gone.
    ///
    /// It is refused if it holds a secret, deletes a sandbox, or deletes something that exists already.
    pub async fn defer_openshell(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        let arguments: Result<Vec<_>, _> = words(args).into_iter().map(OsString::into_string).collect();
        let arguments = arguments
            .map_err(|word| Error::Invalid(format!("cannot defer a command with {word:?}: it is not UTF-8")))?;
        let attempt = Arc::clone(&self.attempt);
        off_thread(move |_| attempt.defer_command(arguments)).await
    }
}

/// A workspace to be created. Start with [`Fixture::workspace`].
#[must_use = "nothing is created until `create` is awaited"]
pub struct WorkspaceBuilder {
    attempt: Arc<Attempt>,
    flags: Vec<OsString>,
}

impl WorkspaceBuilder {
    /// Adds a label.
    pub fn label(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.flags.extend(pair("--label", key, value));
        self
    }

    /// Creates the workspace.
    pub async fn create(self) -> Result<ResourceHandle> {
        ResourceHandle::create(self.attempt, "workspace", self.flags, |name| Action::DeleteWorkspace { name }).await
    }
}

/// A provider to be created. Start with [`Fixture::provider`].
#[must_use = "nothing is created until `create` is awaited"]
pub struct ProviderBuilder {
    attempt: Arc<Attempt>,
    workspace: String,
    flags: Vec<OsString>,
}

impl ProviderBuilder {
    /// Adds a credential. Its value is masked in messages and evidence, and is in no process's arguments.
    pub fn credential(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.flags.extend(pair("--credential", key, value));
        self
    }

    /// Adds a setting.
    pub fn config(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.flags.extend(pair("--config", key, value));
        self
    }

    /// Sets the workspace, which is otherwise `OPENSHELL_WORKSPACE` or `default`.
    pub fn workspace(self, workspace: impl Into<String>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }

    /// Creates the provider.
    pub async fn create(self) -> Result<ResourceHandle> {
        let Self { attempt, workspace, flags } = self;
        ResourceHandle::create(attempt, "provider", flags, |name| Action::DeleteProvider { workspace, name }).await
    }
}

/// A workspace or a provider that is removed when its test ends, however that happens.
///
/// The fixture owns it, because the test's sandboxes have to go first; this is only a way to name it or
/// to remove it early. It stays for as long as a kept sandbox needs it.
pub struct ResourceHandle {
    name: String,
    undo: Arc<TrackedUndo>,
    timeout: Duration,
}

impl ResourceHandle {
    async fn create(
        attempt: Arc<Attempt>,
        noun: &str,
        flags: Vec<OsString>,
        undo: impl FnOnce(String) -> Action,
    ) -> Result<Self> {
        let (name, timeout) = (process_state::run().new_name(), attempt.settings().delete_timeout);
        let (action, arguments) = (undo(name.clone()), [words([noun, "create", "--name", &name]), flags].concat());
        let undo = off_thread(move |_| attempt.create_with_undo(action, arguments)).await?;
        Ok(Self { name, undo: Arc::new(undo), timeout })
    }

    /// Its generated name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Removes it now, and confirms that it is gone. After a failure, the test's end tries again.
    pub async fn delete(&self) -> Result<()> {
        let (undo, deadline) = (Arc::clone(&self.undo), Deadline::after(self.timeout));
        self.undo.shared.step(move |_| undo.carry_out(deadline)).await
    }
}

impl fmt::Debug for ResourceHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceHandle").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The words `FLAG KEY=VALUE`.
fn pair(flag: &str, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> [OsString; 2] {
    [flag.into(), [key.as_ref(), value.as_ref()].join(OsStr::new("="))]
}
