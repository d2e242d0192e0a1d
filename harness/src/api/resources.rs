//! Workspaces, providers, their profiles and deferred commands, which go however the test ends.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::sync::Arc;

use sandbox_harness_core::attempt::ownership::other_things::TrackedThing;
use sandbox_harness_core::attempt::{Attempt, process_state};
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::model::item::{Item, Noun};

use super::fixture::Fixture;
use super::policy::yaml_file;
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

    /// Describes a new provider profile with a generated id. `yaml` is the rest of the profile: its
    /// `display_name`, `credentials`, `endpoints` and so on, in block style.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// let profile = fixture.profile(std::fs::read_to_string("billing.yaml")?).create().await?;
    /// let provider = fixture.provider(profile.name()).credential("API_KEY", "not-a-real-key").create().await?;
    /// # Ok(()) }
    /// ```
    pub fn profile(&self, yaml: impl Into<String>) -> ProfileBuilder {
        let (attempt, workspace) = (Arc::clone(&self.attempt), self.attempt.settings().workspace.clone());
        ProfileBuilder { attempt, workspace, yaml: yaml.into() }
    }

    /// Describes a new provider with a generated name. `kind` is its `--type`: the name of a
    /// [`profile`](Self::profile), or of one that the gateway has, such as `github` before OpenShell 0.1.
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
        self.attempt.context().step(move |_| attempt.defer_command(arguments)).await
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
        let name = process_state::run().new_name();
        let arguments = [words(["workspace", "create", "--name", &name]), self.flags].concat();
        ResourceHandle::create(self.attempt, Item::named(Noun::Workspace, &name, &name), arguments).await
    }
}

/// A provider profile to be imported. Start with [`Fixture::profile`].
#[must_use = "nothing is created until `create` is awaited"]
pub struct ProfileBuilder {
    attempt: Arc<Attempt>,
    workspace: String,
    yaml: String,
}

impl ProfileBuilder {
    /// Sets the workspace, which is otherwise `OPENSHELL_WORKSPACE` or `default`.
    pub fn workspace(self, workspace: impl Into<String>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }

    /// Imports the profile. An `id` in its text gives way to the generated one.
    pub async fn create(self) -> Result<ResourceHandle> {
        let (Self { attempt, workspace, yaml }, name) = (self, process_state::run().new_name());
        let lines = yaml.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with("id:"));
        let file = yaml_file("profile", &format!("{}\nid: {name}\n", Vec::from_iter(lines).join("\n")))?;
        let arguments = [words(["provider", "profile", "import", "--file"]), words([&file])].concat();
        ResourceHandle::create(attempt, Item::named(Noun::Profile, &workspace, &name), arguments).await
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
        let (Self { attempt, workspace, flags }, name) = (self, process_state::run().new_name());
        let arguments = [words(["provider", "create", "--name", &name]), flags].concat();
        let mut created =
            ResourceHandle::create(attempt, Item::named(Noun::Provider, &workspace, &name), arguments).await;
        if let Err(Error::Command { message, complaint: Complaint::NoProfile, .. }) = &mut created {
            message.push_str("\n  this gateway has no built-in profiles; make one with `Fixture::profile`");
        }
        created
    }
}

/// A workspace, a profile or a provider that is removed when its test ends, however that happens.
///
/// The fixture owns it, because the test's sandboxes have to go first; this is only a way to name it or
/// to remove it early. It stays for as long as a kept sandbox needs it.
pub struct ResourceHandle {
    name: String,
    thing: Arc<TrackedThing>,
}

impl ResourceHandle {
    async fn create(attempt: Arc<Attempt>, item: Item, arguments: Vec<OsString>) -> Result<Self> {
        let (name, context) = (item.name.clone(), Arc::clone(attempt.context()));
        let thing = context.step(move |_| attempt.create_thing(&item, arguments)).await?;
        Ok(Self { name, thing: Arc::new(thing) })
    }

    /// Its generated name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Removes it now, and confirms that it is gone. After a failure, the test's end tries again.
    pub async fn delete(&self) -> Result<()> {
        let thing = Arc::clone(&self.thing);
        self.thing.context().step(move |_| thing.remove()).await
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
