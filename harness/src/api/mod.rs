//! What a test calls. Each method hands its work to an [`Attempt`](sandbox_harness_core::attempt::Attempt).

mod attribute;
mod builder;
mod command;
pub mod compat;
mod condition;
mod create_flags;
mod eventually;
pub mod faults;
mod fixture;
mod fixture_builder;
mod guard;
mod inspect;
mod panics;
mod policy;
mod resources;
mod running;
#[cfg(feature = "scenario")]
pub mod scenario;
mod shared;
mod source;
mod upload_gate;
mod wait;

/// Makes a test of an `async fn` that borrows a [`Fixture`].
///
/// ```no_run,test_harness
/// use sandbox_harness::Fixture;
///
/// #[sandbox_harness::test]
/// async fn says_hello(fixture: &Fixture) -> anyhow::Result<()> {
///     assert_eq!(fixture.sandbox().run(["echo", "hello"]).await?.stdout(), "hello\n");
///     Ok(())
/// }
/// ```
///
/// The fixture is finished however the body ends, and the error or the panic's message goes into the
/// run's report. The function may return any [`TestResult`]. It runs on the test's own thread, in a
/// multi-threaded Tokio runtime.
///
/// `#[ignore]` and `#[should_panic]` work as usual. An expected panic counts as a pass, unless cleanup
/// fails. For settings in code, write `#[sandbox_harness::test(fixture = EXPR)]` with a [`FixtureBuilder`].
///
/// With `#[rstest]`, `#[test_case]` or `#[test_matrix]`, each case is a test with a fixture of its own. The
/// first argument is then `fixture: &Fixture`, under that name, and the case's arguments follow.
pub use sandbox_harness_macros::test;

pub use self::attribute::TestResult;
pub use self::builder::SandboxBuilder;
pub use self::command::Command;
pub use self::condition::Condition;
pub use self::fixture::Fixture;
pub use self::fixture_builder::FixtureBuilder;
pub use self::guard::SandboxGuard;
pub use self::policy::Policy;
pub use self::resources::{ProfileBuilder, ProviderBuilder, ResourceHandle, WorkspaceBuilder};
pub use self::running::Running;
pub use self::shared::SharedSandbox;

/// What the test attribute expands to. It is no part of the API.
#[doc(hidden)]
pub mod __attribute {
    pub use super::attribute::{run, run_expecting_panic};
}
