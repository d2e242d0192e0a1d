//! Many trials that share one kill of the gateway, or one cut of its watch.
//!
//! Each is brought to its point and held there. To each of them, the kill then comes at exactly that point.

use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sandbox_harness::timeline::What;
use sandbox_harness::tooling::faults::Order;
use sandbox_harness::tooling::util::{Deadline, parallel};

use super::case::{Case, Disruption};
use super::scheduler::{Performed, Scheduler};
use super::trial::{CALL_TIMEOUT, Trial};

/// How long a request is held for the rest of its batch. Clients give up on one after about 30 s.
const LONGEST_HOLD: Duration = Duration::from_secs(20);

/// A trial whose calls are under way.
struct Member<'s> {
    trial: &'s Trial,
    calls: ScopedJoinHandle<'s, Result<()>>,
    is_held: bool,
}

impl Scheduler {
    pub(super) fn perform_batch(&self, kind: Disruption, cases: Vec<Case>) -> Vec<Result<Performed>> {
        let mut batch = parallel(cases, |case| self.while_busy(|| self.set_up(case)));
        let mut ready: Vec<_> = batch.iter_mut().flatten().filter(|performed| performed.struck.is_ok()).collect();
        let results = self.perform_together(kind, ready.iter().map(|performed| &performed.trial).collect());
        ready.iter_mut().zip(results).for_each(|(performed, struck)| performed.struck = struck);
        batch
    }

    /// Returns whether each trial was at its point when the kill or the cut came.
    fn perform_together(&self, kind: Disruption, trials: Vec<&Trial>) -> Vec<Result<bool>> {
        let _alone = self.gateway.write();
        std::thread::scope(|scope| {
            let join = |trial| Member { trial, calls: scope.spawn(move || Trial::perform(trial)), is_held: false };
            let mut members: Vec<_> = trials.into_iter().map(join).collect();
            self.gather(&mut members);
            members.iter().for_each(Member::prepare);
            let disrupted = match kind {
                _ if self.probes.is_cancelled() || !members.iter().any(|member| member.is_held) => Ok(()),
                Disruption::Kill => self.probes.restart_gateway(),
                Disruption::Cut => self.probes.ask(&Order::CutWatches),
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
    fn gather(&self, members: &mut [Member<'_>]) {
        let mut hold = None;
        for () in Deadline::after(CALL_TIMEOUT).ticks().take_while(|()| !self.probes.is_cancelled()) {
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
        let Trial { case, probe } = self.trial;
        if !self.is_held {
            // Its fault would otherwise strike the next gateway. A failure shows when it is lifted again.
            let _ = probe.lift();
        } else if !self.has_point() {
            case.placements().for_each(|placed| probe.note(placed.fault, &placed.describe()));
        }
    }
}
