//! How long a call may take before it counts as hung.

use std::time::Duration;

use sandbox_harness_core::model::faults::Fault;
use sandbox_harness_core::model::timeline::Verb;

use crate::case::Case;
use crate::plan::TRACED;

/// A search keeps the cluster far busier than the traced run does.
const SLOWDOWN: u32 = 10;
const SHORTEST: Duration = Duration::from_secs(20);
/// Twice this is the CLI's own timeout.
const LONGEST: Duration = Duration::from_secs(150);

/// How long a call may be held for an eviction or for the rest of its batch, and then wait for a new gateway.
const DISRUPTION: Duration = Duration::from_secs(60);

/// A timeout for each call of [`TRACED`].
#[derive(Clone, Copy, Debug)]
pub struct Timeouts([Duration; 4]);

impl Timeouts {
    /// For calls that are expected to take long now and then.
    pub const PATIENT: Self = Self([LONGEST; 4]);

    /// Before anything is known of the gateway. A create may have to pull an image.
    pub fn untraced(settle: Duration) -> Self {
        Self(TRACED.map(|call| if call == Verb::Create { LONGEST * 2 } else { shortest(settle) * 2 }))
    }

    /// `took` has the shortest time that each call took with no fault.
    pub fn traced(settle: Duration, took: [Duration; 4]) -> Self {
        Self(took.map(|took| (took * SLOWDOWN).clamp(shortest(settle), LONGEST)))
    }

    /// For a call whose timeout must not be a matter of bad luck: one that sets the scene, or confirms a suspect.
    pub fn doubled(self) -> Self {
        Self(self.0.map(|timeout| (timeout * 2).min(LONGEST * 2)))
    }

    /// For `call` with no fault.
    pub fn of(self, call: Verb) -> Duration {
        TRACED.iter().position(|traced| *traced == call).map_or(LONGEST, |index| self.0[index])
    }

    /// For `call` in `case`, whose faults may hold it up.
    pub fn in_case(self, call: Verb, case: &Case) -> Duration {
        let held_for = |fault: Fault| match fault {
            Fault::LateRequest(_) => Duration::ZERO,
            _ if fault.affects_others() || fault == Fault::Evict => DISRUPTION,
            _ => fault.hold().unwrap_or_default(),
        };
        self.of(call) + case.placements().map(|placed| held_for(placed.fault)).sum::<Duration>()
    }
}

/// `--settle` says how slow the gateway is expected to be.
fn shortest(settle: Duration) -> Duration {
    (settle / 4).clamp(SHORTEST, LONGEST)
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::faults::Point;
    use sandbox_harness_core::model::timeline::Verb::{Create, Delete, Start, Stop};

    use super::*;

    #[test]
    fn a_timeout_follows_the_traced_run_and_allows_for_what_the_faults_hold() {
        let (seconds, patch) = (Duration::from_secs, Point::request("patch", "a"));
        let timeouts = Timeouts::traced(seconds(120), [60, 1, 5, 0].map(seconds));
        assert_eq!([Create, Stop, Start, Delete].map(|call| timeouts.of(call).as_secs()), [150, 30, 50, 30]);
        let stop_with = |fault| timeouts.in_case(Stop, &Case::of(&[Create, Stop]).with(1, fault, Some(&patch)));
        let faults = [Fault::Conflict, Fault::Delay(seconds(40)), Fault::LateRequest(seconds(600)), Fault::KillAfter];
        assert_eq!(faults.map(|fault| stop_with(fault).as_secs()), [30, 70, 30, 90]);
    }
}
