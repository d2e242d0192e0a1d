//! End-to-end tests for OpenShell sandboxes on Kubernetes.
//!
//! ```no_run
//! use sandbox_harness::{Fixture, Phase};
//!
//! #[tokio::test]
//! # async fn shown_above() {}
//! async fn workspace_survives_a_restart() -> sandbox_harness::Result<()> {
//!     let fixture = Fixture::start().await?;
//!     let sandbox = fixture.sandbox().label("env", "dev").create().await?;
//!
//!     sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;
//!     sandbox.stop().await?;
//!     sandbox.wait_for(Phase::Stopped).await?;
//!     sandbox.start().await?;
//!     assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept\n");
//!
//!     fixture.finish().await
//! }
//! ```
//!
//! However a test ends, its sandboxes go. If one cannot be removed, the test fails and says which,
//! why and whose. Nothing that the run does not own is ever deleted.
//!
//! A [`SandboxGuard`] removes its sandbox when dropped. The [`Fixture`] removes what remains and
//! audits the namespace. Where no destructor runs (a signal, `exit`, `abort`, `mem::forget`, a
//! static), a watchdog process takes over. It needs no set-up.
//!
//! # When cleanup cannot happen
//!
//! - **The test and its watchdog are both killed**, as when the machine vanishes. Under
//!   `sandbox-e2e run`, the next run or `sandbox-e2e sweep` removes what is left. Otherwise use
//!   `sandbox-e2e sweep --run ID`.
//! - **A finalizer holds the sandbox.** The test fails and names it. Finalizers are left alone.
//! - **The gateway or the API server does not answer** within `SANDBOX_E2E_DELETE_TIMEOUT`. The
//!   test fails and says what could not be confirmed.
//! - **The test made a sandbox behind the harness's back.** It is reported, never deleted. See
//!   [`Fixture::reserve`] and [`Fixture::adopt`].
//!
//! # Settings
//!
//! `OPENSHELL_BIN` names the CLI, which is otherwise found on `PATH`. `OPENSHELL_E2E_KUBE_CONTEXT`
//! names the cluster, and `OPENSHELL_E2E_SANDBOX_NAMESPACE` the namespace. The current context is
//! never used unasked: with none named, removal is confirmed through the CLI alone and nothing is
//! audited. `docs/settings.md` lists the rest.

mod attempt;
mod audit;
mod builder;
mod claim;
mod cli;
mod cluster;
pub mod compat;
mod custody;
mod deadline;
mod environment;
mod error;
mod evidence;
mod fixture;
mod gateway;
mod guard;
mod harness;
mod holding;
pub mod invariants;
mod leak;
mod lease;
mod ledger;
mod names;
mod process;
mod record;
mod recovery;
mod removal;
#[cfg(feature = "scenario")]
pub mod scenario;
mod settings;
mod site;
mod threads;
pub mod timeline;
mod watchdog;

pub use builder::SandboxBuilder;
pub use error::{Error, Result};
pub use fixture::Fixture;
pub use guard::SandboxGuard;
pub use leak::Leak;
pub use process::Output;
pub use record::{Phase, Record};

/// What `sandbox-e2e` shares with the library. It is no part of the API: the binary pins this
/// crate's exact version.
#[doc(hidden)]
pub mod tooling {
    pub use crate::audit::dependents::{Dependents, Lineage};
    pub use crate::claim::{Claim, Proof, State};
    pub use crate::cli::Cli;
    pub use crate::cluster::{Cluster, Kind, Object, Select};
    pub use crate::custody::Custody;
    pub use crate::deadline::{Deadline, brief};
    pub use crate::environment::Environment;
    pub use crate::evidence::redact::{redact, redact_arguments};
    pub use crate::evidence::snapshot::save_logs;
    pub use crate::evidence::{Header, discard_evidence, read_timeline, tail};
    pub use crate::lease::Lease;
    pub use crate::ledger::{Book, Folder};
    pub use crate::names::RunId;
    pub use crate::process::{Process, shell_line};
    pub use crate::recovery::recover;
    pub use crate::settings::{Scope, Settings};
    pub use crate::site::Site;
    pub use crate::threads::{lock, parallel};
    pub use crate::timeline::describe::last_call;
}
