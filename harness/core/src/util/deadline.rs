//! Deadlines, and polling under them.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The moment by which a wait must end.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    began: Instant,
    budget: Duration,
}

impl Deadline {
    /// A deadline `budget` from now.
    pub fn after(budget: Duration) -> Self {
        Self { began: Instant::now(), budget }
    }

    /// The whole time that it allowed.
    pub fn budget(self) -> Duration {
        self.budget
    }

    /// The time that is left.
    pub fn remaining(self) -> Duration {
        self.budget.saturating_sub(self.began.elapsed())
    }

    /// Whether no time is left.
    pub fn passed(self) -> bool {
        self.remaining().is_zero()
    }

    /// A deadline for one step: `limit` from now, but no later than this one.
    pub fn step(self, limit: Duration) -> Self {
        Self::after(limit.min(self.remaining()))
    }

    /// This deadline, brought forward by `reserve`.
    pub(crate) fn less(self, reserve: Duration) -> Self {
        Self { budget: self.budget.saturating_sub(reserve), ..self }
    }

    /// Drives a polling loop: yields at once, then after growing pauses, until the deadline.
    pub fn ticks(self) -> impl Iterator<Item = ()> {
        self.ticks_at_least_every(LONGEST_PAUSE)
    }

    /// Like [`ticks`](Self::ticks), with pauses that grow no longer than `longest`.
    pub fn ticks_at_least_every(self, longest: Duration) -> impl Iterator<Item = ()> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(longest)
            .with_factor(1.5)
            .without_max_times()
            .build();
        std::iter::once(()).chain(pauses.map_while(move |pause| {
            std::thread::sleep(pause.min(self.remaining()));
            (!self.passed()).then_some(())
        }))
    }

    /// Calls `poll` until it returns a value, retrying after errors too.
    ///
    /// At the deadline it returns the latest error. An error from a call that the deadline cut short
    /// is skipped, because the one before it explains more.
    pub fn retry<T, E: From<TimedOut>>(
        self,
        awaited: &str,
        mut poll: impl FnMut() -> Result<Option<T>, E>,
    ) -> Result<T, E> {
        let mut failure = None;
        for (tries, ()) in self.ticks().enumerate() {
            match poll() {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => failure = None,
                Err(_) if tries > 0 && self.passed() => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| self.missed(awaited).into()))
    }

    /// The error that says that `awaited` did not happen in time.
    pub fn missed(self, awaited: impl Into<String>) -> TimedOut {
        TimedOut { awaited: awaited.into(), waited: self.budget }
    }
}

/// A deadline passed.
#[derive(Debug, thiserror::Error)]
#[error("gave up after {} waiting for {awaited}", brief(*.waited))]
pub struct TimedOut {
    pub(crate) awaited: String,
    pub(crate) waited: Duration,
}

/// A duration as people say it: `250ms`, `3.8s`, `90s`, `4m 48s`.
pub fn brief(duration: Duration) -> String {
    let tenths = (duration.as_millis() + 50) / 100;
    match tenths {
        0..10 => format!("{}ms", duration.as_millis()),
        10..100 if !tenths.is_multiple_of(10) => format!("{}.{}s", tenths / 10, tenths % 10),
        10..1200 => format!("{}s", (tenths + 5) / 10),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_say_them() {
        for (millis, text) in [(250, "250ms"), (999, "1s"), (3750, "3.8s"), (90_000, "90s"), (288_400, "4m 48s")] {
            assert_eq!(brief(Duration::from_millis(millis)), text);
        }
    }

    #[test]
    fn a_try_cut_short_does_not_hide_the_real_error() {
        let deadline = Deadline::after(Duration::from_millis(500));
        let mut refusal = Some(anyhow::anyhow!("refused"));
        let result = deadline.retry::<(), _>("a delete", || {
            Err(refusal.take().unwrap_or_else(|| {
                std::thread::sleep(deadline.remaining());
                deadline.missed("the last try").into()
            }))
        });
        assert_eq!(result.unwrap_err().to_string(), "refused");
    }
}
