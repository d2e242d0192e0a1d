//! Trials that share one kill of the gateway, or one cut of its watch, and have the gateway to themselves.
//!
//! Each is brought to its point and held there. To each of them, the kill then comes at exactly that point.

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::timeline::{Life, What};
use sandbox_harness_core::policy::ownership::for_eviction;
use sandbox_harness_core::util::deadline::Deadline;

use crate::case::{Case, Disruption};
use crate::plan::TRACED;
use crate::probe_set::ProbeSet;
use crate::trial::Trial;

/// How long a request is held for the rest of its batch. Clients give up on one after about 30 s.
const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// How long the first member may take to reach its point.
const LONGEST_APPROACH: Duration = Duration::from_secs(120);

const HURRY_INTERVAL: Duration = Duration::from_millis(400);

/// A node takes 110 Pods by default, and earlier trials may still be watching theirs.
const LARGEST_BATCH: usize = 32;

/// Divides the cases that kill or cut into batches, as positions, in the order in which they are to run.
pub fn divide(cases: &[Case], are_reruns: bool, room: Option<usize>) -> Vec<(Disruption, Vec<usize>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, case) in cases.iter().enumerate() {
        let Some(kind) = case.disruption() else { continue };
        // A gateway may recover one kind of call before it serves anyone, and so prolong the others' outage.
        let apart = TRACED.iter().position(|call| *call == case.operation());
        groups.entry((kind, apart.filter(|_| are_reruns && kind != Disruption::Cut))).or_default().push(at);
    }
    let largest = room.unwrap_or(LARGEST_BATCH).min(LARGEST_BATCH);
    let batches = groups
        .iter()
        .flat_map(|(&(kind, _), members)| members.chunks(largest).map(move |members| (kind, members.to_vec())));
    batches.collect()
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
            Disruption::Kill(replica) => restart(probes, replica, &members),
            Disruption::Cut => probes.ask(&Order::CutWatches),
        };
        let lifted: Vec<_> = members.iter().map(|member| member.trial.probe.lift()).collect();
        let finish = |(member, lifted): (Member<'_>, sandbox_harness_core::Result<()>)| {
            member.calls.join().map_err(|_| anyhow!("a trial panicked"))??;
            disrupted.clone().and(lifted)?;
            Ok(member.is_held)
        };
        members.into_iter().zip(lifted).map(finish).collect()
    })
}

/// A gateway may finish the stops that it was killed in one by one before it serves anyone, while each Pod
/// waits out its grace period for the gateway. That long outage would be a second fault for the other members.
fn restart(probes: &ProbeSet, replica: Option<usize>, members: &[Member<'_>]) -> sandbox_harness_core::Result<()> {
    std::thread::scope(|scope| {
        let restarted = scope.spawn(|| probes.restart_gateway(replica));
        while !restarted.is_finished() {
            // If this fails, the restart only takes longer.
            members.iter().for_each(|member| drop(hurry(&member.trial.probe)));
            std::thread::sleep(HURRY_INTERVAL);
        }
        restarted.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Waits until each member is held or has ended its calls, or the first has been held for too long.
fn gather(probes: &ProbeSet, members: &mut [Member<'_>]) {
    let mut hold = None;
    for () in Deadline::after(LONGEST_APPROACH).ticks().take_while(|()| !probes.is_cancelled()) {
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
        self.trial.history().events().iter().any(|event| matches!(event.what, What::Fault { .. }))
    }

    /// Runs just before the kill or the cut.
    fn prepare(&self) {
        let Trial { case, probe, .. } = self.trial;
        if !self.is_held {
            // Its fault would otherwise strike the next gateway. A failure shows when it is lifted again.
            let _ = probe.lift();
        } else if !self.has_point() {
            for step in &case.steps {
                step.faults.iter().for_each(|placed| probe.note(placed.fault, &placed.describe(step)));
            }
        }
    }
}

/// Removes the sandbox's Pods that are terminating, so that they do not wait out their grace period. A kubelet ignores a
/// shorter one.
fn hurry(probe: &Probe) -> Result<()> {
    let history = probe.history();
    let last = history.events().iter().rfind(|event| matches!(event.what, What::Pod { .. }));
    if !last.is_some_and(|event| matches!(event.what, What::Pod { life: Life::Terminating, .. })) {
        return Ok(());
    }
    let (cluster, Some(resource)) = (probe.sandbox.context().cluster()?, probe.permit()?) else { return Ok(()) };
    let going = cluster.list(Kind::POD, &Select::beside(&resource))?.into_iter().filter(Object::is_terminating);
    Ok(going.filter_map(|pod| for_eviction(&resource, pod)).try_for_each(|pod| cluster.force_delete(&pod))?)
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::faults::{Fault, Point};
    use sandbox_harness_core::model::timeline::Verb::{Create, Delete, Stop};

    use super::*;

    #[test]
    fn reruns_share_a_kill_only_within_one_operation() {
        let case = |last, fault| Case::of(&[Create, last]).with(1, fault, Some(&Point::request("patch", "a")));
        let cases = [
            case(Delete, Fault::KillAfter),
            case(Stop, Fault::Evict),
            case(Stop, Fault::KillBefore),
            case(Stop, Fault::Conflict),
            case(Delete, Fault::KillBefore),
        ];
        assert_eq!(divide(&cases, false, None), [(Disruption::Kill(None), vec![0, 2, 4])]);
        assert_eq!(
            divide(&cases, true, None),
            [(Disruption::Kill(None), vec![2]), (Disruption::Kill(None), vec![0, 4])]
        );
    }
}
