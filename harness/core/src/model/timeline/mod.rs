//! What happened to a test's sandboxes: CLI calls, gateway phases and Kubernetes watch events, in
//! one order. [`invariants`](crate::model::invariants) are functions over it.

#[doc(hidden)]
pub mod describe;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Phase;

/// A test's events, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    events: Vec<Event>,
}

impl Timeline {
    /// Every event.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The events of each sandbox, by its name.
    pub fn by_sandbox(&self) -> BTreeMap<&str, Vec<&Event>> {
        let mut histories = BTreeMap::<_, Vec<_>>::new();
        for event in &self.events {
            if let Some(sandbox) = &event.sandbox {
                histories.entry(sandbox.as_str()).or_default().push(event);
            }
        }
        histories
    }

    /// Whether the interposer or the API server's audit log covered the test. A write that was
    /// rejected shows nowhere else.
    pub fn has_attempts(&self) -> bool {
        self.events.iter().any(|event| matches!(event.what, What::Audited | What::Request { .. }))
    }
}

impl FromIterator<Event> for Timeline {
    fn from_iter<I: IntoIterator<Item = Event>>(events: I) -> Self {
        let mut events = Vec::from_iter(events);
        events.sort_by_key(|event| event.at);
        Self { events }
    }
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When the harness saw it. A watch event can arrive late, but never early.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// The sandbox's name, unless it concerns the whole test.
    pub sandbox: Option<String>,
    /// The replica of the gateway that made the request, or that the call was sent to, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<usize>,
    /// For a call, the line of the test that made it, such as `tests/agent.rs:12`, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// What happened.
    #[serde(flatten)]
    pub what: What,
}

impl Event {
    /// An event, such as for a test of your own invariant.
    pub fn new(at: SystemTime, sandbox: Option<&str>, what: What) -> Self {
        Self { at, sandbox: sandbox.map(String::from), replica: None, source: None, what }
    }
}

/// The kinds of event. Match their fields with `..`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum What {
    /// The CLI was started.
    Called {
        /// Pairs this with its [`Returned`](Self::Returned).
        call: u64,
        /// What it asks for.
        verb: Verb,
        /// The command line, without secrets.
        command: String,
    },
    /// The CLI ended.
    Returned {
        /// Pairs this with its [`Called`](Self::Called).
        call: u64,
        /// What it asked for.
        verb: Verb,
        /// Its exit status, or `None` if it was killed.
        status: Option<i32>,
    },
    /// The gateway reported a phase.
    Phase {
        /// The phase, which held at some moment between `asked` and the event.
        phase: Phase,
        /// When the harness asked.
        #[serde(with = "humantime_serde")]
        asked: SystemTime,
    },
    /// The Sandbox resource changed.
    Resource {
        /// Its UID.
        uid: String,
        /// Whether it is being deleted.
        life: Life,
        /// Whether its spec asks for no Pod.
        suspended: bool,
        /// Whether its `Ready` condition is true.
        ready: bool,
        /// Its conditions, for people.
        detail: String,
    },
    /// One of the sandbox's Pods changed.
    Pod {
        /// Its name, which a restart keeps.
        name: String,
        /// Its UID, which a restart changes.
        uid: String,
        /// Whether it is being deleted.
        life: Life,
        /// Whether its containers have ended.
        finished: bool,
        /// Its phase and its containers' states, for people.
        detail: String,
    },
    /// The audit log shows the resource being created, so it will show attempts to suspend it.
    Audited,
    /// The audit log shows a request to suspend the resource.
    SuspendAttempt {
        /// Who asked.
        user: String,
        /// The API server's answer, such as 409.
        status: u16,
    },
    /// The gateway sent the API server a request about the sandbox, or about none in particular. Only the
    /// interposer sees these.
    Request {
        /// As RBAC spells it, such as `patch`.
        verb: String,
        /// Such as `sandboxes`.
        resource: String,
        /// The answer, such as 409, or `None` if the request never arrived. A fault may have kept
        /// the answer from the gateway.
        status: Option<u16>,
        /// Whether it asks to suspend the Sandbox resource.
        suspends: bool,
    },
    /// A fault struck.
    Fault {
        /// Its name, such as `lose-reply`.
        fault: String,
        /// What happened, for people.
        detail: String,
    },
    /// With its faults lifted, the sandbox was at rest and broke no rule.
    Settled {
        /// The phase of its record, if it had one.
        phase: Option<Phase>,
    },
    /// Kubernetes shows why the sandbox does not come up.
    Stuck {
        /// The reason.
        why: String,
    },
    /// The sandbox turned up in a namespace that was not yet watched, and is from now on.
    WatchedFromHere,
    /// A watch failed. Events around here may be missing or late.
    Gap {
        /// The watch and its error.
        why: String,
    },
    /// The sandbox is confirmed gone.
    Removed {
        /// Whether the gateway left the resource, so that the harness deleted it.
        rescued: bool,
    },
    /// The sandbox could not be removed.
    Leaked {
        /// The failure.
        why: String,
    },
    /// The sandbox stays on purpose.
    Kept,
    /// An assertion found an invariant violated.
    Violation {
        /// The invariant's name.
        invariant: String,
        /// What was wrong.
        message: String,
        /// When it went wrong.
        #[serde(with = "humantime_serde")]
        when: SystemTime,
    },
    /// The test has waited for room for its sandboxes, and that wait ends here.
    WaitedForRoom {
        /// For how long.
        #[serde(with = "humantime_serde")]
        waited: Duration,
        /// What there was no room in.
        why: String,
    },
    /// The test ended.
    Ended {
        /// How.
        outcome: Outcome,
        /// The failure, where the harness knows it.
        message: Option<String>,
    },
    /// The test's process exited. Only a stored timeline has this.
    Exited {
        /// Its status, which is 0 if the test runner counts every test in that process as passed. Only
        /// glibc reports it.
        status: Option<i32>,
    },
    /// A test called `exit`, so the status of its process is not the test runner's. Only a stored timeline has this.
    ExitedEarly,
}

/// What a CLI call asks of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verb {
    /// `sandbox create`.
    Create,
    /// `sandbox stop`.
    Stop,
    /// `sandbox start`.
    Start,
    /// `sandbox delete`.
    Delete,
    /// `sandbox get`.
    Get,
    /// `sandbox exec`.
    Exec,
    /// Anything else.
    #[serde(other)]
    Other,
}

/// How far an object's deletion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Life {
    /// Nobody has deleted it.
    Present,
    /// It was deleted, and is still there.
    Terminating,
    /// It is gone.
    Gone,
}

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It finished its fixture, and the audit was clean.
    Passed,
    /// It reported an error, or leaked.
    Failed,
    /// A panic dropped its fixture or its guard. Only the test runner knows whether that was expected.
    Panicked,
    /// It ended without `finish`, as an error returned by `?` does.
    Unfinished,
    /// Its process ended first: a signal, a timeout, `exit` or `abort`.
    Killed,
}
