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
//! static), a watchdog process takes over. It needs no set-up. A [`SharedSandbox`] goes when its run ends.
//!
//! # When cleanup cannot happen
//!
//! - **The test and its watchdog are both killed.** The next run on that machine removes what is left.
//!   If the machine has vanished, `sandbox-e2e sweep` does.
//! - **A finalizer holds the sandbox.** The test fails and names it. Finalizers are left alone.
//! - **The gateway or the API server does not answer** within `SANDBOX_E2E_DELETE_TIMEOUT`. The
//!   test fails and says what could not be confirmed.
//! - **The test made a sandbox that no guard claims.** The test fails. Only under `sandbox-e2e run` is the
//!   sandbox removed, once the test's process has ended. See [`Fixture::reserve`] and [`Fixture::adopt`].
//!
//! # Settings
//!
//! `OPENSHELL_BIN` names the CLI, which is otherwise found on `PATH`. `OPENSHELL_E2E_KUBE_CONTEXT`
//! names the cluster, and `OPENSHELL_E2E_SANDBOX_NAMESPACE` the namespace. The current context is
//! never used unasked. With none named, a test against a gateway on Kubernetes fails, unless
//! `SANDBOX_E2E_AUDIT=gateway` says that the gateway's word will do. `docs/settings.md` lists the rest.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod api;

/// A test asserts the built-in invariants, or its own, at any point:
///
/// ```no_run
/// use sandbox_harness::invariants::{self, Invariant, Violation};
/// use sandbox_harness::timeline::What;
///
/// const PODS_NEVER_FINISH: Invariant = Invariant::new("pods-never-finish", |history| {
///     let event = history.iter().find(|event| matches!(event.what, What::Pod { finished: true, .. }))?;
///     Some(Violation::at(event, "a Pod finished"))
/// });
///
/// # fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
/// fixture.assert(invariants::ALL)?;
/// fixture.assert(&[PODS_NEVER_FINISH])?;
/// # Ok(()) }
/// ```
///
#[doc(inline)]
pub use sandbox_harness_core::model::invariants;
#[doc(inline)]
pub use sandbox_harness_core::model::timeline;
#[doc(inline)]
pub use sandbox_harness_core::{Error, Leak, Output, Phase, Record, Result};

pub use self::api::*;
