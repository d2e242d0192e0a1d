//! The gateway's background passes: what they ask for, and when the next is due.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::model::faults::Point;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::util::deadline::Deadline;

use crate::case::{Case, Timing};
use crate::plan::PassPoints;
use crate::probe_set::ProbeSet;

/// How long before a pass is due a call may begin that is to be held across it.
const LEAD: RangeInclusive<Duration> = Duration::from_secs(8)..=Duration::from_secs(20);

/// The time between two passes, as far as `--settle` tells: that is meant to cover two.
#[derive(Clone, Copy)]
pub struct Period(Duration);

impl Period {
    pub fn of(settle: Duration) -> Self {
        Self(settle / 2)
    }

    /// How long to wait for a pass.
    pub fn longest(self) -> Duration {
        Duration::from_secs((self.0 * 4 / 3).as_secs())
    }

    /// How long after the last pass the faulted call of `case` has to begin, if that matters.
    pub fn window_for(self, case: &Case) -> Option<RangeInclusive<Duration>> {
        let second = Duration::from_secs(1);
        let [first, last] = match case.delay()? {
            _ if case.timing() == Some(Timing::AcrossPass) => {
                [LEAD.end(), LEAD.start()].map(|lead| self.0.saturating_sub(*lead))
            }
            delay if case.races_resync() => [second, self.0.saturating_sub(delay)],
            _ => return None,
        };
        Some(first..=last.max(first + second))
    }

    /// Waits for that time. If passes are not as expected, the call goes ahead after one period.
    pub fn await_window(self, probes: &ProbeSet, case: &Case) -> Result<()> {
        let Some(window) = self.window_for(case) else { return Ok(()) };
        for () in Deadline::after(self.longest()).ticks().take_while(|()| !probes.is_cancelled()) {
            if probes.last_pass()?.is_none_or(|at| window.contains(&at.elapsed().unwrap_or_default())) {
                break;
            }
        }
        Ok(())
    }

    /// Waits for one pass, and returns the requests that it makes while these sandboxes are at rest.
    ///
    /// Calls on other sandboxes go on meanwhile. Of the requests that name no sandbox, those `of_calls` are theirs.
    pub fn trace(self, probes: &ProbeSet, [running, stopped]: [&Probe; 2], of_calls: &[Point]) -> Result<PassPoints> {
        let take = |probe: &Probe| probes.ask::<Vec<Point>>(&Order::Trace(probe.key()));
        take(running).and(take(stopped))?;
        probes.await_pass(self.longest())?;
        let points = |probe| -> Result<_> {
            let (mut points, mut trace) = (Vec::new(), take(probe)?);
            trace.retain(|point| !point.is_event() && (point.verb() == "list" || !of_calls.contains(point)));
            for point in trace {
                points.extend((!points.contains(&point)).then_some(point));
            }
            Ok(points)
        };
        Ok(PassPoints { running: points(running)?, stopped: points(stopped)? })
    }
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::faults::Fault;
    use sandbox_harness_core::model::timeline::Verb::{Create, Stop};

    use super::*;

    #[test]
    fn a_delayed_write_keeps_clear_of_the_next_pass_unless_it_is_to_meet_it() {
        let (seconds, patch) = (Duration::from_secs, Point::request("patch", "a"));
        let (period, stop, delay) = (Period::of(seconds(120)), Case::of(&[Create, Stop]), Fault::Delay(seconds(40)));
        for (case, expected) in [
            (stop.clone().with(1, delay, Some(&patch)), Some(seconds(1)..=seconds(20))),
            (stop.clone().timed(Timing::AcrossPass, delay, &patch), Some(seconds(40)..=seconds(52))),
            (stop.clone().timed(Timing::InPass, delay, &patch), None),
            (stop.with(1, Fault::Conflict, Some(&patch)), None),
        ] {
            assert_eq!(period.window_for(&case), expected, "{case:?}");
        }
    }
}
