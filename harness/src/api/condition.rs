//! The states of a sandbox that a test can wait for.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::time::Duration;

use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;

/// Something to wait for, with [`SandboxGuard::wait_until`](crate::SandboxGuard::wait_until) or
/// [`SandboxBuilder::ready_when`](crate::SandboxBuilder::ready_when).
///
/// ```no_run
/// # use sandbox_harness::Condition;
/// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
/// let server = ["python3", "-m", "http.server", "8000"];
/// let sandbox = fixture.sandbox().command(server).ready_when(Condition::port(8000)).create().await?;
///
/// sandbox.exec(["curl", "-sf", "https://example.com"]).fails().await?;
/// let denial = sandbox.wait_until(Condition::log("DENIED")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Condition {
    pub(super) kind: Kind,
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Hash)]
pub(super) enum Kind {
    Settled,
    Line(String),
    Log(String),
    Port(u16),
    Succeeds(Vec<OsString>),
}

impl Condition {
    /// The gateway is not changing the sandbox, and Kubernetes agrees with the gateway's phase.
    ///
    /// The gateway reports Ready before the Agent Sandbox controller has finished writing the
    /// Sandbox's status. A guard's `stop`, `start` and `delete` wait for this by themselves, so it is
    /// for tests that go on with the raw CLI or read that status. With no cluster, only the phase counts.
    pub fn settled() -> Self {
        Self::new(Kind::Settled)
    }

    /// The main process has printed a line that holds `text`, on either stream, since it started.
    ///
    /// This uses `openshell sandbox connect`, which needs `ssh` on this machine.
    pub fn line(text: impl Into<String>) -> Self {
        Self::new(Kind::Line(text.into()))
    }

    /// The sandbox's [logs](crate::SandboxGuard::logs) have a line that holds `text`.
    pub fn log(text: impl Into<String>) -> Self {
        Self::new(Kind::Log(text.into()))
    }

    /// Something in the sandbox listens on this TCP port.
    ///
    /// This reads `/proc/net/tcp` there with `cat`, so the server sees no connection.
    pub fn port(port: u16) -> Self {
        Self::new(Kind::Port(port))
    }

    /// This command exits with status 0 in the sandbox. It is repeated until it does.
    pub fn succeeds(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self::new(Kind::Succeeds(words(command)))
    }

    /// Sets the deadline of this wait alone.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    fn new(kind: Kind) -> Self {
        Self { kind, timeout: None }
    }
}

/// Completes "waiting for the sandbox to".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settled => f.write_str("settle"),
            Self::Line(text) => write!(f, "print a line with {text:?}"),
            Self::Log(text) => write!(f, "log a line with {text:?}"),
            Self::Port(port) => write!(f, "listen on port {port}"),
            Self::Succeeds(command) => write!(f, "run `{}` successfully", shell_line(redact_arguments(command.iter()))),
        }
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condition").field("goal", &self.kind.to_string()).field("timeout", &self.timeout).finish()
    }
}
