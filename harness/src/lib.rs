//! End-to-end tests for OpenShell sandboxes on Kubernetes.
//!
//! ```no_run,test_harness
//! use sandbox_harness::Fixture;
//!
//! #[sandbox_harness::test]
//! async fn workspace_survives_a_restart(fixture: &Fixture) -> sandbox_harness::Result<()> {
//!     let sandbox = fixture.sandbox().create().await?;
//!
//!     sandbox.exec(["tee", "mark"]).stdin("kept").await?;
//!     sandbox.stop().await?;
//!     sandbox.start().await?;
//!     assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept");
//!     Ok(())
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
//! - **The test made a sandbox that no guard claims.** It is reported, and not deleted. See
//!   [`Fixture::reserve`] and [`Fixture::adopt`].
//!
//! # Settings
//!
//! `OPENSHELL_BIN` names the CLI, which is otherwise found on `PATH`. `OPENSHELL_E2E_KUBE_CONTEXT`
//! names the cluster, and `OPENSHELL_E2E_SANDBOX_NAMESPACE` the namespace. The current context is
//! never used unasked: with none named, removal is confirmed through the CLI alone and nothing is
//! audited. `docs/settings.md` lists the rest.

// Each layer imports only from those below it here. `tests/layers.rs` checks that.
mod api;

mod attempt;

mod cleanup;

mod store;

mod clients;

mod policy;

mod model;

mod util;

#[doc(hidden)]
pub mod tooling;

pub use api::*;
pub use model::error::{Error, Result};
pub use model::leak::Leak;
pub use model::record::{Phase, Record};
pub use model::{invariants, timeline};
pub use util::process::Output;
