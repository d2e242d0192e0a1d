//! A case: the calls to make on one sandbox, and the faults to place among them.

use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::faults::{Fault, Point};
use sandbox_harness::timeline::Verb;
use sandbox_harness_core::util::deadline::brief;
use serde::{Deserialize, Serialize};

const MOST_STEPS: usize = 32;
const LONGEST_OVERLAP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Case {
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub call: Verb,
    /// If set, the call begins this long after the previous one began, and does not wait for it.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Duration>,
    /// If set, the call begins this long after the previous one returned, whatever the controller is doing.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    pub pause: Option<Duration>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Placement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub fault: Fault,
    /// With no point, an eviction or a kill comes once the call has returned. That needs no interposer.
    pub at: Option<Point>,
}

/// What a case shares with the others that run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disruption {
    Kill,
    Cut,
}

impl Step {
    pub fn new(call: Verb) -> Self {
        Self { call, overlap: None, pause: None, faults: Vec::new() }
    }
}

impl Placement {
    pub fn describe(&self) -> String {
        match (&self.at, self.fault) {
            (Some(point), fault) => fault.describe(point),
            (None, Fault::Evict) => "the Pod is evicted".into(),
            (None, _) => "the gateway is killed".into(),
        }
    }
}

impl Case {
    pub fn of(calls: &[Verb]) -> Self {
        Self { steps: calls.iter().copied().map(Step::new).collect() }
    }

    pub fn with(mut self, step: usize, fault: Fault, at: Option<&Point>) -> Self {
        self.steps[step].faults.push(Placement { fault, at: at.cloned() });
        self
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.steps.iter().flat_map(|step| &step.faults)
    }

    pub fn has_faults(&self) -> bool {
        self.placements().next().is_some()
    }

    /// The same calls with no fault.
    pub fn control(&self) -> Self {
        Self { steps: self.steps.iter().map(|step| Step { faults: Vec::new(), ..step.clone() }).collect() }
    }

    /// The last call.
    pub fn operation(&self) -> Verb {
        self.steps.last().map_or(Verb::Create, |step| step.call)
    }

    /// The names of its faults, sorted and joined by `+`, or `none`.
    pub fn fault(&self) -> String {
        let names: std::collections::BTreeSet<_> = self.placements().map(|placed| placed.fault.name()).collect();
        if names.is_empty() { "none".into() } else { Vec::from_iter(names).join("+") }
    }

    pub fn id(&self, rule: &str) -> String {
        self.id_prefix() + rule
    }

    /// What its ids begin with, such as `stop.delay.`. Cases that share it can yield the same finding.
    pub fn id_prefix(&self) -> String {
        format!("{}.{}.", self.operation(), self.fault())
    }

    pub fn disruption(&self) -> Option<Disruption> {
        let fault = self.placements().map(|placed| placed.fault).find(|fault| fault.affects_others())?;
        Some(if fault == Fault::CutWatch { Disruption::Cut } else { Disruption::Kill })
    }

    /// Whether its only fault delays a write to a sandbox that exists. That lasts long enough for a
    /// periodic pass of the gateway to fall into it, or not, and either may change what is left.
    pub fn races_resync(&self) -> bool {
        let delays_write = |(fault, point): (_, &Point)| matches!(fault, Fault::Delay(_)) && point.is_write();
        self.set_up_steps() > 0 && self.sole_fault().is_some_and(delays_write)
    }

    /// Whether its only fault evicts a Pod during a call. A busy controller misses the Pod's last
    /// state, and an idle one reports it to the gateway.
    pub fn races_controller(&self) -> bool {
        self.sole_fault().is_some_and(|(fault, _)| fault == Fault::Evict)
    }

    fn sole_fault(&self) -> Option<(Fault, &Point)> {
        let [placed] = self.placements().collect::<Vec<_>>()[..] else { return None };
        Some((placed.fault, placed.at.as_ref()?))
    }

    /// How many steps at the start only set the scene: they have no fault, and the next is not timed by them.
    pub fn set_up_steps(&self) -> usize {
        let is_plain = |pair: &&[Step]| pair[0].faults.is_empty() && pair[1].overlap.or(pair[1].pause).is_none();
        self.steps.windows(2).take_while(|pair| is_plain(pair)).count()
    }

    /// Whether a file could be lost in it, so that it is worth writing one first.
    pub fn risks_data(&self) -> bool {
        let replaces_pod = self.steps.iter().any(|step| step.call == Verb::Start)
            || self.placements().any(|placed| placed.fault == Fault::Evict);
        replaces_pod && self.operation() != Verb::Delete
    }

    /// One line for each step.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for step in &self.steps {
            let (during, after): (Vec<_>, Vec<_>) = step.faults.iter().partition(|placed| placed.at.is_some());
            let mut line = step.call.to_string();
            line.extend(step.overlap.map(|time| format!(", {} into the previous call", brief(time))));
            line.extend(step.pause.map(|time| format!(" after {}", brief(time))));
            line.extend(during.iter().map(|placed| format!(", and {}", placed.describe())));
            lines.push(line);
            lines.extend(after.iter().map(|placed| placed.describe()));
        }
        lines
    }

    /// Refuses a case from a file that the explorer could not run.
    pub fn check(&self) -> Result<()> {
        ensure!((1..=MOST_STEPS).contains(&self.steps.len()), "a case has 1 to {MOST_STEPS} steps");
        for (index, step) in self.steps.iter().enumerate() {
            let is_later_call = matches!(step.call, Verb::Stop | Verb::Start | Verb::Delete);
            ensure!(
                if index == 0 {
                    step.call == Verb::Create && step.overlap.or(step.pause).is_none()
                } else {
                    is_later_call
                },
                "a case is a create, followed by stops, starts and deletes"
            );
            ensure!(
                step.overlap.max(step.pause) <= Some(LONGEST_OVERLAP),
                "an overlap or a pause is at most {}",
                brief(LONGEST_OVERLAP)
            );
            for Placement { fault, at } in &step.faults {
                match at {
                    Some(point) => fault.check(point).map_err(anyhow::Error::msg)?,
                    None => ensure!(matches!(fault, Fault::Evict | Fault::KillAfter), "{} needs a point", fault.name()),
                }
                let is_sole_and_last = self.placements().count() == 1 && index + 1 == self.steps.len();
                ensure!(
                    !fault.affects_others() || is_sole_and_last,
                    "a kill or a cut is a case's only fault, in its last step"
                );
            }
        }
        Ok(())
    }
}
