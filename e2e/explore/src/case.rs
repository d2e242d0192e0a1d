//! A case: the calls to make on one sandbox, and the faults to place among them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness_core::model::faults::{Fault, Point, SESSION_BREAKS, killed};
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::brief;
use serde::{Deserialize, Serialize};

const BRIEF: Duration = Duration::from_secs(5);
const MOST_STEPS: usize = 32;
const LONGEST_OVERLAP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Case {
    pub steps: Vec<Step>,
    /// If set, that test makes the calls, among others of its own.
    #[serde(skip)]
    pub test: Option<InTest>,
}

/// One sandbox of one of the user's tests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InTest {
    pub name: String,
    /// Which of its sandboxes, from 1.
    pub sandbox: usize,
    /// A shell command that builds the test and runs it alone.
    pub command: String,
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
    /// If set, the call runs while the previous one is held by its faults, which end when this one returns.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub meanwhile: bool,
    /// If set, the call goes to this replica, and a kill in this step spares the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Placement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    pub fault: Fault,
    /// With no point, an eviction, a kill or a cut session comes once the call has returned. That needs no interposer.
    pub at: Option<Point>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
}

/// How a fault sets one of the gateway's background passes against a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timing {
    /// It holds a request of the pass, or its reply, and the whole call runs meanwhile.
    InPass,
    /// It holds a request of the call, and a whole pass runs meanwhile.
    AcrossPass,
}

/// What a case shares with the others that run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disruption {
    /// Of this replica, or else of all.
    Kill(Option<usize>),
    Cut,
}

impl Step {
    pub fn new(call: Verb) -> Self {
        Self { call, overlap: None, pause: None, meanwhile: false, replica: None, faults: Vec::new() }
    }

    fn has_late_request(&self) -> bool {
        self.faults.iter().any(|placed| matches!(placed.fault, Fault::LateRequest(_)))
    }
}

impl Placement {
    /// `step` is the one that it is in.
    pub fn describe(&self, step: &Step) -> String {
        match (&self.at, self.fault) {
            (Some(point), fault) => match self.timing {
                Some(Timing::InPass) if !point.is_pass() => format!("in a background pass, {}", fault.describe(point)),
                Some(Timing::AcrossPass) => format!("a background pass runs while {}", fault.describe(point)),
                _ => fault.describe(point),
            },
            (None, Fault::Evict) => "the Pod is evicted".into(),
            (None, Fault::CutSession) => SESSION_BREAKS.into(),
            (None, _) => killed(step.replica),
        }
    }
}

impl Case {
    pub fn of(calls: &[Verb]) -> Self {
        Self { steps: calls.iter().copied().map(Step::new).collect(), test: None }
    }

    pub fn with(mut self, step: usize, fault: Fault, at: Option<&Point>) -> Self {
        self.steps[step].faults.push(Placement { fault, at: at.cloned(), timing: None });
        self
    }

    /// Adds a fault that has to do with a pass to the last step.
    pub fn timed(mut self, timing: Timing, fault: Fault, at: &Point) -> Self {
        let placement = Placement { fault, at: Some(at.clone()), timing: Some(timing) };
        self.steps.last_mut().into_iter().for_each(|step| step.faults.push(placement.clone()));
        self
    }

    pub fn timing(&self) -> Option<Timing> {
        self.placements().find_map(|placed| placed.timing)
    }

    pub fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.steps.iter().flat_map(|step| &step.faults)
    }

    /// Whether it has a fault at a request or at a watch event.
    pub fn needs_interposer(&self) -> bool {
        self.placements().any(|placed| placed.at.is_some())
    }

    pub fn has_faults(&self) -> bool {
        self.placements().next().is_some()
    }

    /// The same calls with no fault. A call that is only made again because its request was late is made once.
    pub fn control(&self) -> Self {
        let mut steps = self.steps.clone();
        steps.dedup_by(|again, failed| failed.has_late_request() && again.call == failed.call);
        steps.iter_mut().for_each(|step| (step.faults, step.meanwhile) = (Vec::new(), false));
        Self { steps, test: self.test.clone() }
    }

    /// How many replicas it needs, or 0 if it names none.
    pub fn replicas(&self) -> usize {
        let of_points = self.placements().filter_map(|placed| placed.at.as_ref()?.replica());
        self.steps.iter().filter_map(|step| step.replica).chain(of_points).max().unwrap_or_default()
    }

    /// The last call.
    pub fn operation(&self) -> Verb {
        self.steps.last().map_or(Verb::Create, |step| step.call)
    }

    /// Its steps as far as the last one with a fault, or else all of them.
    pub fn up_to_last_fault(&self) -> &[Step] {
        let last = self.steps.iter().rposition(|step| !step.faults.is_empty());
        last.map_or(&self.steps, |last| &self.steps[..=last])
    }

    /// The first part of its ids: the last call with a fault, and any call that is made meanwhile. Later calls do not
    /// count, so the id is the same whichever test goes on to show the defect.
    pub fn faulted_calls(&self) -> String {
        let faulted = self.up_to_last_fault().last().into_iter();
        let meanwhile = self.steps.iter().filter(|step| step.meanwhile && step.faults.is_empty());
        Vec::from_iter(faulted.chain(meanwhile).map(|step| step.call.to_string())).join("+")
    }

    /// The case with the calls that were `made`. A user's test goes on after the fault, and a defect may need that.
    pub fn as_run(&self, made: &[Verb]) -> Self {
        if self.test.is_none() {
            return self.clone();
        }
        let mut steps = self.up_to_last_fault().to_vec();
        steps.extend(made.iter().take(MOST_STEPS).skip(steps.len()).copied().map(Step::new));
        Self { steps, test: self.test.clone() }
    }

    pub fn has_call(&self, call: Verb) -> bool {
        self.steps.iter().any(|step| step.call == call)
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        self.placements().any(|placed| placed.fault == fault)
    }

    /// The names of its faults, sorted and joined by `+`, or `none`. A pass during the call counts as one, and
    /// so do chosen replicas.
    pub fn fault(&self) -> String {
        let pass = (self.timing() == Some(Timing::AcrossPass)).then_some("pass");
        let replicas = (self.replicas() > 0).then_some("replicas");
        let names: BTreeSet<_> =
            self.placements().map(|placed| placed.fault.name()).chain(pass).chain(replicas).collect();
        if names.is_empty() { "none".into() } else { Vec::from_iter(names).join("+") }
    }

    pub fn id(&self, rule: &str) -> String {
        self.id_prefix() + rule
    }

    /// What its ids begin with, such as `stop.delay.`. Cases that share it can yield the same finding.
    pub fn id_prefix(&self) -> String {
        format!("{}.{}.", self.faulted_calls(), self.fault())
    }

    pub fn disruption(&self) -> Option<Disruption> {
        let fault = self.placements().map(|placed| placed.fault).find(|fault| fault.affects_others())?;
        Some(if fault == Fault::CutWatch { Disruption::Cut } else { Disruption::Kill(self.steps.last()?.replica) })
    }

    /// For how long its only fault delays a request, if it does that. The call only waits meanwhile.
    pub fn delay(&self) -> Option<Duration> {
        self.sole_fault().and_then(|(fault, _)| fault.hold().filter(|_| matches!(fault, Fault::Delay(_))))
    }

    /// Whether that is so long that it should not count as busy.
    pub fn mostly_waits(&self) -> bool {
        self.delay() > Some(BRIEF) && !self.steps.iter().any(|step| step.meanwhile)
    }

    /// Whether its only fault delays the last call's write to a sandbox that exists. That lasts long enough
    /// for a periodic pass of the gateway to fall into it, or not, and either may change what is left.
    pub fn races_resync(&self) -> bool {
        let is_in_last_call = self.steps.len() > 1 && self.set_up_steps() + 1 == self.steps.len();
        let is_write = self.sole_fault().is_some_and(|(_, point)| point.is_write());
        is_in_last_call && is_write && self.delay().is_some() && self.timing().is_none()
    }

    /// Whether a request that the gateway has given up on stays on its way while further calls are made.
    pub fn has_late_request(&self) -> bool {
        self.steps.iter().any(Step::has_late_request)
    }

    /// Whether its only fault evicts a Pod during a call. A busy controller misses the Pod's last
    /// state, and an idle one reports it to the gateway.
    pub fn races_controller(&self) -> bool {
        self.sole_fault().is_some_and(|(fault, _)| fault == Fault::Evict)
    }

    /// Whether that comes just before a write about a running sandbox, which then acts on what the controller saw.
    pub fn evicts_at_write(&self) -> bool {
        let is_running = self.set_up_steps() > 0 && !self.begins_stopped();
        is_running && self.sole_fault().is_some_and(|(fault, point)| fault == Fault::Evict && point.is_write())
    }

    fn sole_fault(&self) -> Option<(Fault, &Point)> {
        let [placed] = self.placements().collect::<Vec<_>>()[..] else { return None };
        Some((placed.fault, placed.at.as_ref()?))
    }

    /// How many steps at the start only set the scene: they have no fault, and the next is not timed by them.
    pub fn set_up_steps(&self) -> usize {
        let is_plain = |pair: &&[Step]| {
            pair[0].faults.is_empty() && pair[0].replica.is_none() && pair[1].overlap.or(pair[1].pause).is_none()
        };
        self.steps.windows(2).take_while(|pair| is_plain(pair)).count()
    }

    /// Whether those steps leave the sandbox stopped.
    pub fn begins_stopped(&self) -> bool {
        self.steps[..self.set_up_steps()].last().is_some_and(|step| step.call == Verb::Stop)
    }

    /// Whether a file could be lost in it, so that it is worth writing one first.
    pub fn risks_data(&self) -> bool {
        (self.has_call(Verb::Start) || self.has_fault(Fault::Evict)) && !self.has_call(Verb::Delete)
    }

    /// One line for each step.
    pub fn describe(&self) -> Vec<String> {
        let mut lines =
            Vec::from_iter(self.test.iter().map(|test| format!("sandbox {} of {}", test.sandbox, test.name)));
        for step in &self.steps {
            let (during, after): (Vec<_>, Vec<_>) = step.faults.iter().partition(|placed| placed.at.is_some());
            let mut line = step.call.to_string();
            line.extend(step.replica.map(|replica| format!(" on replica {replica}")));
            line.extend(step.meanwhile.then_some(" meanwhile"));
            line.extend(step.overlap.map(|time| format!(", {} into the previous call", brief(time))));
            line.extend(step.pause.map(|time| format!(" after {}", brief(time))));
            line.extend(during.iter().map(|placed| format!(", and {}", placed.describe(step))));
            lines.push(line);
            lines.extend(after.iter().map(|placed| placed.describe(step)));
        }
        lines
    }

    /// Refuses a case from a file that the explorer could not run.
    pub fn check(&self) -> Result<()> {
        ensure!((1..=MOST_STEPS).contains(&self.steps.len()), "a case has 1 to {MOST_STEPS} steps");
        for (index, step) in self.steps.iter().enumerate() {
            let is_gone = self.test.is_some() || self.steps[..index].iter().any(|step| step.call == Verb::Delete);
            let is_later_call =
                matches!(step.call, Verb::Stop | Verb::Start | Verb::Delete) || step.call == Verb::Create && is_gone;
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
            let follows_hold = |earlier: &Step| earlier.faults.iter().any(|placed| placed.fault.hold().is_some());
            ensure!(
                !step.meanwhile
                    || index + 1 == self.steps.len() && self.steps[..index].last().is_some_and(follows_hold),
                "only the last call runs meanwhile, and after one that a fault holds"
            );
            ensure!(step.replica != Some(0), "replicas count from 1");
            for Placement { fault, at, timing } in &step.faults {
                match at {
                    Some(point) => fault.check(point).map_err(anyhow::Error::msg)?,
                    None => ensure!(
                        matches!(fault, Fault::Evict | Fault::KillAfter | Fault::CutSession),
                        "{} needs a point",
                        fault.name()
                    ),
                }
                let is_sole_and_last = self.placements().count() == 1 && index + 1 == self.steps.len();
                ensure!(
                    !fault.affects_others() || is_sole_and_last,
                    "a kill or a cut is a case's only fault, in its last step"
                );
                ensure!(
                    timing.is_none() || is_sole_and_last && fault.hold().is_some(),
                    "a fault with a timing holds something back, and is a case's only fault, in its last step"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use Verb::{Create, Delete, Start, Stop};

    use super::*;

    #[test]
    fn an_id_names_the_faulted_call_whichever_calls_follow() {
        let (delay, patch) = (Fault::Delay(BRIEF), Point::request("patch", "a"));
        let slow_stop = |calls: &[Verb]| Case::of(calls).with(1, delay, Some(&patch));
        let test = Some(InTest { name: "restarts".into(), sandbox: 1, command: String::new() });
        let in_test = Case { test, ..slow_stop(&[Create, Stop]) }.as_run(&[Create, Stop, Start]);
        assert_eq!(in_test.steps, slow_stop(&[Create, Stop, Start]).steps);
        assert_eq!([in_test.id_prefix(), slow_stop(&[Create, Stop]).id_prefix()], ["stop.delay."; 2]);
        assert_eq!(in_test.control().id_prefix(), "start.none.");

        let mut at_once = slow_stop(&[Create, Stop, Delete]);
        at_once.steps[2].meanwhile = true;
        assert_eq!(at_once.id_prefix(), "stop+delete.delay.");
    }
}
