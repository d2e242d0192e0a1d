//! Trials that are set up side by side, and then have the gateway to themselves.
//!
//! Most share one kill of the gateway, or one cut of its watch. Each is brought to its point and held
//! there. To each of them, the kill then comes at exactly that point.

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sandbox_harness::timeline::What;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::util::deadline::Deadline;

use super::case::{Case, Disruption};
use super::plan::TRACED;
use super::trial::{CALL_TIMEOUT, Trial};
use crate::explore::probe_set::ProbeSet;

/// How long a request is held for the rest of its batch. Clients give up on one after about 30 s.
const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// A node takes 110 Pods by default, and earlier trials may still be watching theirs.
const LARGEST_BATCH: usize = 32;

/// How a batch's trials make their calls. Batches run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Manner {
    Together(Disruption),
    /// One after the other, each on an idle cluster.
    InTurn,
}

/// Divides `cases` into batches and those that need none, as positions. For `apart`, see `Scrutiny`.
pub fn divide(cases: &[Case], apart: bool) -> (Vec<(Manner, Vec<usize>)>, Vec<usize>) {
    let (mut groups, mut free) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (at, case) in cases.iter().enumerate() {
        let group = match case.disruption() {
            // A gateway may recover one kind of call before it serves anyone, and so prolong the others' outage.
            Some(Disruption::Kill) if apart => {
                (Manner::Together(Disruption::Kill), TRACED.iter().position(|call| *call == case.operation()))
            }
            Some(disruption) => (Manner::Together(disruption), None),
            None if apart && case.races_controller() => (Manner::InTurn, None),
            None => {
                free.push(at);
                continue;
            }
        };
        groups.entry(group).or_default().push(at);
    }
    let batches = groups.iter().flat_map(|(&(manner, _), members)| {
        members.chunks(LARGEST_BATCH).map(move |members| (manner, members.to_vec()))
    });
    (batches.collect(), free)
}

/// A trial whose calls are under way.
struct Member<'s> {
    trial: &'s Trial,
    calls: ScopedJoinHandle<'s, Result<()>>,
    is_held: bool,
}

/// Returns whether each trial was at its point when the kill or the cut came.
pub fn perform_together(probes: &ProbeSet, kind: Disruption, trials: Vec<&Trial>) -> Vec<Result<bool>> {
    // A client's read timeout may run from a connection's previous reply, and would then end a hold early.
    if let Err(error) = probes.ask::<()>(&Order::CloseIdleConnections) {
        return trials.iter().map(|_| Err(error.clone().into())).collect();
    }
    std::thread::scope(|scope| {
        let join = |trial| Member { trial, calls: scope.spawn(move || Trial::perform(trial)), is_held: false };
        let mut members: Vec<_> = trials.into_iter().map(join).collect();
        gather(probes, &mut members);
        members.iter().for_each(Member::prepare);
        let disrupted = match kind {
            _ if probes.is_cancelled() || !members.iter().any(|member| member.is_held) => Ok(()),
            Disruption::Kill => probes.restart_gateway(),
            Disruption::Cut => probes.ask(&Order::CutWatches),
        };
        let lifted: Vec<_> = members.iter().map(|member| member.trial.probe.lift()).collect();
        let finish = |(member, lifted): (Member<'_>, sandbox_harness::Result<()>)| {
            member.calls.join().map_err(|_| anyhow!("a trial panicked"))??;
            disrupted.clone().and(lifted)?;
            Ok(member.is_held)
        };
        members.into_iter().zip(lifted).map(finish).collect()
    })
}

/// Waits until each member is held or has ended its calls, or the first has been held for too long.
fn gather(probes: &ProbeSet, members: &mut [Member<'_>]) {
    let mut hold = None;
    for () in Deadline::after(CALL_TIMEOUT).ticks().take_while(|()| !probes.is_cancelled()) {
        let mut on_their_way = 0;
        for member in members.iter_mut().filter(|member| !member.is_held) {
            let has_ended = member.calls.is_finished();
            member.is_held = if member.has_point() { member.has_been_struck() } else { has_ended };
            on_their_way += usize::from(!member.is_held && !has_ended);
        }
        if members.iter().any(|member| member.is_held) {
            hold.get_or_insert(Deadline::after(LONGEST_HOLD));
        }
        if on_their_way == 0 || hold.is_some_and(Deadline::passed) {
            return;
        }
    }
}

impl Member<'_> {
    /// Without a point, the kill comes while its sandbox is at rest.
    fn has_point(&self) -> bool {
        self.trial.case.placements().any(|placed| placed.at.is_some())
    }

    fn has_been_struck(&self) -> bool {
        self.trial.probe.history().events().iter().any(|event| matches!(event.what, What::Fault { .. }))
    }

    /// Runs just before the kill or the cut.
    fn prepare(&self) {
        let Trial { case, probe, .. } = self.trial;
        if !self.is_held {
            // Its fault would otherwise strike the next gateway. A failure shows when it is lifted again.
            let _ = probe.lift();
        } else if !self.has_point() {
            case.placements().for_each(|placed| probe.note(placed.fault, &placed.describe()));
        }
    }
}

#[cfg(test)]
mod tests {
    use sandbox_harness::faults::{Fault, Point};
    use sandbox_harness::timeline::Verb::{Create, Delete, Stop};

    use super::*;

    #[test]
    fn reruns_share_a_kill_only_within_one_operation_and_evict_in_turn() {
        let case = |last, fault| Case::of(&[Create, last]).with(1, fault, Some(&Point::request("patch", "a")));
        let cases = [
            case(Delete, Fault::KillAfter),
            case(Stop, Fault::Evict),
            case(Stop, Fault::KillBefore),
            case(Stop, Fault::Conflict),
            case(Delete, Fault::KillBefore),
        ];
        let kill = Manner::Together(Disruption::Kill);
        assert_eq!(divide(&cases, false), (vec![(kill, vec![0, 2, 4])], vec![1, 3]));
        assert_eq!(
            divide(&cases, true),
            (vec![(kill, vec![2]), (kill, vec![0, 4]), (Manner::InTurn, vec![1])], vec![3])
        );
    }
}
