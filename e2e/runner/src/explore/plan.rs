//! From traces to cases: every fault at every point that the gateway was seen to pass.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use sandbox_harness::faults::{Fault, Point};
use sandbox_harness::timeline::Verb::{self, Create, Delete, Start, Stop};

use super::case::Case;

/// The calls of a traced run.
pub const TRACED: [Verb; 4] = [Create, Stop, Start, Delete];

/// The fewest calls that lead up to each of those.
const WORKLOADS: [&[Verb]; 4] = [&[Create], &[Create, Stop], &[Create, Stop, Start], &[Create, Delete]];

/// Long enough for several steps of a controller, and well short of a client's timeout.
const DELAY: Duration = Duration::from_secs(3);

/// Long enough for a whole further call on a busy machine. It ends early once that call has returned.
const LASTING_DELAY: Duration = Duration::from_secs(15);

/// Longer than the 30 s after which clients usually give up on a request.
const LONGEST_HOLD: Duration = Duration::from_secs(40);

/// How long a write or a watch event is held at most; the hold ends once the case's calls have returned.
/// On a real gateway that outlasts the call, so that what was held arrives after the gateway has moved on.
pub fn hold_for(settle: Duration) -> Duration {
    Duration::from_secs((settle / 3).as_secs()).clamp(DELAY, LONGEST_HOLD)
}

/// How long to wait for a periodic pass of the gateway. `settle` is meant to cover two.
pub fn longest_period(settle: Duration) -> Duration {
    Duration::from_secs((settle * 2 / 3).as_secs())
}

/// The points of each call of [`TRACED`].
#[derive(Clone, Debug, Default)]
pub struct Points(pub [Vec<Point>; 4]);

impl Points {
    /// The points that most of `traces` have. A periodic request that fell into one of them is not a point.
    pub fn common_to(traces: &[[Vec<Point>; 4]]) -> Self {
        Self(std::array::from_fn(|call| {
            let mut seen = BTreeMap::<_, (usize, usize)>::new();
            for (position, point) in traces.iter().flat_map(|trace| numbered(&trace[call]).into_iter().enumerate()) {
                seen.entry(point).or_insert((position, 0)).1 += 1;
            }
            let mut points: Vec<_> = seen.into_iter().filter(|(_, (_, count))| count * 2 > traces.len()).collect();
            points.sort_by_key(|(_, (position, _))| *position);
            points.into_iter().map(|(point, _)| point).collect()
        }))
    }

    pub fn of(&self, call: Verb) -> &[Point] {
        TRACED.iter().position(|traced| *traced == call).map_or(&[], |index| &self.0[index])
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }
}

/// Numbers each point within its kind. A read that repeats the request before it is a poll, and
/// only the first of those is a point: how many follow is a matter of timing.
fn numbered(trace: &[Point]) -> Vec<Point> {
    let (mut counts, mut last_request, mut points) = (HashMap::new(), None, Vec::new());
    for point in trace {
        let nth = *counts.entry(point).and_modify(|count| *count += 1).or_insert(1);
        let repeats = !point.is_event() && last_request.replace(point) == Some(point);
        if !repeats || point.is_write() {
            points.push(point.clone().nth(nth));
        }
    }
    points
}

/// The faults that can strike at `point`, and that differ there. Losing the reply to a read is the
/// same as losing the read, and so is a kill after it.
pub fn faults_at(point: &Point, hold: Duration) -> Vec<Fault> {
    use Fault::*;
    let faults: &[Fault] = match point {
        _ if point.is_event() => &[LateWatch(hold), CutWatch],
        _ if point.is_write() => {
            &[LoseRequest, LoseReply, Refuse(429), Refuse(500), Conflict, Delay(hold), KillBefore, KillAfter, Evict]
        }
        _ => &[LoseRequest, Refuse(503), Delay(DELAY), KillBefore, Evict],
    };
    faults.iter().copied().filter(|fault| fault.check(point).is_ok()).collect()
}

/// Every case with at most one fault. Where several show the same defect the first is reported, so
/// those that depend least on timing come first: a fault at rest, then one at a write.
pub fn single_faults(points: &Points, hold: Duration) -> Vec<Case> {
    let mut cases = Vec::new();
    for calls in WORKLOADS {
        let (workload, last) = (Case::of(calls), calls.len() - 1);
        cases.push(workload.clone());
        if matches!(calls[last], Create | Start) {
            cases.push(workload.clone().with(last, Fault::Evict, None));
        }
        if matches!(calls[last], Create | Stop) {
            cases.push(workload.clone().with(last, Fault::KillAfter, None));
        }
        let mut points = points.of(calls[last]).to_vec();
        points.sort_by_key(|point| !point.is_write());
        for point in &points {
            let faults = faults_at(point, hold).into_iter();
            cases.extend(faults.map(|fault| workload.clone().with(last, fault, Some(point))));
        }
    }
    // Stop then start: these faults outlast the stop, and so meet the start that follows it.
    for point in points.of(Stop) {
        let fault = if point.is_event() { Fault::LateWatch(hold) } else { Fault::Delay(LASTING_DELAY) };
        cases.push(Case::of(&[Create, Stop, Start]).with(1, fault, Some(point)));
    }
    cases
}

/// The order of the search. Each wave's suspects are rerun while the next wave is tried.
///
/// Kills and cuts come first, so that none falls into the long wait of another kind of fault. Then each
/// fault is tried once in each operation. That brings out most ids, and the rest fills their wait.
pub fn waves(cases: Vec<Case>) -> [Vec<Case>; 3] {
    let (disruptive, calm): (Vec<_>, Vec<_>) = cases.into_iter().partition(|case| case.disruption().is_some());
    let mut tried = HashSet::new();
    let (first, rest) = calm.into_iter().partition(|case| tried.insert(case.id_prefix()));
    [disruptive, first, rest]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(words: &str) -> [Vec<Point>; 4] {
        let point = |word: &str| word.split_once(':').map(|(verb, resource)| Point::request(verb, resource)).unwrap();
        [Vec::new(), words.split(' ').map(point).collect(), Vec::new(), Vec::new()]
    }

    #[test]
    fn polls_and_chance_requests_are_no_points() {
        let points = Points::common_to(&[
            trace("patch:a watch:a get:a watch:a get:a get:a delete:b get:a"),
            trace("list:c patch:a watch:a get:a get:a watch:a get:a delete:b get:a"),
            trace("patch:a watch:a get:a watch:a delete:b"),
        ]);
        let shown = |point: &Point| format!("{}:{}:{}", point.verb(), point.resource(), point.position());
        let shown: Vec<_> = points.of(Stop).iter().map(shown).collect();
        assert_eq!(shown.join(" "), "patch:a:1 watch:a:1 get:a:1 watch:a:2 delete:b:1 get:a:4");
    }

    #[test]
    fn a_resource_that_nobody_has_heard_of_gets_every_fault() {
        let cases = single_faults(&Points::common_to(&[trace("update:widgets watch:widgets")]), DELAY);
        cases.iter().for_each(|case| case.check().unwrap());
        let at_widgets = cases.iter().filter(|case| case.placements().any(|placed| placed.at.is_some()));
        let names: std::collections::BTreeSet<_> = at_widgets.map(Case::fault).collect();
        let expected =
            "conflict cut-watch delay evict kill-after kill-before late-watch lose-reply lose-request refuse";
        assert_eq!(Vec::from_iter(names).join(" "), expected);
    }

    #[test]
    fn each_fault_is_tried_at_a_write_before_any_is_tried_twice() {
        let cases = single_faults(&Points::common_to(&[trace("list:a patch:a watch:a watch:a")]), DELAY);
        let [disruptive, first, rest] = waves(cases.clone());
        assert_eq!(disruptive.len() + first.len() + rest.len(), cases.len());
        assert!(first.iter().chain(&rest).all(|case| case.disruption().is_none()));
        assert!(
            rest.iter().all(|case| first.iter().filter(|first| first.id_prefix() == case.id_prefix()).count() == 1)
        );
        let of_stop = first.iter().filter(|case| case.operation() == Stop);
        let points: HashSet<_> = of_stop.flat_map(Case::placements).flat_map(|placed| placed.at.clone()).collect();
        assert_eq!(points, HashSet::from([Point::request("patch", "a"), Point::event("a")]));
    }

    #[test]
    fn without_points_only_the_faults_that_need_no_interposer_remain() {
        let ids: Vec<_> = single_faults(&Points::default(), DELAY).iter().map(Case::id_prefix).collect();
        let expected = "create.none. create.evict. create.kill-after. stop.none. stop.kill-after. start.none. \
                        start.evict. delete.none.";
        assert_eq!(ids.join(" "), expected);
    }
}
