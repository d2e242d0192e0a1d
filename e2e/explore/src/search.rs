//! The search: trace, try every single fault, then mixes. What looks wrong goes on to be confirmed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::thread::Scope;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use sandbox_e2e_host::ui;
use sandbox_harness_core::model::faults::Fault;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;
use sandbox_harness_core::util::threads::{both, lock, parallel};

use crate::case::{Case, Step, Timing};
use crate::confirm::Suspect;
use crate::judge::{Judging, Purpose};
use crate::plan::{self, Points, Trace, WORKLOADS};
use crate::scheduler::{Scheduler, receive};
use crate::trace::Traced;
use crate::trial::Verdict;
use crate::user_tests::Suite;
use crate::{Explorer, mix, replicas};

const MIXES_AT_ONCE: usize = 12;

/// What no case of this search may have, because it does not work on this lane.
#[derive(Default)]
pub struct LeftOut {
    pub calls: Vec<Verb>,
    pub cut_session: bool,
}

impl Explorer {
    pub(crate) fn replay<'s>(&'s self, scope: &'s Scope<'s, '_>, case: &Case) -> Result<()> {
        if case.needs_interposer() {
            self.scheduler.probes.ask::<()>(&Order::CheckInterposer)?;
        }
        let (needed, replicas) = (case.replicas(), self.replicas());
        ensure!(needed <= replicas, "this finding needs {needed} replicas; pass --replicas {needed}");
        let mut case = case.clone();
        if let Some(stored) = &mut case.test {
            let given = Some(self.options.command.clone()).filter(|command| !command.is_empty());
            let words = || shlex::split(&stored.command).into_iter().flatten().map(Into::into).collect();
            let traced = self.trace_tests(&given.unwrap_or_else(words))?.sandboxes.into_iter();
            let same = traced.filter(|test| (&test.name, test.sandbox) == (&stored.name, stored.sandbox));
            // Another test binary may have a test of that name.
            *stored = same
                .min_by_key(|test| test.command != stored.command)
                .with_context(|| format!("no test {} made a sandbox {}", stored.name, stored.sandbox))?;
        }
        // Which replica does the background work differs from lane to lane.
        let cases = if replicas > 1 { replicas::both_ways(&case) } else { vec![case] };
        self.update(|findings| findings.cases = cases.len());
        self.confirm(scope, cases);
        Ok(())
    }

    pub(crate) fn search_tests<'s>(&'s self, scope: &'s Scope<'s, '_>) -> Result<()> {
        self.scheduler.probes.ask::<()>(&Order::CheckInterposer)?;
        let Suite { sandboxes, cases, notes, errors } = self.trace_tests(&self.options.command)?;
        self.update(|findings| {
            findings.notes.extend(notes);
            findings.errors.extend(errors);
        });
        let cases = self.select(cases);
        ensure!(!cases.is_empty(), "--only {}: these tests pass no point for such a fault", self.options.only.0);
        self.announce(&cases, format_args!("from {}", ui::count(sandboxes.len(), "traced sandbox")));
        self.pursue(scope, cases);
        Ok(())
    }

    fn trace_tests(&self, command: &[OsString]) -> Result<Suite> {
        let Scheduler { tests, probes, progress, .. } = &self.scheduler;
        progress.say(format_args!("trace {}", shell_line(redact_arguments(command.iter()))));
        progress.aside(|| tests.trace(probes, command, self.hold()))
    }

    pub(crate) fn search<'s>(&'s self, scope: &'s Scope<'s, '_>, mix_for: Option<Duration>) -> Result<()> {
        if self.replicas() > 1 && !self.replicas_work(scope) {
            return Ok(());
        }
        let (traced, ()) = both(|| self.trace_if_possible(), || self.check_sessions());
        let Traced { traces, broken } = traced?;
        self.leave_out(scope, &broken);
        let (points, has_interposer) = (Points::common_to(&traces), !traces.is_empty());
        ensure!(points.count() > 0 || !has_interposer, "the interposer saw no request about the traced sandboxes");
        let mut cases = plan::for_calls(&points, self.hold());
        if has_interposer && self.replicas() > 1 {
            cases.extend(replicas::cases(&points));
        }
        // A known finding may have come from a mix, which this search would not meet again.
        for known in self.options.known.iter().filter_map(|known| known.case.clone()) {
            if has_interposer && known.check().is_ok() && known.placements().count() > 1 && !cases.contains(&known) {
                cases.push(known);
            }
        }
        let cases = self.select(cases);
        self.announce(&cases, format_args!("at {}", ui::count(points.count(), "point")));
        let mix_for = mix_for.filter(|_| has_interposer && broken.is_empty());
        self.scheduler.progress.update(|counts| counts.mix_for = mix_for.unwrap_or_default());
        let has_cases = !cases.is_empty() || !broken.is_empty();
        // Kills and cuts come first, with their reruns, so that none falls into the wait of another kind of fault.
        let (disruptive, calm): (Vec<_>, Vec<_>) = cases.into_iter().partition(|case| case.disruption().is_some());
        self.confirm_new(scope, self.screen(scope, disruptive));
        let (across, calm) = calm.into_iter().partition(|case| case.timing().is_some());
        let (held, ()) = both(|| self.pursue_passes(scope, &traces, across), || self.pursue(scope, calm));
        let only = &self.options.only.0;
        ensure!(held? > 0 || has_cases, "--only {only}: this gateway passes no point for such a fault");
        if let Some(duration) = mix_for {
            self.mix(scope, &points, duration);
        }
        Ok(())
    }

    fn trace_if_possible(&self) -> Result<Traced> {
        let Err(why) = self.scheduler.probes.ask::<()>(&Order::CheckInterposer) else { return self.trace() };
        let left_out = format!("only evictions, restarts and cut sessions were tried: {why}");
        let was_asked_for = self.select(plan::every_kind()).iter().any(Case::needs_interposer);
        self.update(|findings| match was_asked_for {
            true => findings.errors.push(left_out),
            false => findings.notes.push(left_out),
        });
        Ok(Traced::default())
    }

    /// Leaves `cut-session` out where the supervisor's container does not allow it.
    fn check_sessions(&self) {
        let is_wanted = self.select(plan::every_kind()).iter().any(|case| case.has_fault(Fault::CutSession));
        if is_wanted && let Some(why) = self.why_no_session_can_be_cut() {
            lock(&self.left_out).cut_session = true;
            self.update(|findings| findings.notes.push(format!("cut-session was left out: {why}")));
        }
    }

    /// Reports the calls that are `broken` with no fault. Every case with one of them would only show that again.
    fn leave_out<'s>(&'s self, scope: &'s Scope<'s, '_>, broken: &[(Verb, String)]) {
        for (call, error) in broken {
            let news = format!("{call} fails even with no fault, so the cases that need it are left out: {error}");
            self.scheduler.progress.say(&news);
            lock(&self.left_out).calls.push(*call);
            // Taking over a sandbox may need that call too.
            self.scheduler.close_pool();
            self.update(|findings| {
                findings.errors.push(news);
                findings.cases += 1;
            });
            let plain = WORKLOADS.into_iter().filter(|calls| calls.last() == Some(call)).map(Case::of);
            self.confirm(scope, plain.collect());
        }
    }

    /// Whether a plain create is sound on each replica. If it is not, every case would only show that again.
    fn replicas_work<'s>(&'s self, scope: &'s Scope<'s, '_>) -> bool {
        let cases = replicas::plain_creates();
        self.announce(&cases, "with no fault, on each replica");
        self.confirm_new(scope, self.screen(scope, cases));
        self.confirmations.await_all();
        let is_sound = lock(&self.findings).findings.is_empty();
        let note = "no fault was placed, because with replicas this gateway breaks a rule without one";
        self.update(|findings| findings.errors.extend((!is_sound).then(|| note.into())));
        is_sound
    }

    fn select(&self, mut cases: Vec<Case>) -> Vec<Case> {
        let LeftOut { calls, cut_session } = &*lock(&self.left_out);
        cases.retain(|case| self.options.only.selects(&case.id_prefix()));
        cases.retain(|case| !calls.iter().any(|call| case.has_call(*call)));
        cases.retain(|case| !(*cut_session && case.has_fault(Fault::CutSession)));
        cases
    }

    fn announce(&self, cases: &[Case], source: impl Display) {
        if !cases.is_empty() {
            self.scheduler.progress.say(format_args!("try {} {source}", ui::count(cases.len(), "case")));
            self.scheduler.progress.update(|counts| counts.upcoming += cases.len());
        }
    }

    /// Tries the cases that run `across` a pass, and those that hold one. Returns how many there are of the latter.
    fn pursue_passes<'s>(&'s self, scope: &'s Scope<'s, '_>, traces: &[Trace], across: Vec<Case>) -> Result<usize> {
        // The first pass runs freely. It is traced, and falls into the calls that are held for it.
        let (in_pass, across) = both(|| self.plan_passes(traces), || self.screen(scope, across));
        let in_pass = in_pass.context("could not trace a background pass")?;
        let count = in_pass.len();
        // The two kinds take turns, because a pass that is being held would be late for the others.
        let held = self.screen(scope, in_pass);
        self.confirm_new(scope, across);
        self.confirmations.await_those(|case| case.timing().is_some() && !held.is_empty());
        self.confirm_new(scope, held);
        Ok(count)
    }

    /// Traces a pass, and returns the cases that hold one.
    fn plan_passes(&self, traces: &[Trace]) -> Result<Vec<Case>> {
        let is_wanted = self.select(plan::every_kind()).iter().any(|case| case.timing() == Some(Timing::InPass));
        // A pass is traced on a stopped sandbox too.
        if traces.is_empty() || !is_wanted || lock(&self.left_out).calls.contains(&Verb::Stop) {
            return Ok(Vec::new());
        }
        let Scheduler { probes, period, .. } = &self.scheduler;
        let of_calls: Vec<_> = traces.iter().flatten().flatten().filter(|point| point.is_pass()).cloned().collect();
        let points = self.scheduler.with_resting(|resting| period.trace(probes, resting, &of_calls))?;
        let cases = self.select(plan::in_passes(&points));
        self.announce(&cases, "in a background pass");
        Ok(cases)
    }

    /// Tries each fault once in each operation, which brings out most ids early, and then at its other points.
    fn pursue<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: Vec<Case>) {
        // Each group has a thread, or the last ones would begin only after the first had been through all their points.
        std::thread::scope(|groups| {
            for group in plan::by_id(cases) {
                groups.spawn(move || self.pursue_group(scope, group));
            }
        });
    }

    fn pursue_group<'s>(&'s self, scope: &'s Scope<'s, '_>, mut first: Vec<Case>) {
        let rest = first.split_off(1);
        let is_known = self.scheduler.judge.known.knows_of(&first[0]);
        if first[0].mostly_waits() && !is_known {
            // A first look would cost it a whole period of the gateway, and its reruns would end last.
            self.scheduler.progress.update(|counts| counts.upcoming = counts.upcoming.saturating_sub(1));
            self.update(|findings| findings.cases += 1);
            self.confirm(scope, std::mem::take(&mut first));
        }
        [first, rest].into_iter().for_each(|cases| self.confirm_new(scope, self.screen(scope, cases)));
    }

    fn hold(&self) -> Duration {
        plan::hold_for(self.options.settle)
    }

    /// Runs `cases` with a short wait, and returns those that look wrong.
    fn screen<'s>(&'s self, scope: &'s Scope<'s, '_>, cases: Vec<Case>) -> Vec<Suspect> {
        self.scheduler.progress.update(|counts| counts.upcoming = counts.upcoming.saturating_sub(cases.len()));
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
        let judging = Judging { patience: self.first_look(), mend_within: None, purpose: Purpose::FirstLook };
        let first = self.scheduler.launch(scope, &cases, judging);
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
        for (at, verdict) in positions.into_iter().zip(self.scheduler.launch(scope, &again, judging)) {
            verdicts[at] = receive(&verdict);
        }
        cases.into_iter().zip(verdicts).collect()
    }

    /// Runs mixes until `duration` is over. The shrinking of one that fails always runs to its end.
    fn mix<'s>(&'s self, scope: &'s Scope<'s, '_>, points: &Points, duration: Duration) {
        // What had no first look is under suspicion only once it has been judged.
        self.confirmations.await_those(Case::mostly_waits);
        let (deadline, mut rng) = (Deadline::after(duration), Rng::with_seed(self.options.seed));
        self.scheduler.progress.update(|counts| counts.mixing = Some(deadline));
        let broken_alone = self.confirmations.suspected_ids();
        let excluded = |step: &Step| {
            let prefix = Case { steps: vec![step.clone()], test: None }.id_prefix();
            broken_alone.iter().any(|id| id.starts_with(&prefix))
        };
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
