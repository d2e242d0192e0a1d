//! Running a test's body between the start and the end of its fixture. The test attribute expands
//! to a call of this module, and the scenario runner uses it too.

use std::fmt::Display;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;

use sandbox_harness_core::attempt::exit::RunningBody;

use super::panics::catch_panic;
use crate::{Error, Fixture, FixtureBuilder, Result};

/// What a test may return: `()`, or a `Result<(), E>` whose error can be displayed.
#[diagnostic::on_unimplemented(message = "a test returns `()` or `Result<(), E>` with `E: Display`, not `{Self}`")]
pub trait TestResult {
    /// The same outcome, with the harness's error type.
    fn into_result(self) -> Result<()>;
}

impl TestResult for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Display + 'static> TestResult for Result<(), E> {
    fn into_result(self) -> Result<()> {
        self.map_err(Error::other)
    }
}

/// Runs a test from the start of its fixture to the end.
pub fn run<R: TestResult>(builder: FixtureBuilder, body: impl AsyncFnOnce(&Fixture) -> R) -> Result<()> {
    block_on(async { run_body(builder.start().await?, body).await })?
}

/// Runs `body` and then finishes the fixture. A panic is recorded, and returned as an error.
pub(super) async fn run_body<R: TestResult>(fixture: Fixture, body: impl AsyncFnOnce(&Fixture) -> R) -> Result<()> {
    let _running = RunningBody::begin();
    let result = catch_panic(async {
        let mut body = pin!(body(&fixture));
        // A body that waits is not on its way out with an error.
        poll_fn(|task| {
            let polled = body.as_mut().poll(task);
            if polled.is_pending() {
                fixture.attempt.context().catch_up();
            }
            polled
        })
        .await
    })
    .await;
    fixture.finish_with(result.map_or_else(|panic| Err(panic.into()), R::into_result)).await
}

/// Runs a `#[should_panic]` test, which passes if it panics with `expected` in the message.
///
/// The panic is passed on only once cleanup has succeeded. Returning makes libtest fail the test.
pub fn run_expecting_panic<R: TestResult>(
    builder: FixtureBuilder,
    expected: &str,
    body: impl AsyncFnOnce(&Fixture) -> R,
) {
    let mut expected_panic = None;
    let result = run(builder, async |fixture| match catch_panic(body(fixture)).await {
        Err(panic) if panic.has_message(expected) => {
            expected_panic = Some(panic.payload);
            Ok(())
        }
        Err(panic) => Err(Error::Failed(format!("expected a panic with {expected:?}, but it {}", Error::from(panic)))),
        Ok(returned) => returned.into_result().and(Err(Error::Failed("the test did not panic as expected".into()))),
    });
    match (result, expected_panic) {
        (Ok(()), Some(payload)) => resume_unwind(payload),
        (result, _) => result.unwrap_or_else(|error| eprintln!("Error: {error}")),
    }
}

/// Runs `test` on this thread. Tasks that it spawns, such as a server, get worker threads, so that
/// they keep running while a guard's `Drop` blocks.
fn block_on<T>(test: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    Ok(runtime.map_err(Error::io("start a Tokio runtime"))?.block_on(test))
}
