//! Repeating a check of the test's own until it passes.

use std::fmt::Display;
use std::time::Duration;

use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::off_thread;

use super::panics::catch_panic_quietly;
use crate::{Error, Fixture, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl Fixture {
    /// Repeats `check` until it returns `Ok`, and returns that value.
    ///
    /// An error or a failed assertion leads to another try. After `timeout`, a try that is under way
    /// is dropped, and [`Error::Timeout`] reports the last failure. For a state of one sandbox,
    /// [`wait_until`](crate::SandboxGuard::wait_until) is shorter and fails sooner.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> anyhow::Result<()> {
    /// fixture
    ///     .eventually(Duration::from_secs(30), || async {
    ///         let listed = fixture.list(&[("team", "blue")]).await?;
    ///         anyhow::ensure!(listed.is_empty(), "still listed: {listed:?}");
    ///         Ok(())
    ///     })
    ///     .await?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn eventually<T, E, F>(&self, timeout: Duration, check: impl FnMut() -> F) -> impl Future<Output = Result<T>>
    where
        E: Display + 'static,
        F: IntoFuture<Output = Result<T, E>>,
    {
        repeat(format!("the check at {} to pass", std::panic::Location::caller()), timeout, check)
    }
}

async fn repeat<T, E, F>(goal: String, timeout: Duration, mut check: impl FnMut() -> F) -> Result<T>
where
    E: Display + 'static,
    F: IntoFuture<Output = Result<T, E>>,
{
    let deadline = Deadline::after(timeout);
    let mut last_failure = None;
    let tries = async {
        let mut pause = FIRST_PAUSE;
        loop {
            let result = catch_panic_quietly(async { check().await.map_err(Error::other) }).await;
            match result.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(value) => return value,
                Err(failure) => last_failure = Some(failure),
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    tokio::select! {
        biased;
        value = tries => return Ok(value),
        () = sleep(timeout) => {}
    }
    let last =
        last_failure.map_or("its first try never returned".into(), |failure| format!("its last failure: {failure}"));
    Err(deadline.missed(format!("{goal}; {last}")).into())
}

/// Like the rest of the library, this needs no timer from the caller's runtime.
async fn sleep(duration: Duration) {
    let deadline = Deadline::after(duration);
    off_thread(move |cancel| deadline.ticks().take_while(|()| !cancel.is_cancelled()).for_each(drop)).await;
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn errors_and_failed_assertions_are_tried_again() {
        let tries = Cell::new(0);
        let check = || async {
            tries.update(|tries| tries + 1);
            anyhow::ensure!(tries.get() > 1, "too early");
            assert!(tries.get() > 2);
            Ok(tries.get())
        };
        assert_eq!(repeat("it".into(), Duration::from_secs(60), check).await.unwrap(), 3);
    }

    #[tokio::test]
    async fn a_try_that_hangs_does_not_hide_the_last_failure() {
        let tried = Cell::new(false);
        let check =
            || async { if tried.replace(true) { std::future::pending().await } else { Err::<(), _>("got 503") } };
        let error = repeat("it".into(), Duration::from_millis(100), check).await.unwrap_err();
        assert_eq!(error.to_string(), "gave up after 100ms waiting for it; its last failure: got 503");
    }
}
