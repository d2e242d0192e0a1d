//! The cases that need two replicas. Each is tried both ways round, because replicas are not alike: one may do the
//! background work for all.

use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::timeline::Verb::{Create, Stop};

use crate::case::{Case, Step};
use crate::plan::{PATIENT_HOLD, Points, WORKLOADS, rivals};

/// Chance decides which replica a sandbox connects to, so each create is tried this often.
const CREATES: usize = 3;

pub fn plain_creates() -> Vec<Case> {
    let create = Case { steps: vec![Step { replica: Some(1), ..Step::new(Create) }], test: None };
    (0..CREATES).flat_map(|_| both_ways(&create)).collect()
}

/// The last call of each workload goes to replica 1, whose writes are faulted. Any further call goes to replica 2.
pub fn cases(points: &Points) -> Vec<Case> {
    let mut cases = Vec::new();
    for calls in WORKLOADS {
        let (last, mut workload) = (calls.len() - 1, Case::of(calls));
        workload.steps[last].replica = Some(1);
        let with = |fault, point: Option<&Point>, next: Option<Step>| {
            let mut case = workload.clone().with(last, fault, point);
            case.steps.extend(next.map(|step| Step { replica: Some(2), ..step }));
            case
        };
        cases.extend(matches!(calls[last], Create | Stop).then(|| with(Fault::KillAfter, None, None)));
        for write in points.of(calls[last]).iter().filter(|point| point.is_write()) {
            let write = Some(&write.clone().of_replica(1));
            cases.extend([Fault::KillBefore, Fault::KillAfter].map(|kill| with(kill, write, None)));
            for hold in [Fault::Delay(PATIENT_HOLD), Fault::LateReply(PATIENT_HOLD)] {
                let meanwhile = |call| with(hold, write, Some(Step { meanwhile: true, ..Step::new(call) }));
                cases.extend(rivals(calls[last]).map(meanwhile));
            }
            // A client whose call has failed makes it again, and reaches the other replica.
            let again = |failure| with(failure, write, Some(Step::new(calls[last])));
            cases.extend([Fault::LoseReply, Fault::Refuse(500)].map(again).into_iter().filter(|_| last > 0));
        }
    }
    cases.iter().flat_map(both_ways).collect()
}

/// `case`, and if it names replicas, the same with 1 and 2 swapped.
pub fn both_ways(case: &Case) -> Vec<Case> {
    let (other, mut swapped) = (|replica| if replica <= 2 { 3 - replica } else { replica }, case.clone());
    for step in &mut swapped.steps {
        step.replica = step.replica.map(other);
        for point in step.faults.iter_mut().filter_map(|placed| placed.at.as_mut()) {
            *point = point.replica().map_or(point.clone(), |replica| point.clone().of_replica(other(replica)));
        }
    }
    if swapped == *case { vec![swapped] } else { vec![case.clone(), swapped] }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_write_meets_a_rival_a_retry_and_a_kill_both_ways_round() {
        let write = vec![Point::request("patch", "a"), Point::request("get", "a")];
        let all = cases(&Points([Vec::new(), write, Vec::new(), Vec::new()]));
        all.iter().for_each(|case| case.check().unwrap());
        let line = |case: &Case| format!("{} {}", case.id_prefix(), case.describe()[1..].join("; "));
        insta::assert_snapshot!(Vec::from_iter(all.iter().step_by(2).map(line)).join("\n"), @r"
        create.kill-after+replicas. replica 1 is killed
        stop.kill-after+replicas. stop on replica 1; replica 1 is killed
        stop.kill-before+replicas. stop on replica 1, and replica 1 is killed just before the `patch a` request of replica 1 arrives
        stop.kill-after+replicas. stop on replica 1, and replica 1 is killed just after the `patch a` request of replica 1 is applied
        stop+start.delay+replicas. stop on replica 1, and the `patch a` request of replica 1 is slow; start on replica 2 meanwhile
        stop+delete.delay+replicas. stop on replica 1, and the `patch a` request of replica 1 is slow; delete on replica 2 meanwhile
        stop+start.late-reply+replicas. stop on replica 1, and the reply to the `patch a` request of replica 1 arrives late; start on replica 2 meanwhile
        stop+delete.late-reply+replicas. stop on replica 1, and the reply to the `patch a` request of replica 1 arrives late; delete on replica 2 meanwhile
        stop.lose-reply+replicas. stop on replica 1, and the reply to the `patch a` request of replica 1 is lost; stop on replica 2
        stop.refuse+replicas. stop on replica 1, and the `patch a` request of replica 1 is refused with 500; stop on replica 2
        ");
        for pair in all.chunks(2) {
            assert_eq!(line(&pair[1]), line(&pair[0]).replace('1', "_").replace('2', "1").replace('_', "2"));
            assert_eq!(pair[0].replicas(), pair[0].steps.iter().filter_map(|step| step.replica).max().unwrap());
        }
        assert_eq!(both_ways(&Case::of(&[Create])).len(), 1);
    }
}
