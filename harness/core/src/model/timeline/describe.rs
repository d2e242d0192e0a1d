//! Turning Kubernetes objects into events, and events into text.

use std::fmt;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::{Event, Life, Outcome, Timeline, Verb, What};
use crate::model::fields::{explanation, text};
use crate::model::object::Object;
use crate::model::pod::{self, Activity};
use crate::model::sandbox::{Condition, Sandbox};
use crate::util::deadline::brief;
use crate::util::redact::redact;

impl What {
    /// The state of a Sandbox resource, whose metadata is `object`.
    pub(crate) fn of_resource(object: &Object, sandbox: &Sandbox) -> Self {
        let describe = |found: &Condition| {
            format!("{}={} ({})", found.type_, found.status, explanation(&found.reason, &found.message))
        };
        Self::Resource {
            uid: object.uid.clone(),
            life: life(object),
            suspended: sandbox.asks_to_suspend(),
            ready: sandbox.is_ready(),
            detail: sandbox.conditions().iter().map(describe).collect::<Vec<_>>().join(", "),
        }
    }

    /// The state of a Pod, whose metadata is `object`.
    pub(crate) fn of_pod(object: &Object, pod: &Pod) -> Self {
        let mut facts = vec![pod::phase(pod).to_owned()];
        facts.extend(pod::container_statuses(pod).filter_map(describe_container));
        let refusal = pod::condition(pod, "PodScheduled").filter(|found| text(&found.reason) == "Unschedulable");
        facts.extend(refusal.map(|found| text(&found.message).to_owned()));
        Self::Pod {
            name: object.name.clone(),
            uid: object.uid.clone(),
            life: life(object),
            finished: pod::has_ended(pod),
            detail: facts.join(", "),
        }
    }

    /// Whether a fault has evicted the sandbox's Pods.
    pub(crate) fn is_eviction(&self) -> bool {
        matches!(self, Self::Fault { fault, .. } if fault == "evict")
    }

    /// The part of the event that is free text. It is masked where it leaves, and no rule reads it.
    pub(crate) fn text_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Resource { detail, .. } | Self::Pod { detail, .. } | Self::Fault { detail, .. } => Some(detail),
            Self::Stuck { why } | Self::Gap { why } | Self::Leaked { why } | Self::WaitedForRoom { why, .. } => {
                Some(why)
            }
            Self::Violation { message: text, .. } | Self::Called { command: text, .. } => Some(text),
            Self::Ended { message, .. } => message.as_mut(),
            _ => None,
        }
    }

    /// The same event, marked as the object's deletion.
    pub(crate) fn gone(mut self) -> Self {
        if let Self::Resource { life, .. } | Self::Pod { life, .. } = &mut self {
            *life = Life::Gone;
        }
        self
    }
}

/// Such as `agent terminated Error status 7`.
fn describe_container(container: &ContainerStatus) -> Option<String> {
    let join = |words: &[&str]| Vec::from_iter(words.iter().copied().filter(|word| !word.is_empty())).join(" ");
    Some(match Activity::of(container)? {
        Activity::Waiting(waiting) => join(&[&container.name, "waiting", text(&waiting.reason)]),
        Activity::Running => join(&[&container.name, "running"]),
        Activity::Terminated(ended) => {
            join(&[&container.name, "terminated", text(&ended.reason), "status", &ended.exit_code.to_string()])
        }
    })
}

fn life(object: &Object) -> Life {
    if object.is_terminating() { Life::Terminating } else { Life::Present }
}

impl fmt::Display for What {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut object = |name: &str, uid: &str, life: &Life, detail: &str| {
            let name = format!("{name} [{}]", uid.get(..8).unwrap_or(uid));
            match life {
                Life::Present => write!(f, "{name}: {}", detail.trim_end_matches([',', ' '])),
                Life::Terminating => write!(f, "{name} is terminating"),
                Life::Gone => write!(f, "{name} is gone"),
            }
        };
        match self {
            Self::Resource { uid, life, suspended, detail, .. } => object(
                "Sandbox",
                uid,
                life,
                &format!("wanted {}, {detail}", if *suspended { "suspended" } else { "running" }),
            ),
            Self::Pod { name, uid, life, detail, .. } => object(&format!("Pod {name}"), uid, life, detail),
            Self::Called { command, .. } => write!(f, "$ {command}"),
            Self::Returned { verb, status: Some(status), .. } => write!(f, "{verb} exited with status {status}"),
            Self::Returned { verb, status: None, .. } => write!(f, "{verb} was killed"),
            Self::Phase { phase, .. } => write!(f, "the gateway says {phase}"),
            Self::Audited => f.write_str("the audit log shows the resource being created"),
            Self::SuspendAttempt { user, status } => {
                write!(f, "{user} asked to suspend the resource, and got {status}")
            }
            Self::Request { verb, resource, status, suspends } => {
                let answer = status.map_or("never arrived".into(), |status| status.to_string());
                write!(
                    f,
                    "the gateway asks: {verb} {resource}{}: {answer}",
                    if *suspends { ", to suspend" } else { "" }
                )
            }
            Self::Fault { fault, detail } => write!(f, "FAULT {fault}: {detail}"),
            Self::Settled { .. } => f.write_str("it has settled"),
            Self::Stuck { why } => write!(f, "STUCK: {why}"),
            Self::WatchedFromHere => f.write_str("its namespace is watched from here on"),
            Self::Gap { why } => write!(f, "GAP: {why}"),
            Self::Removed { rescued: false } => f.write_str("confirmed gone"),
            Self::Removed { rescued: true } => f.write_str("confirmed gone, after a delete by UID"),
            Self::Leaked { why } => write!(f, "LEAK: {why}"),
            Self::Kept => f.write_str("kept"),
            Self::Violation { invariant, message, .. } => write!(f, "VIOLATION of {invariant}: {message}"),
            Self::WaitedForRoom { waited, why } => write!(f, "it waited {} for room: {why}", brief(*waited)),
            Self::Ended { outcome, .. } => write!(f, "the test ended: {outcome}"),
            Self::Exited { .. } => f.write_str("its process exited"),
            Self::ExitedEarly => f.write_str("a test in its process called exit"),
        }
    }
}

/// What happened, and at which replica.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.replica.map_or(Ok(()), |replica| write!(f, "[replica {replica}] "))?;
        self.what.fmt(f)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if *self == Self::Other { "the call".into() } else { format!("{self:?}").to_lowercase() })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Timeline {
    /// The events without the polling: no `get` calls, and a phase only when it changes.
    pub fn notable(&self) -> impl Iterator<Item = &Event> {
        let mut phases = std::collections::HashMap::new();
        self.events.iter().filter(move |event| match &event.what {
            What::Called { verb: Verb::Get, .. }
            | What::Returned { verb: Verb::Get, .. }
            | What::Audited
            | What::Exited { .. } => false,
            What::Phase { phase, .. } => phases.insert(&event.sandbox, phase) != Some(phase),
            _ => true,
        })
    }
}

/// A line to add to a failure if the test's last call failed or never returned, as that is usually the cause.
pub fn last_call(timeline: &Timeline) -> String {
    suspect_call(timeline).map(|(_, line)| line).unwrap_or_default()
}

/// The number of that call, and the same line.
pub fn suspect_call(timeline: &Timeline) -> Option<(u64, String)> {
    let (call, command, source) = timeline.events().iter().rev().find_map(|event| match &event.what {
        What::Called { call, command, verb } if !matches!(verb, Verb::Get | Verb::Delete) => {
            Some((*call, command, &event.source))
        }
        _ => None,
    })?;
    let status = timeline.events().iter().rev().find_map(|event| match event.what {
        What::Returned { call: returned, status, .. } if returned == call => status,
        _ => None,
    });
    let ending = match status {
        None => "never returned".into(),
        Some(status @ 1..) => format!("exited with status {status}"),
        Some(_) => return None,
    };
    let source = source.as_ref().map(|source| format!("\n  at {source}")).unwrap_or_default();
    Some((call, format!("\nIts last call {ending}: {command}{source}")))
}

/// One line for each [notable](Timeline::notable) event, timed from the first.
impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let several = self.by_sandbox().len() > 1;
        for event in self.notable() {
            let offset = event.at.duration_since(self.events[0].at).unwrap_or_default();
            let sandbox =
                event.sandbox.as_ref().filter(|_| several).map(|name| format!("{name}  ")).unwrap_or_default();
            writeln!(f, "{:8.3}s  {sandbox}{}", offset.as_secs_f64(), redact(&event.to_string()))?;
        }
        Ok(())
    }
}
