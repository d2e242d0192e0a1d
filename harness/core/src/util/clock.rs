//! The clock that timelines are kept by.
//!
//! The wall clock can step, as it does on WSL 2 or after an NTP correction. Events would then change places, and an
//! invariant would see a race that never was. So each process reads the wall clock once, and counts on from there by
//! the machine's monotonic clock. Processes pass a moment to each other as an [`Uptime`].

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

static OWN: LazyLock<Clock> = LazyLock::new(Clock::by_the_wall);

/// The time now, by this process's clock. It never goes back.
pub fn now() -> SystemTime {
    Clock::own().now()
}

/// How long ago this process's clock showed `earlier`.
pub fn since(earlier: SystemTime) -> Duration {
    now().duration_since(earlier).unwrap_or_default()
}

/// A moment that means the same to every process of this machine, until it restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(Duration);

impl Uptime {
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default())
    }
}

/// Turns an [`Uptime`] into a date and time. It is stored as the time that it gives to an uptime of zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock(#[serde(with = "humantime_serde")] SystemTime);

impl Clock {
    /// This process's clock.
    pub fn own() -> Self {
        *OWN
    }

    /// The clock that agrees with the wall clock just now.
    pub(crate) fn by_the_wall() -> Self {
        // A reading during which the thread was put aside comes out early.
        let read = |_| SystemTime::now() - Uptime::now().0;
        Self((0..3).map(read).max().unwrap_or(SystemTime::UNIX_EPOCH))
    }

    pub fn now(self) -> SystemTime {
        self.at(Uptime::now())
    }

    /// What this clock shows at `moment`.
    pub fn at(self, moment: Uptime) -> SystemTime {
        self.0 + moment.0
    }

    /// The moment at which this clock shows `time`.
    pub fn moment(self, time: SystemTime) -> Uptime {
        Uptime(time.duration_since(self.0).unwrap_or_default())
    }

    /// How far the two clocks are apart.
    pub(crate) fn distance(self, other: Self) -> Duration {
        self.0.duration_since(other.0).unwrap_or_else(|behind| behind.duration())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_keeps_its_place_on_a_clock_that_was_set_at_another_time() {
        let stepped = Clock(Clock::own().0 - Duration::from_millis(2500));
        let (before, theirs, after) = (now(), stepped.now(), now());
        assert!(theirs < before);
        assert!((before..=after).contains(&Clock::own().at(stepped.moment(theirs))));
    }
}
