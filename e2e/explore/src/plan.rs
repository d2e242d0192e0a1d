//! From traces to cases: every fault at every point that the gateway was seen to pass.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::timeline::Verb::{self, Create, Delete, Start, Stop};

use crate::case::{Case, Step, Timing};

/// The calls of a traced run.
pub const TRACED: [Verb; 4] = [Create, Stop, Start, Delete];

/// The fewest calls that lead up to each of those.
pub const WORKLOADS: [&[Verb]; 4] = [&[Create], &[Create, Stop], &[Create, Stop, Start], &[Create, Delete]];

/// A call that failed is made again, and then undone. Its first request arrives after all that.
const RETRIES: [&[Verb]; 3] =
    [&[Create, Stop, Stop, Start], &[Create, Stop, Start, Start, Stop], &[Create, Delete, Delete, Create]];

/// Long enough for several steps of a controller, and well short of a client's timeout.
const DELAY: Duration = Duration::from_secs(3);

/// Long enough for a whole further call on a busy machine. It ends early once that call has returned.
const LASTING_DELAY: Duration = Duration::from_secs(15);

/// Longer than the 30 s after which clients usually give up on a request.
const LONGEST_HOLD: Duration = Duration::from_secs(40);

/// Just short of those 30 s, for a hold that the gateway is to sit through. It ends early once its purpose is served.
pub const PATIENT_HOLD: Duration = Duration::from_secs(28);

/// Long enough for a second call to reach Kubernetes. One that waits for the gateway's lock waits this long.
const HOLD_FOR_RIVAL: Duration = Duration::from_secs(5);

/// For a request that nobody waits for. It goes on once the case's calls have returned.
const UNTIL_LIFTED: Duration = Duration::from_secs(600);

/// How long a write or a watch event is held at most; the hold ends once the case's calls have returned.
/// On a real gateway that outlasts the call, so that what was held arrives after the gateway has moved on.
pub fn hold_for(settle: Duration) -> Duration {
    Duration::from_secs((settle / 3).as_secs()).clamp(DELAY, LONGEST_HOLD)
}

/// The requests and events of each call of [`TRACED`].
pub type Trace = [Vec<Point>; 4];

/// The points of each of those calls.
#[derive(Clone, Debug, Default)]
pub struct Points(pub Trace);

impl Points {
    /// The points that most of `traces` have. A periodic request that fell into one of them is not a point.
    pub fn common_to(traces: &[Trace]) -> Self {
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

    /// A write, a read and an event in each call.
    pub fn of_each_kind() -> Self {
        Self(std::array::from_fn(|_| vec![Point::request("patch", "a"), Point::request("get", "a"), Point::event("a")]))
    }

    pub fn of(&self, call: Verb) -> &[Point] {
        TRACED.iter().position(|traced| *traced == call).map_or(&[], |index| &self.0[index])
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }
}

/// Numbers each point within its kind. A read that repeats the request before it is a poll, and
/// only the first of those is a point: how many follow is a matter of timing. A request that names no
/// sandbox could be that of any call, so it is none either.
pub fn numbered(trace: &[Point]) -> Vec<Point> {
    let (mut counts, mut last_request, mut points) = (HashMap::new(), None, Vec::new());
    for point in trace.iter().filter(|point| !point.is_pass()) {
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
    faults
        .iter()
        .copied()
        .chain(point.is_write().then_some(LateReply(DELAY)))
        .filter(|fault| fault.check(point).is_ok())
        .collect()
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
            if point.is_write() {
                cases.push(workload.clone().timed(Timing::AcrossPass, Fault::Delay(PATIENT_HOLD), point));
            }
        }
    }
    // Stop then start: these faults outlast the stop, and so meet the start that follows it.
    for point in points.of(Stop) {
        let fault = if point.is_event() { Fault::LateWatch(hold) } else { Fault::Delay(LASTING_DELAY) };
        cases.push(Case::of(&[Create, Stop, Start]).with(1, fault, Some(point)));
    }
    for calls in RETRIES {
        let failed = calls.len() - 3;
        let writes = points.of(calls[failed]).iter().filter(|point| point.is_write());
        cases.extend(writes.map(|point| Case::of(calls).with(failed, Fault::LateRequest(UNTIL_LIFTED), Some(point))));
    }
    cases
}

/// The cases that fault the gateway's links to its caller and to the sandbox's supervisor.
pub fn other_links(points: &Points) -> Vec<Case> {
    let mut cases = Vec::new();
    for calls in WORKLOADS {
        let (workload, last) = (Case::of(calls), calls.len() - 1);
        let mut requests = Vec::from_iter(points.of(calls[last]).iter().filter(|point| !point.is_event()));
        requests.sort_by_key(|point| !point.is_write());
        cases.extend(requests.iter().map(|point| workload.clone().with(last, Fault::HangUp, Some(point))));
        // A supervisor runs only once a create or a start is over, and when a stop or a delete begins.
        if matches!(calls[last], Create | Start) {
            cases.push(workload.with(last, Fault::CutSession, None));
        } else {
            let first_write = requests.into_iter().find(|point| point.is_write());
            cases.extend(first_write.map(|point| workload.with(last, Fault::CutSession, Some(point))));
        }
    }
    cases
}

/// The calls that can undo or overtake `call`.
pub fn rivals(call: Verb) -> [Verb; 2] {
    match call {
        Stop => [Start, Delete],
        Delete => [Stop, Start],
        _ => [Stop, Delete],
    }
}

/// The cases that test the gateway's own locks: a rival call is made while a write, or its reply, is held.
pub fn two_at_once(points: &Points) -> Vec<Case> {
    let mut cases = Vec::new();
    for calls in WORKLOADS {
        let last = calls.len() - 1;
        for write in points.of(calls[last]).iter().filter(|point| point.is_write()) {
            for hold in [Fault::Delay(HOLD_FOR_RIVAL), Fault::LateReply(HOLD_FOR_RIVAL)] {
                for rival in rivals(calls[last]) {
                    let mut case = Case::of(calls).with(last, hold, Some(write));
                    case.steps.push(Step { meanwhile: true, ..Step::new(rival) });
                    cases.push(case);
                }
            }
        }
    }
    cases
}

/// Every case that needs no background pass to be traced, and no replicas.
pub fn for_calls(points: &Points, hold: Duration) -> Vec<Case> {
    [single_faults(points, hold), other_links(points), two_at_once(points)].concat()
}

/// The requests of a background pass, as a running and a stopped sandbox at rest saw it.
#[derive(Default)]
pub struct PassPoints {
    pub running: Vec<Point>,
    pub stopped: Vec<Point>,
}

/// Each call runs while the pass is held at each of its points, so that the pass goes on with what is out of date.
pub fn in_passes(PassPoints { running, stopped }: &PassPoints) -> Vec<Case> {
    let mut cases = Vec::new();
    for calls in WORKLOADS {
        let points = if calls.contains(&Start) { stopped } else { running };
        for point in points.iter().filter(|point| point.is_pass() || calls != [Create]) {
            let fault = if point.is_write() { Fault::Delay } else { Fault::LateReply };
            cases.push(Case::of(calls).timed(Timing::InPass, fault(PATIENT_HOLD), point));
        }
    }
    cases
}

/// A case of each kind, as for a gateway that writes, reads and watches in each call and in its passes.
pub fn every_kind() -> Vec<Case> {
    let pass = vec![Point::pass("patch", "a"), Point::pass("list", "a")];
    [for_calls(&Points::of_each_kind(), DELAY), in_passes(&PassPoints { running: pass.clone(), stopped: pass })]
        .concat()
}

/// Groups the cases that are likely to yield the same finding, and keeps their order.
pub fn by_id(cases: Vec<Case>) -> Vec<Vec<Case>> {
    let mut groups = Vec::<Vec<Case>>::new();
    for case in cases {
        let is_alike = |other: &Case| other.id_prefix() == case.id_prefix() && other.operation() == case.operation();
        match groups.iter_mut().find(|group| is_alike(&group[0])) {
            Some(group) => group.push(case),
            None => groups.push(vec![case]),
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn trace(words: &str) -> Trace {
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
        let names: BTreeSet<_> = at_widgets.map(Case::fault).collect();
        let expected = "conflict cut-watch delay delay+pass evict kill-after kill-before late-reply \
                        late-request late-watch lose-reply lose-request refuse";
        assert_eq!(Vec::from_iter(names).join(" "), expected);
    }

    #[test]
    fn the_caller_the_supervisor_and_the_locks_are_faulted_too() {
        let points = Points::common_to(&[trace("get:a patch:a watch:a")]);
        let cases = [other_links(&points), two_at_once(&points)].concat();
        cases.iter().for_each(|case| case.check().unwrap());
        let line = |case: &Case| format!("{} {}", case.id_prefix(), case.describe()[1..].join("; "));
        insta::assert_snapshot!(Vec::from_iter(cases.iter().map(line)).join("\n"), @r"
        create.cut-session. the supervisor's connection breaks
        stop.hang-up. stop, and the caller goes away while the `patch a` request is under way
        stop.hang-up. stop, and the caller goes away while the `get a` request is under way
        stop.cut-session. stop, and the supervisor's connection breaks just before the `patch a` request
        start.cut-session. stop; start; the supervisor's connection breaks
        stop+start.delay. stop, and the `patch a` request is slow; start meanwhile
        stop+delete.delay. stop, and the `patch a` request is slow; delete meanwhile
        stop+start.late-reply. stop, and the reply to the `patch a` request arrives late; start meanwhile
        stop+delete.late-reply. stop, and the reply to the `patch a` request arrives late; delete meanwhile
        ");
    }

    #[test]
    fn each_fault_is_first_tried_at_a_write() {
        let cases = single_faults(&Points::common_to(&[trace("list:a patch:a watch:a watch:a")]), DELAY);
        let groups = by_id(cases.clone());
        assert_eq!(groups.concat().len(), cases.len());
        let of_stop = groups
            .iter()
            .map(|group| &group[0])
            .filter(|case| case.faulted_calls() == "stop" && case.operation() == Stop);
        let points: BTreeSet<_> = of_stop.flat_map(Case::placements).flat_map(|placed| placed.at.clone()).collect();
        assert_eq!(points, BTreeSet::from([Point::request("patch", "a"), Point::event("a")]));
    }

    #[test]
    fn with_no_fault_no_call_is_made_twice_in_a_row() {
        let cases = every_kind();
        assert!(cases.iter().any(Case::has_late_request));
        for control in cases.iter().map(Case::control) {
            assert!(control.steps.windows(2).all(|pair| pair[0].call != pair[1].call), "{:?}", control.describe());
            assert!(!control.has_faults());
        }
    }

    #[test]
    fn each_call_meets_the_points_that_a_pass_has_for_its_sandbox() {
        let list = Point::pass("list", "a");
        let cases = in_passes(&PassPoints {
            running: vec![list.clone(), Point::request("get", "a")],
            stopped: vec![list, Point::request("delete", "b")],
        });
        cases.iter().for_each(|case| case.check().unwrap());
        insta::assert_snapshot!(Vec::from_iter(cases.iter().flat_map(|case| case.describe().pop())).join("\n"), @r"
        create, and the reply to the background `list a` request arrives late
        stop, and the reply to the background `list a` request arrives late
        stop, and in a background pass, the reply to the `get a` request arrives late
        start, and the reply to the background `list a` request arrives late
        start, and in a background pass, the `delete b` request is slow
        delete, and the reply to the background `list a` request arrives late
        delete, and in a background pass, the reply to the `get a` request arrives late
        ");
    }

    #[test]
    fn without_points_only_the_faults_that_need_no_interposer_remain() {
        let ids: Vec<_> = single_faults(&Points::default(), DELAY).iter().map(Case::id_prefix).collect();
        let expected = "create.none. create.evict. create.kill-after. stop.none. stop.kill-after. start.none. \
                        start.evict. delete.none.";
        assert_eq!(ids.join(" "), expected);
    }
}
