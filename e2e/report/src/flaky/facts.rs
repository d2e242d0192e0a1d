//! What could tell a failing attempt from the passing ones: a step, an order of two steps, a missing step, or
//! something that a command printed.
//!
//! A test that fails ends early, or waits longer than the others do. Neither may show up as a fact, or every
//! failure would have an explanation.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use sandbox_harness_core::model::timeline::Verb;

use super::stages::{Kind, Stage, Step};

/// How many of a stage's usual steps are compared in pairs.
const MOST_ORDERED: usize = 64;

/// A step is overdue after twice the longest that it took in a passing attempt, and this.
const OVERDUE: Duration = Duration::from_secs(1);

/// Something that is true of a stage that began with `call`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fact<'a> {
    call: Verb,
    /// This happened; if `None`, much time passed.
    pub step: Option<(Kind, &'a str)>,
    /// This had not happened by then.
    pub pending: Option<&'a str>,
}

/// Where an attempt first shows a fact.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub fact: Fact<'a>,
    pub stage: &'a Stage<'a>,
    pub at: SystemTime,
}

/// How the passing attempts go.
pub struct Norms<'a> {
    of_steps: HashMap<(Verb, &'a str), Norm>,
    /// For each call, the steps that at least half of them have in its stage, earliest first.
    usual: HashMap<Verb, Vec<(Kind, &'a str)>>,
    /// How many stages each call began.
    stages: HashMap<Verb, u32>,
}

#[derive(Clone, Copy)]
struct Norm {
    kind: Kind,
    /// How many attempts have the step, and how many stages.
    attempts: u32,
    stages: u32,
    /// The sum of the times from the stage's call to the step, and the longest of them.
    delays: Duration,
    longest_delay: Duration,
    /// For how long after the step all of them were still in the stage.
    stay: Duration,
}

impl<'a> Norms<'a> {
    pub fn of(passing: &'a [Vec<Stage<'a>>]) -> Self {
        let (mut of_steps, mut counts) = (HashMap::<_, Norm>::new(), HashMap::new());
        passing.iter().flatten().for_each(|stage| *counts.entry(stage.call).or_default() += 1);
        for stages in passing {
            let mut own = HashMap::new();
            for (stage, step) in stages.iter().flat_map(|stage| stage.steps.iter().map(move |step| (stage, step))) {
                let (delay, stay) = (between(stage.from, step.at), between(step.at, stage.until));
                let first = Norm { kind: step.kind, attempts: 1, stages: 0, delays: delay, longest_delay: delay, stay };
                let norm = own.entry((stage.call, step.text.as_str())).or_insert(first);
                (norm.longest_delay, norm.stay) = (norm.longest_delay.max(delay), norm.stay.max(stay));
                norm.stages += 1;
            }
            for (key, own) in own {
                let add = |all: &mut Norm| {
                    (all.attempts, all.stages) = (all.attempts + 1, all.stages + own.stages);
                    all.delays += own.delays;
                    (all.longest_delay, all.stay) = (all.longest_delay.max(own.longest_delay), all.stay.min(own.stay));
                };
                of_steps.entry(key).and_modify(add).or_insert(own);
            }
        }
        let mut common =
            Vec::from_iter(of_steps.iter().filter(|(_, norm)| 2 * norm.attempts as usize >= passing.len()));
        common.sort_by_key(|((_, text), norm)| (norm.delays / norm.attempts, *text));
        let mut usual = HashMap::<_, Vec<_>>::new();
        for ((call, text), norm) in common {
            let steps = usual.entry(*call).or_default();
            steps.extend((steps.len() < MOST_ORDERED).then_some((norm.kind, *text)));
        }
        Self { of_steps, usual, stages: counts }
    }

    /// The facts of one attempt, earliest first. A fact may be there more than once.
    pub fn facts(&self, stages: &'a [Stage<'a>], failed: bool) -> Vec<Sighting<'a>> {
        let last_call =
            stages.iter().filter_map(|stage| Some(self.last_normal_call(stage)?.0)).max().filter(|_| failed);
        let mut found = Vec::from_iter(stages.iter().flat_map(|stage| self.facts_of_stage(stage, last_call)));
        found.sort_by_key(|sighting| sighting.at);
        found
    }

    /// When the stage last has a call that passing attempts make too, and for how long they stay after that.
    fn last_normal_call(&self, stage: &'a Stage) -> Option<(SystemTime, Duration)> {
        let mut calls = stage.steps.iter().rev().filter(|step| step.kind == Kind::Call);
        calls.find_map(|step| Some((step.at, self.of_steps.get(&(stage.call, step.text.as_str()))?.stay)))
    }

    /// After a failing attempt's `last_call`, the cluster goes on and the test may not.
    fn facts_of_stage(&self, stage: &'a Stage<'a>, last_call: Option<SystemTime>) -> Vec<Sighting<'a>> {
        let usual = self.usual.get(&stage.call).map_or(&[][..], Vec::as_slice);
        // What comes later than the passing attempts were watched may well be normal.
        let watched_until = last_call.and(self.last_normal_call(stage)).map(|(at, stay)| at + stay);
        let watched = stage.steps.iter().filter(|step| watched_until.is_none_or(|until| step.at <= until));

        let (mut found, mut pending) = (Vec::new(), usual.to_vec());
        let mut note =
            |at, step, pending| found.push(Sighting { fact: Fact { call: stage.call, step, pending }, stage, at });
        // A failing test may run commands of its own to see what is wrong, and no passing attempt has their output.
        for output in
            stage.outputs.iter().filter(|output| self.of_steps.contains_key(&(stage.call, &*output.call.text)))
        {
            output.clauses.iter().for_each(|clause| note(output.call.at, Some((Kind::Output, clause.as_str())), None));
        }
        for Step { at, kind, text } in watched {
            let step = (*kind, text.as_str());
            let is_usual = pending.iter().position(|usual| *usual == step).map(|index| pending.remove(index)).is_some();
            let is_late = last_call.is_some_and(|last| *at > last);
            // A failing test may make calls of its own, and its snapshot asks for the phase.
            if *kind != Kind::Call && (*kind != Kind::Phase || usual.iter().any(|(kind, _)| *kind == Kind::Phase)) {
                note(*at, Some(step), None);
            }
            let is_comparable = |other: Kind| is_usual && (!is_late || [*kind, other] == [Kind::Cluster; 2]);
            for (_, other) in pending.iter().filter(|(other, _)| is_comparable(*other)) {
                note(*at, Some(step), Some(*other));
            }
        }
        for (_, text) in pending.into_iter().filter(|(kind, _)| *kind == Kind::Cluster) {
            let norm = self.of_steps[&(stage.call, text)];
            let due = stage.from + 2 * norm.longest_delay + OVERDUE;
            // A step that passing attempts can do without is not awaited, however long a failing one takes.
            let is_awaited = 100 * norm.stages >= 99 * self.stages[&stage.call];
            if is_awaited && due < stage.until && !stage.steps.iter().any(|step| step.text == text && step.at < due) {
                note(due, None, Some(text));
            }
        }
        found
    }
}

pub fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}

impl fmt::Display for Fact<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = format!("`{}`", self.call);
        if self.call != Verb::Other
            && self.step.is_none_or(|(kind, text)| kind != Kind::Output && !text.starts_with(&call))
        {
            write!(f, "after {call} is called, ")?;
        }
        match (self.step, self.pending, self.call) {
            (Some((_, step)), Some(pending), _) => write!(f, "{step} before {pending}"),
            (Some((Kind::Cluster, step)), _, Verb::Create | Verb::Start) => {
                write!(f, "{step} before any `stop` or `delete`")
            }
            (Some((Kind::Cluster, step)), _, Verb::Stop) => write!(f, "{step} before any `start` or `delete`"),
            (Some((_, step)), ..) => f.write_str(step),
            (None, pending, _) => write!(f, "this is overdue: {}", pending.unwrap_or_default()),
        }
    }
}
