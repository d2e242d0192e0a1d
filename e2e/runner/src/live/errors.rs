//! What is assumed of the CLI's errors. The harness tells by their words whether something is gone, or was never made.

use std::fmt::Debug;

use anyhow::{Result, bail, ensure};
use sandbox_harness::{Error, Fixture};
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::model::upstream::OUTRIGHT_REFUSALS;
use tokio::net::TcpSocket;

use super::notebook::Notebook;
use super::notebook::Subject::Cli;

pub async fn check(notebook: &mut Notebook, fixture: &Fixture) {
    let nobodys = &format!("none-{:012x}", fastrand::u64(..1 << 48));

    let missing_sandbox = async || {
        let found = fixture.get(nobodys).await?;
        ensure!(found.is_none(), "it gave {found:?}");
        Ok(())
    };
    notebook.check(Cli, "`sandbox get` says that an unknown sandbox is not found", missing_sandbox).await;

    let missing_provider =
        async || fails_as(fixture.openshell(["provider", "get", nobodys]).await, Complaint::NotFound);
    notebook.check(Cli, "`provider get` says that an unknown provider is not found", missing_provider).await;

    let missing_workspace = async || match fixture.list_in(nobodys, &[]).await {
        Err(error) if error.is(Complaint::PermissionDenied) => Ok(()),
        listed => fails_as(listed, Complaint::NoWorkspace),
    };
    notebook.check(Cli, "an unknown workspace has an error of its own", missing_workspace).await;

    let unreachable = async || {
        // This port refuses connections for as long as the socket is kept.
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let endpoint = format!("http://{}", socket.local_addr()?);
        fails_as(fixture.openshell(["--gateway-endpoint", &endpoint, "sandbox", "list"]).await, Complaint::Unreachable)
    };
    notebook.check(Cli, "a gateway that is down has an error of its own", unreachable).await;

    let invalid = async || match fixture.sandbox().label("invalid", "a::b").create().await {
        Err(Error::Command { message, .. }) if OUTRIGHT_REFUSALS.iter().any(|words| message.contains(words)) => Ok(()),
        other => unexpected(other),
    };
    notebook.check(Cli, "`sandbox create` says that it refuses an invalid label", invalid).await;
}

/// Succeeds if the call failed, and the harness reads its error as `expected`.
pub fn fails_as(result: Result<impl Debug, Error>, expected: Complaint) -> Result<()> {
    match result {
        Err(error) if error.is(expected) => Ok(()),
        other => unexpected(other),
    }
}

/// Succeeds if the call failed with an error that has these `words`.
pub fn fails_with(result: Result<impl Debug, Error>, words: &str) -> Result<()> {
    match result {
        Err(Error::Command { message, .. }) if message.contains(words) => Ok(()),
        other => unexpected(other),
    }
}

fn unexpected(result: Result<impl Debug, Error>) -> Result<()> {
    bail!("it succeeded, with {:?}", result?)
}
