//! What a lane builds up as it goes: an environment, servers, and the steps that undo the rest.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sandbox_harness::tooling::clients::{Cli, Environment, Settings};
use sandbox_harness::tooling::kubernetes::Cluster;
use sandbox_harness::tooling::store::RunId;
use tempfile::TempDir;

use super::{ACTIVE_CONTEXT, CONTEXT, Teardown};
use crate::sys::reaper::Reaper;
use crate::sys::tool::{Server, Tool};

pub struct LaneContext {
    pub run: RunId,
    /// What the command will run in.
    pub environment: Environment,
    pub teardown: Teardown,
    /// Whether the cluster goes with the run, so that nothing in it needs undoing.
    pub disposable: bool,
    /// The commands that reach the lane, should it be left standing.
    pub way_back: Vec<String>,
    pub servers: Vec<Server>,
    // These come last, so that they go after the servers that write there.
    scratch: TempDir,
    _janitor: Reaper,
}

impl LaneContext {
    pub fn new(run: RunId, environment: Environment, teardown: Teardown) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let scratch = tempfile::Builder::new().prefix("sandbox-e2e.").permissions(private).tempdir();
        let scratch = scratch.context("could not create a scratch folder")?;
        let _janitor = Reaper::removing(scratch.path())?;
        Ok(Self {
            run,
            environment,
            teardown,
            disposable: false,
            way_back: Vec::new(),
            servers: Vec::new(),
            scratch,
            _janitor,
        })
    }

    /// A path in the lane's private folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        let written =
            path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, contents));
        written.with_context(|| format!("could not write {}", path.display()))?;
        Ok(path)
    }

    pub fn tool(&self, program: impl AsRef<OsStr>) -> Tool {
        Tool::new(&self.environment, program)
    }

    /// Starts a server in the private folder.
    pub fn serve(&mut self, name: &str, tool: Tool) -> Result<()> {
        let server = tool.in_folder(self.scratch.path()).serve(self.path(&format!("{name}.log")))?;
        self.servers.push(server);
        Ok(())
    }

    pub fn check_servers(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::check)
    }

    /// Registers the undoing of a change inside the cluster, with the command that does it by hand.
    pub fn undo_in_cluster(&self, what: String, by_hand: String, undo: impl FnOnce() -> Result<()> + Send + 'static) {
        if !self.disposable {
            self.teardown.push(what, by_hand, undo);
        }
    }

    pub fn use_context(&mut self, kubeconfig: impl AsRef<OsStr>, context: &str) {
        self.environment.set("KUBECONFIG", kubeconfig);
        self.environment.set(CONTEXT, context);
        self.environment.set(ACTIVE_CONTEXT, context);
    }

    /// Gives the CLI a configuration of its own, and hides any gateway or workspace of the user's.
    pub fn isolate_cli(&mut self) {
        self.environment.set("XDG_CONFIG_HOME", self.path("config"));
        self.environment.set("XDG_DATA_HOME", self.path("data"));
        self.environment.set("OPENSHELL_E2E_DRIVER", "kubernetes");
        for name in ["OPENSHELL_GATEWAY", "OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_WORKSPACE"] {
            self.environment.unset(name);
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::read(self.environment.clone())?)
    }

    pub fn cluster(&self) -> Result<Cluster> {
        Cluster::new(&self.settings()?)?.context("the lane has no cluster")
    }

    pub fn cli(&self) -> Result<Cli> {
        Ok(Cli::new(&self.settings()?)?)
    }
}
