//! One test's handle to a sandbox that several tests use.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::Value;

use super::command::Command;
use super::condition::Condition;
use super::guard::SandboxGuard;
use crate::{Output, Record, Result};

/// A sandbox that belongs to the whole run, from [`SandboxBuilder::shared`](crate::SandboxBuilder::shared).
///
/// It has the methods of a [`SandboxGuard`] that leave the sandbox running as it was described, and
/// dropping it does nothing. If the test fails, its evidence has the sandbox as it was then.
///
/// ```compile_fail,E0599
/// # async fn example(sandbox: sandbox_harness::SharedSandbox) {
/// sandbox.stop().await; // nor `delete`, `keep` or `set_policy`
/// # }
/// ```
#[derive(Debug)]
pub struct SharedSandbox(pub(super) SandboxGuard);

impl SharedSandbox {
    /// The sandbox's name, which is generated.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The sandbox's workspace.
    pub fn workspace(&self) -> &str {
        self.0.workspace()
    }

    /// See [`SandboxGuard::get`].
    pub async fn get(&self) -> Result<Record> {
        self.0.get().await
    }

    /// See [`SandboxGuard::exec`]. Other tests may run commands at the same time, and see what this one writes.
    #[track_caller]
    pub fn exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        self.0.exec(command)
    }

    /// See [`SandboxGuard::try_exec`].
    #[track_caller]
    pub fn try_exec(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        self.0.try_exec(command)
    }

    /// See [`SandboxGuard::upload`]. Other tests see the files too.
    pub async fn upload(&self, local: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        self.0.upload(local, destination).await
    }

    /// See [`SandboxGuard::download`].
    pub async fn download(&self, remote: impl AsRef<Path>, destination: impl AsRef<Path>) -> Result<()> {
        self.0.download(remote, destination).await
    }

    /// See [`SandboxGuard::wait_until`]. A line that another test has caused counts too.
    pub async fn wait_until(&self, condition: Condition) -> Result<String> {
        self.0.wait_until(condition).await
    }

    /// See [`SandboxGuard::main_output`].
    pub async fn main_output(&self) -> Result<Output> {
        self.0.main_output().await
    }

    /// See [`SandboxGuard::logs`].
    pub async fn logs(&self) -> Result<String> {
        self.0.logs().await
    }

    /// See [`SandboxGuard::forward`].
    pub async fn forward(&self, port: u16) -> Result<SocketAddr> {
        self.0.forward(port).await
    }

    /// See [`SandboxGuard::resource`].
    pub async fn resource(&self) -> Result<Value> {
        self.0.resource().await
    }

    /// See [`SandboxGuard::pods`].
    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.0.pods().await
    }
}
