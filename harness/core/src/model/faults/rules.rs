//! What must be true of a sandbox once its faults are lifted and it has had time to settle.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Phase;
use crate::model::invariants::{self, Verdict};
use crate::model::timeline::{Event, Life, Timeline, Verb, What};

/// The rule that a call breaks if it hangs. Only the explorer checks it, because only that knows how long a call takes.
pub const RETURNS: &str = "returns";

/// The rules that judge the state that is left, each with what it expects.
const ABOUT_STATE: [(&str, &str); 4] = [
    ("agrees", "The gateway's record agrees with the Sandbox resource and its Pod."),
    ("settles", "The sandbox comes to rest: it does not stay Provisioning, Starting, Stopping or Deleting."),
    ("keeps-its-word", "A call that succeeded has taken effect. One that failed leaves the state before or after it."),
    ("keeps-data", "A file that was written in the sandbox is still there."),
];

/// The rules that judge what happened on the way there.
const ABOUT_EVENTS: [(&str, &str); 6] = [
    (RETURNS, "Every call returns, whether it succeeds or fails."),
    ("started-pod-survives", "A Pod that a start has made is not deleted before the next stop or delete."),
    ("no-early-suspend", "A new sandbox is not suspended before it is Ready, unless somebody asks for that."),
    ("no-error-during-start", "The phase is not Error between a start and Ready, unless the new Pod has ended."),
    ("no-fall-back", "A sandbox that was started does not fall back to Stopped."),
    ("delete-removes-resource", "A delete that reports success has removed the Sandbox resource."),
];

/// What `rule` expects, as a sentence.
pub fn expectation(rule: &str) -> Option<&'static str> {
    ABOUT_STATE.iter().chain(&ABOUT_EVENTS).find(|(name, _)| *name == rule).map(|(_, expected)| *expected)
}

/// A sandbox as the gateway and the cluster show it at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxState {
    /// The phase of the gateway's record, if there is one.
    pub phase: Option<Phase>,
    /// Whether the Sandbox resource exists.
    pub resource: bool,
    /// Whether the resource asks for no Pod.
    pub suspended: bool,
    /// The phase of its Pod, or `Terminating`, if there is one.
    pub pod: Option<String>,
    /// Whether that Pod is ready.
    pub pod_ready: bool,
    /// Whether a command could be run in it. That is tried only if it is Ready.
    pub exec: Option<bool>,
    /// A replica through which no command could be run, although one could through another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_off_replica: Option<usize>,
    /// Whether the file that was written earlier is still there, if there was one to look for.
    pub file: Option<bool>,
    /// Whether the gateway is waiting for its driver, and so refuses every call.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub operation_pending: bool,
}

/// How a sandbox was left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settled {
    /// Its last state.
    pub state: SandboxState,
    /// Whether that state breaks no rule. An invariant may have been violated on the way to it.
    pub is_sound: bool,
    /// The rules that it breaks, and the invariants.
    pub broken: Vec<BrokenRule>,
    /// How long it had been in that state.
    pub watched: Duration,
}

/// A rule that does not hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokenRule {
    /// The rule's name, such as `agrees`.
    pub rule: String,
    /// What is wrong, as a clause.
    pub problem: String,
}

/// Where a call takes a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Goal {
    Absent,
    Running,
    Stopped,
    Failed,
}

impl Goal {
    /// `None` for a phase that is on its way to another.
    fn of(phase: Option<&Phase>) -> Option<Self> {
        match phase {
            None => Some(Self::Absent),
            Some(Phase::Ready) => Some(Self::Running),
            Some(Phase::Stopped | Phase::Suspended) => Some(Self::Stopped),
            Some(phase) => phase.is_terminal().then_some(Self::Failed),
        }
    }
}

impl SandboxState {
    /// Whether it may be about to change although it breaks no rule, as when a Pod is being replaced.
    pub(crate) fn may_change(&self) -> bool {
        self.pod.is_some() && !self.pod_ready || self.phase.as_ref().is_some_and(Phase::is_terminal)
    }

    /// The part of this state that tells two defects apart which both break `rule`. It leaves out what depends on
    /// the moment of the look, such as a Pod's phase, and everything if the rule is not about the state.
    pub fn essence(&self, rule: &str) -> Self {
        if !ABOUT_STATE.iter().any(|(name, _)| *name == rule) {
            return Self::default();
        }
        Self {
            phase: self.phase.clone(),
            resource: self.resource,
            suspended: self.suspended,
            exec: self.exec.filter(|works| !works),
            operation_pending: self.operation_pending,
            ..Self::default()
        }
    }

    /// The first rule that this state breaks, given the sandbox's `history`.
    pub(crate) fn broken_rule(&self, history: &Timeline) -> Option<BrokenRule> {
        let rules = [
            ("agrees", self.disagreement()),
            ("settles", self.transition()),
            ("keeps-its-word", self.broken_word(history.events())),
            ("keeps-data", (self.file == Some(false)).then(|| "a file that was written before is gone".into())),
        ];
        rules.into_iter().find_map(|(rule, problem)| Some(BrokenRule { rule: rule.into(), problem: problem? }))
    }

    /// That rule, then each invariant that `history` violates.
    pub(crate) fn broken_rules(&self, history: &Timeline) -> Vec<BrokenRule> {
        let mut broken = Vec::from_iter(self.broken_rule(history));
        if let Verdict::Violated(breaches) = history.check(invariants::ALL) {
            broken
                .extend(breaches.into_iter().map(|found| BrokenRule { rule: found.invariant, problem: found.message }));
        }
        broken
    }

    fn disagreement(&self) -> Option<String> {
        let problem = match &self.phase {
            None if self.resource => "the gateway has no record while the Sandbox resource stays",
            None if self.pod.is_some() => "a Pod outlives its Sandbox resource",
            Some(phase) if !self.resource => return Some(format!("the record stays {phase} with no Sandbox resource")),
            Some(Phase::Ready) if self.suspended => "the record says Ready while the resource is suspended",
            Some(Phase::Ready) if !self.pod_ready => "the record says Ready while no Pod is ready",
            Some(Phase::Ready) if self.exec == Some(false) => "the record says Ready while no command can be run",
            Some(Phase::Ready) => {
                let replica = self.cut_off_replica?;
                return Some(format!("the record says Ready while no command can be run through replica {replica}"));
            }
            Some(Phase::Stopped) if self.pod.is_some() => "the record says Stopped while the Pod is still there",
            Some(Phase::Stopped) if !self.suspended => "the record says Stopped while the resource asks for a Pod",
            Some(Phase::Error) if self.pod_ready => "the record says Error while the Pod is healthy",
            _ => return None,
        };
        Some(problem.into())
    }

    fn transition(&self) -> Option<String> {
        if self.operation_pending {
            return Some("an operation stays pending, so no stop, start or delete is accepted".into());
        }
        self.phase.as_ref().filter(|_| self.goal().is_none()).map(|phase| format!("the record stays {phase}"))
    }

    fn goal(&self) -> Option<Goal> {
        Goal::of(self.phase.as_ref())
    }

    fn broken_word(&self, history: &[Event]) -> Option<String> {
        let (goal, allowed) = (self.goal()?, allowed_goals(history)?);
        let found = self.phase.as_ref().map_or("gone".into(), Phase::to_string);
        (!allowed.contains(&goal)).then(|| format!("the sandbox ends up {found}, which no call asked for"))
    }
}

/// Where the calls may have left the sandbox. One that succeeded took effect, unless another that
/// overlapped it came later; one that failed may or may not have. `None` if that cannot be told.
fn allowed_goals(history: &[Event]) -> Option<Vec<Goal>> {
    let (mut allowed, mut evicted, mut has_ended) = (None::<Vec<Goal>>, false, false);
    // For each call under way: its own goal, then those of the calls that have overlapped it.
    let mut under_way = HashMap::<u64, Vec<Goal>>::new();
    for event in history {
        match &event.what {
            What::Called { call, verb, .. } => {
                let goal = match verb {
                    Verb::Create | Verb::Start => Goal::Running,
                    Verb::Stop => Goal::Stopped,
                    Verb::Delete => Goal::Absent,
                    _ => continue,
                };
                if *verb == Verb::Create {
                    allowed.get_or_insert(vec![Goal::Absent]);
                }
                let goals = [goal].into_iter().chain(under_way.values().map(|goals| goals[0])).collect();
                under_way.values_mut().for_each(|goals| goals.push(goal));
                under_way.insert(*call, goals);
            }
            What::Returned { call, verb, status } => match (under_way.remove(call), &mut allowed) {
                (Some(goals), _) if *status == Some(0) => allowed = Some(goals),
                (Some(_), Some(allowed)) if *verb == Verb::Create => allowed.extend([Goal::Running, Goal::Failed]),
                (Some(goals), Some(allowed)) => allowed.push(goals[0]),
                _ => {}
            },
            // What came before can excuse nothing that happens from here on.
            What::Settled { phase } => (allowed, evicted) = (Goal::of(phase.as_ref()).map(|goal| vec![goal]), false),
            // Nobody had deleted that Pod, so its main process has ended by itself.
            What::Pod { finished: true, life: Life::Present, .. } => has_ended = true,
            // An eviction ends the main process, which a gateway may report as a failure, or answer with a stop.
            what => evicted |= what.is_eviction(),
        }
    }
    let unfinished = under_way.into_values().flatten();
    let after_eviction = [Goal::Failed, Goal::Stopped].into_iter().filter(|_| evicted);
    let unasked = after_eviction.chain(has_ended.then_some(Goal::Failed));
    allowed.map(|allowed| allowed.into_iter().chain(unfinished).chain(unasked).collect())
}

impl fmt::Display for SandboxState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.phase.as_ref().map_or("no record".into(), |phase| format!("record {phase}"));
        let resource = match (self.resource, self.suspended) {
            (false, _) => "no resource",
            (true, false) => "resource present",
            (true, true) => "resource suspended",
        };
        let pod = self.pod.as_ref().map_or("no Pod".into(), |phase| format!("Pod {phase}"));
        write!(f, "{record}, {resource}, {pod}")
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    /// `+stop` begins a call, `stop` ends it with success, `!stop` with failure.
    fn history(words: &str) -> Timeline {
        let event = |(index, word): (usize, &str)| {
            let name = word.trim_start_matches(['+', '!']);
            let (life, none) = (Life::Present, String::new);
            let verb = serde_json::from_value(name.into()).unwrap();
            let call = verb as u64;
            let what = match word.chars().next() {
                _ if word == "evict" => What::Fault { fault: word.into(), detail: String::new() },
                _ if word == "ready" => What::Settled { phase: Some(Phase::Ready) },
                _ if word == "exit" => What::Pod { name: none(), uid: none(), life, finished: true, detail: none() },
                Some('+') => What::Called { call, verb, command: String::new() },
                first => What::Returned { call, verb, status: Some((first == Some('!')).into()) },
            };
            Event::new(SystemTime::UNIX_EPOCH + Duration::from_secs(index as u64), Some("a"), what)
        };
        words.split_whitespace().enumerate().map(event).collect()
    }

    #[test]
    fn each_rule_is_broken_by_its_own_states_and_by_no_sound_one() {
        let absent = SandboxState::default;
        let stopped = || SandboxState { phase: Some(Phase::Stopped), resource: true, suspended: true, ..absent() };
        let ready = || SandboxState {
            phase: Some(Phase::Ready),
            resource: true,
            pod: Some("Running".into()),
            pod_ready: true,
            exec: Some(true),
            ..absent()
        };
        let as_phase = |phase, state| SandboxState { phase, ..state };
        let error = || as_phase(Some(Phase::Error), stopped());
        for (calls, state, expected) in [
            ("+create create", ready(), None),
            ("+create !create", ready(), None),
            ("+create !create", absent(), None),
            ("+create !create", error(), None),
            ("+create create evict", error(), None),
            ("+create create evict", stopped(), None),
            ("+create create", stopped(), Some("keeps-its-word")),
            ("+create create exit", error(), None),
            ("+create create exit", stopped(), Some("keeps-its-word")),
            ("+create !create +stop !stop", error(), None),
            ("+create !create ready +stop !stop", error(), Some("keeps-its-word")),
            ("+create create evict", SandboxState { suspended: false, ..stopped() }, Some("agrees")),
            ("+create !create", SandboxState { operation_pending: true, ..ready() }, Some("settles")),
            ("+create create +stop !stop", ready(), None),
            ("+create create +stop !stop", stopped(), None),
            ("+create create +stop +delete delete stop", absent(), None),
            ("+create create +stop +start stop start", stopped(), None),
            ("+stop !stop", ready(), None),
            ("+create create +delete delete", as_phase(None, ready()), Some("agrees")),
            ("+create !create", as_phase(Some(Phase::Provisioning), absent()), Some("agrees")),
            ("+create create", SandboxState { exec: Some(false), ..ready() }, Some("agrees")),
            ("+create create", as_phase(Some(Phase::Ready), stopped()), Some("agrees")),
            ("+create create +stop stop", as_phase(Some(Phase::Stopped), ready()), Some("agrees")),
            ("+create create evict", as_phase(Some(Phase::Error), ready()), Some("agrees")),
            ("+create create +delete !delete", as_phase(Some(Phase::Deleting), ready()), Some("settles")),
            ("+create create +stop stop", ready(), Some("keeps-its-word")),
            ("+create create +stop !stop", error(), Some("keeps-its-word")),
            ("+create create +stop !stop", absent(), Some("keeps-its-word")),
            ("+create create evict", SandboxState { file: Some(false), ..ready() }, Some("keeps-data")),
        ] {
            let broken = state.broken_rules(&history(calls));
            assert_eq!(broken.first().map(|broken| &*broken.rule), expected, "{calls}: {state}");
            assert!(expected.is_none_or(|rule| expectation(rule).is_some()));
        }
        assert!(invariants::ALL.iter().all(|invariant| expectation(invariant.name()).is_some()));
    }
}
