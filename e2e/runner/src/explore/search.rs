//! The search: trace, try every single fault, then mixes. What looks wrong goes on to be confirmed.

use std::collections::HashSet;
use std::thread::Scope;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use sandbox_harness::faults::Point;
use sandbox_harness::timeline::Verb;
use sandbox_harness_core::attempt::probe::Probe;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::{lock, parallel};
use serde::Deserialize;

use super::case::{Case, Step};
use super::confirm::Suspect;
use super::plan::{self, Points, TRACED};
use super::scheduler::{Scrutiny, Verdict, receive};
use super::trial::SET_UP_TIMEOUT;
use super::{Explorer, mix};
use crate::sys::ui;

/// An odd number, so that a majority decides what is a point.
const TRACES: usize = 3;
const MIXES_AT_ONCE: usize = 12;

impl Explorer {
    pub(super) fn replay<'s>(&'s self, scope: &'s Scope<'s, '_>, case: &Case) -> Result<()> {
        if case.placements().any(|placed| placed.at.is_some()) {
            self.scheduler.probes.ask::<()>(&Order::CheckInterposer)?;
        }
        self.update(|findings| findings.cases = 1);
        self.confirm(scope, vec![case.clone()]);
        Ok(())
    }

    pub(super) fn search<'s>(&'s self, scope: &'s Scope<'s, '_>, mix_for: Option<Duration>) -> Result<()> {
        let (points, has_interposer) = match self.scheduler.probes.ask::<()>(&Order::CheckInterposer) {
            Ok(()) => (self.trace()?, true),
            Err(why) => {
                self.update(|findings| findings.notes.push(format!("only evictions and restarts were tried: {why}")));
                (Points::default(), false)
            }
        };
        let mut cases = plan::single_faults(&points, self.hold());
        // A known finding may have come from a mix, which this search would not meet again.
        for known in self.options.known.iter().filter_map(|known| Case::deserialize(&known.case).ok()) {
            if has_interposer && known.check().is_ok() && known.placements().count() > 1 && !cases.contains(&known) {
                cases.push(known);
            }
        }
        let only = &self.options.only;
        cases.retain(|case| only.selects(&case.id_prefix()));
        anyhow::ensure!(!cases.is_empty(), "--only {}: this gateway passes no point for such a fault", only.0);
        let (progress, mix_for) = (&self.scheduler.progress, mix_for.filter(|_| has_interposer));
        progress.say(format_args!("try {} at {}", ui::count(cases.len(), "case"), ui::count(points.count(), "point")));
        progress.update(|counts| (counts.upcoming, counts.mix_for) = (cases.len(), mix_for.unwrap_or_default()));

        let mut broken_alone = HashSet::new();
        for mut cases in plan::waves(cases) {
            // One that is wrong takes longest to judge, so those that are likely to be go first.
            cases.sort_by_key(|case| !broken_alone.contains(&case.id_prefix()));
            progress.update(|counts| counts.upcoming -= cases.len());
            let suspects = self.screen(scope, cases);
            broken_alone.extend(suspects.iter().map(|(case, _)| case.id_prefix()));
            self.confirm_new(scope, suspects);
        }
        if let Some(duration) = mix_for {
            self.mix(scope, &points, duration, &broken_alone);
        }
        Ok(())
    }

    fn hold(&self) -> Duration {
        plan::hold_for(self.options.settle)
    }

    /// Runs the lifecycle with no fault, and returns the requests and events that it consists of.
    fn trace(&self) -> Result<Points> {
        let traces = parallel(0..TRACES, |_| {
            let probe = self.scheduler.probes.probe()?;
            let traced = self.trace_one(&probe);
            self.scheduler.remove(&probe);
            traced
        });
        let traces = traces.into_iter().collect::<Result<Vec<_>>>().context("could not trace a run with no fault")?;
        let points = Points::common_to(&traces);
        anyhow::ensure!(points.count() > 0, "the interposer saw no request about the traced sandboxes");
        Ok(points)
    }

    fn trace_one(&self, probe: &Probe) -> Result<[Vec<Point>; 4]> {
        let take = || self.scheduler.probes.ask::<Vec<Point>>(&Order::Trace(probe.key()));
        let mut trace = <[Vec<Point>; 4]>::default();
        take()?;
        for (call, points) in TRACED.into_iter().zip(&mut trace) {
            // A later call that fails is a defect, which the cases with no fault will report.
            probe
                .call(call, SET_UP_TIMEOUT)?
                .or_else(|error| if call == Verb::Create { Err(error) } else { Ok(()) })?;
            probe.await_controller();
            *points = take()?;
        }
        Ok(trace)
    }

    /// Runs `cases` with a short wait, and returns those that look wrong.
    fn screen<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: Vec<Case>) -> Vec<Suspect> {
        let mut suspects = Vec::new();
        for (case, verdict) in self.first_looks(scope, cases) {
            match verdict {
                Ok(Some(outcome)) => {
                    lock(&self.findings).cases += 1;
                    suspects.extend((!outcome.settled.broken.is_empty()).then_some((case, outcome)));
                }
                Ok(None) if self.is_cancelled() => {}
                Ok(None) => lock(&self.findings).not_reached.push(case.describe().join("; ")),
                Err(error) => self.note_error(&case, &error),
            }
        }
        self.update(|_| ());
        suspects
    }

    /// Each case with its verdict. One that could not be judged gets a second try.
    fn first_looks<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: Vec<Case>) -> Vec<(Case, Verdict)> {
        let scrutiny = Scrutiny { patience: self.first_look(), mend_within: None, apart: false };
        let first = self.scheduler.launch(scope, &cases, scrutiny);
        let mut verdicts: Vec<_> = first.iter().map(receive).collect();
        let is_worth_another = |at: &usize| match &verdicts[*at] {
            Ok(Some(_)) => false,
            // How many events a controller causes varies, so a late one may well not come again either.
            Ok(None) => cases[*at]
                .placements()
                .filter_map(|placed| placed.at.as_ref())
                .all(|at| !at.is_event() || at.position() == 1),
            Err(_) => true,
        };
        let unjudged = (0..cases.len()).filter(|at| is_worth_another(at) && !self.is_cancelled());
        let (positions, again): (Vec<_>, Vec<_>) = unjudged.map(|at| (at, cases[at].clone())).unzip();
        for (at, verdict) in positions.into_iter().zip(self.scheduler.launch(scope, &again, scrutiny)) {
            verdicts[at] = receive(&verdict);
        }
        cases.into_iter().zip(verdicts).collect()
    }

    /// Runs mixes until `duration` is over. The shrinking of one that fails always runs to its end.
    fn mix<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        points: &Points,
        duration: Duration,
        broken_alone: &HashSet<String>,
    ) {
        let (deadline, mut rng) = (Deadline::after(duration), Rng::with_seed(self.options.seed));
        self.scheduler.progress.update(|counts| counts.mixing = Some(deadline));
        let excluded = |step: &Step| broken_alone.contains(&Case { steps: vec![step.clone()] }.id_prefix());
        while !deadline.passed() && !self.is_cancelled() {
            let mixes = (0..MIXES_AT_ONCE).map(|_| mix::generate(&mut rng, points, self.hold(), excluded));
            let before = lock(&self.findings).cases;
            let mut suspects = self.screen(scope, mixes.collect());
            self.update(|findings| findings.mixes += findings.cases - before);
            // Those that are broken in the same way would shrink to the same case.
            let mut seen = HashSet::new();
            suspects.retain(|(_, outcome)| seen.insert(outcome.settled.broken[0].problem.clone()));
            self.confirm_new(scope, parallel(suspects, |suspect| self.shrink(scope, suspect)));
        }
    }

    fn shrink<'s>(&'s self, scope: &'s Scope<'s, '_>, (case, outcome): Suspect) -> Suspect {
        let rule = &outcome.settled.broken[0].rule.clone();
        self.scheduler
            .progress
            .say(format_args!("shrink a mix of {} that breaks {rule}", ui::count(case.steps.len(), "call")));
        mix::shrink(case, outcome, |cases| {
            self.first_looks(scope, cases).into_iter().find_map(|(case, verdict)| {
                Some((case, verdict.ok().flatten().filter(|outcome| outcome.breaks(rule))?))
            })
        })
    }
}
