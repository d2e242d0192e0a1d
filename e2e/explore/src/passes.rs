//! The gateway's background passes: what they ask for, and when the next is due.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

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
        let Some(counted_from) = probes.last_pass()? else { return Ok(()) };
        let mut wait = Wait { window, counted_from };
        for () in Deadline::after(self.longest()).ticks().take_while(|()| !probes.is_cancelled()) {
            if probes.last_pass()?.is_none_or(|last_pass| wait.is_over(last_pass, SystemTime::now())) {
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

/// A wait for a window of time after a pass.
struct Wait {
    window: RangeInclusive<Duration>,
    counted_from: SystemTime,
}

impl Wait {
    /// A newer pass restarts the count only once the window is missed. The driver of OpenShell 0.1 lists the Sandboxes
    /// every 30 s, which looks like a pass too, and would otherwise keep a later window from ever coming.
    fn is_over(&mut self, last_pass: SystemTime, now: SystemTime) -> bool {
        let since = |pass| now.duration_since(pass).unwrap_or_default();
        if since(self.counted_from) > *self.window.end() {
            self.counted_from = last_pass;
        }
        self.window.contains(&since(self.counted_from))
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

    #[test]
    fn a_call_begins_shortly_before_a_pass_whether_one_comes_every_60_s_or_every_30_s() {
        let at = |second| SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        for (every, from) in [60, 30].into_iter().flat_map(|every| (0..60).map(move |from| (every, from))) {
            let last_pass = |now| at(now - now % every);
            let window = Duration::from_secs(40)..=Duration::from_secs(52);
            let mut wait = Wait { window, counted_from: last_pass(from) };
            let begins = (from..from + 60).find(|&now| wait.is_over(last_pass(now), at(now)));
            let lead = begins.map(|now| Duration::from_secs(every - now % every));
            assert!(lead.is_some_and(|lead| LEAD.contains(&lead)), "every {every} s, from {from} s: {lead:?}");
        }
    }
}
