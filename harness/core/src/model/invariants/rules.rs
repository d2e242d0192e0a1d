//! The built-in invariants.
//!
//! A CLI call is on the timeline before it is sent, but a watch event gets there some time after
//! the change. Each rule is written so that this delay can hide a violation, but never cause a false one.

use std::collections::{HashMap, HashSet};

use super::{Invariant, Violation};
use crate::Phase;
use crate::model::timeline::{Event, Life, Verb, What};

/// A Pod made by a start is not deleted before the next requested stop or delete.
///
/// Pods are told apart by UID, as a restart keeps their names.
pub const STARTED_POD_SURVIVES: Invariant = Invariant::new("started-pod-survives", started_pod_survives);

/// A sandbox is not suspended between create and first Ready unless someone asked. It may start
/// out suspended.
///
/// A rejected attempt counts too, where the timeline [has
/// attempts](crate::model::timeline::Timeline::has_attempts).
pub const NO_EARLY_SUSPEND: Invariant = Invariant::new("no-early-suspend", no_early_suspend);

/// The phase is never Error between start and Ready, unless the new Pod really finished.
///
/// It assumes a long-running main process.
pub const NO_ERROR_DURING_START: Invariant = Invariant::new("no-error-during-start", no_error_during_start);

/// A started sandbox does not fall back to Stopped.
pub const NO_FALL_BACK: Invariant = Invariant::new("no-fall-back", no_fall_back);

/// A delete that reported success removed the resource.
pub const DELETE_REMOVES_RESOURCE: Invariant = Invariant::new("delete-removes-resource", delete_removes_resource);

/// Whether `what` is the test itself asking for the sandbox's Pods to end.
fn requests_an_end(what: &What) -> bool {
    matches!(what, What::Called { verb: Verb::Stop | Verb::Delete, .. } | What::Removed { .. }) || what.is_eviction()
}

/// The starts that were called while a stop or a delete was under way. That may take effect after
/// them, so they promise nothing.
fn overlapped_starts(history: &[&Event]) -> HashSet<u64> {
    let (mut under_way, mut overlapped) = (HashSet::new(), HashSet::new());
    for event in history {
        match event.what {
            What::Called { verb: Verb::Stop | Verb::Delete, call, .. } => _ = under_way.insert(call),
            What::Called { verb: Verb::Start, call, .. } if !under_way.is_empty() => _ = overlapped.insert(call),
            What::Returned { call, .. } => _ = under_way.remove(&call),
            _ => {}
        }
    }
    overlapped
}

fn started_pod_survives(history: &[&Event]) -> Option<Violation> {
    // A run lasts from a create or a start to the next stop or delete. The create's is run 0.
    let (mut run, mut running, overlapped) = (0, true, overlapped_starts(history));
    let (mut pods_named, mut run_of) = (HashMap::<&str, usize>::new(), HashMap::new());
    for event in history {
        match &event.what {
            What::Called { verb: Verb::Create, .. } if !running => {
                (run, running, pods_named, run_of) = (0, true, HashMap::new(), HashMap::new())
            }
            What::Called { verb: Verb::Start, call, .. } if !running => {
                (run, running) = (run + 1, !overlapped.contains(call))
            }
            what if requests_an_end(what) => running = false,
            What::Pod { name, uid, life, .. } => {
                // A Pod may be seen late, after the next start. Each run makes at least one, so the
                // nth Pod with this name was made by run n or an earlier one.
                let made_by = *run_of.entry(uid).or_insert_with(|| {
                    let earlier = pods_named.entry(name).and_modify(|count| *count += 1).or_default();
                    run.min(*earlier)
                });
                if *life != Life::Present && running && made_by == run && run > 0 {
                    return Some(Violation::at(
                        event,
                        format!("Pod {name}, made by a start, was deleted with no stop or delete requested"),
                    ));
                }
            }
            _ => {}
        }
    }
    None
}

fn no_early_suspend(history: &[&Event]) -> Option<Violation> {
    let (mut creating, mut was_suspended) = (false, None);
    for event in history {
        match &event.what {
            What::Called { verb: Verb::Create, .. } => (creating, was_suspended) = (true, None),
            What::Returned { verb: Verb::Create, status: Some(0), .. } | What::Phase { phase: Phase::Ready, .. } => {
                creating = false
            }
            what if requests_an_end(what) => creating = false,
            What::Resource { suspended: true, .. } if creating && was_suspended == Some(false) => {
                return Some(Violation::at(event, "it was suspended before it was first ready, and nobody had asked"));
            }
            What::Resource { suspended, .. } => was_suspended = Some(*suspended),
            What::SuspendAttempt { user, status } if creating && was_suspended != Some(true) => {
                return Some(Violation::at(
                    event,
                    format!("{user} tried to suspend it before it was first ready, and got {status}"),
                ));
            }
            What::Request { suspends: true, status, .. } if creating && was_suspended != Some(true) => {
                let answer = status.map(|status| format!(", and got {status}")).unwrap_or_default();
                return Some(Violation::at(
                    event,
                    format!("the gateway tried to suspend it before it was first ready{answer}"),
                ));
            }
            _ => {}
        }
    }
    None
}

fn no_error_during_start(history: &[&Event]) -> Option<Violation> {
    let (mut stopped, mut starting, mut error) = (false, false, None);
    for event in history {
        match &event.what {
            What::Returned { verb: Verb::Stop, status: Some(0), .. } => stopped = true,
            What::Called { verb: Verb::Start, .. } if stopped => (stopped, starting) = (false, true),
            What::Returned { verb: Verb::Start, status: Some(0), .. } | What::Phase { phase: Phase::Ready, .. } => {
                starting = false
            }
            what if requests_an_end(what) && error.is_some() => break,
            what if requests_an_end(what) => starting = false,
            What::Phase { phase: Phase::Error, .. } if starting => error = error.or(Some(event)),
            What::Pod { finished: true, life: Life::Present, .. } if starting => (starting, error) = (false, None),
            _ => {}
        }
    }
    error.map(|event| Violation::at(event, "the phase was Error between start and Ready, though no Pod had finished"))
}

fn no_fall_back(history: &[&Event]) -> Option<Violation> {
    let (mut start, mut started_at, overlapped) = (None, None, overlapped_starts(history));
    for event in history {
        match &event.what {
            What::Called { verb: Verb::Start, call, .. } if !overlapped.contains(call) => start = Some(call),
            What::Returned { status: Some(0), call, .. } if start == Some(call) => started_at = Some(event.at),
            what if requests_an_end(what) => (start, started_at) = (None, None),
            What::Phase { phase: Phase::Stopped, asked } if started_at.is_some_and(|started| *asked >= started) => {
                return Some(Violation::at(
                    event,
                    "it fell back to Stopped after a successful start, and nobody had asked",
                ));
            }
            _ => {}
        }
    }
    None
}

fn delete_removes_resource(history: &[&Event]) -> Option<Violation> {
    let deleted = history
        .iter()
        .position(|event| matches!(event.what, What::Returned { verb: Verb::Delete, status: Some(0), .. }))?;
    let rescue = history[deleted..].iter().find(|event| event.what == What::Removed { rescued: true })?;
    Some(Violation::at(rescue, "a delete reported success and left the Sandbox resource"))
}
