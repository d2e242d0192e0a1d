//! Rules that say why a Sandbox, a Pod or a volume claim does not come up. They read only their arguments.

use k8s_openapi::api::core::v1::{ContainerStateWaiting, ContainerStatus, Event, PersistentVolumeClaim, Pod};

use super::cause::Outlook::{MayMend, NeverMends, RarelyMends};
use super::cause::*;
use crate::model::fields::{explanation, text};
use crate::model::pod::{Activity, condition, container_statuses, is_starting, phase};
use crate::model::sandbox::Sandbox;

/// What the controller reports of a Sandbox, if that says more than "its Pod is not ready".
pub(super) fn of_sandbox(sandbox: &Sandbox) -> Option<Cause> {
    let Some(ready) = sandbox.condition("Ready") else {
        let hint = "the Sandbox resource has no status yet; check that the Agent Sandbox controller is running";
        return Some(Cause::new(MayMend, hint));
    };
    let is_routine =
        ["DependenciesNotReady", "SandboxSuspended", "PodSucceeded", "PodFailed"].contains(&text(&ready.reason));
    if sandbox.is_ready() || is_routine {
        return None;
    }
    let message = ready.message.as_deref().unwrap_or(text(&ready.reason)).trim_start_matches("Error seen: ");
    Some(Cause::new(outlook_of_refusal(message), format!("the controller reports: {message}")))
}

/// For a `FailedCreate` event, by which a StatefulSet, ReplicaSet or Job says that its Pod was refused.
pub(super) fn of_failed_create(event: &Event) -> Cause {
    let (owner, message) = (&event.involved_object, text(&event.message));
    Cause::new(outlook_of_refusal(message), format!("{} {}: {message}", text(&owner.kind), text(&owner.name)))
}

/// Judges the API server's reason for refusing to create something.
fn outlook_of_refusal(message: &str) -> Outlook {
    if message.contains("exceeded quota") {
        // Quota that others use comes free when they end. If none is in use, it is simply too small.
        let used = message.split_once("used: ").and_then(|(_, rest)| rest.split(", limited").next());
        let is_unused = used.is_some_and(|used| used.split(',').any(|amount| amount.ends_with("=0")));
        return if is_unused { RarelyMends } else { MayMend };
    }
    if message.contains(" is invalid: ") {
        return NeverMends;
    }
    let is_refusal =
        ["is forbidden", "denied the request", "denied request"].iter().any(|words| message.contains(words));
    if is_refusal { RarelyMends } else { MayMend }
}

/// Why `pod` is not ready. `events` may hold those of other objects too.
pub(super) fn of_pod(pod: &Pod, events: &[Event]) -> Vec<Cause> {
    let name = text(&pod.metadata.name);
    if let Some(status) = pod.status.as_ref().filter(|status| phase(pod) == "Failed" && status.reason.is_some()) {
        let why = explanation(&status.reason, &status.message);
        return vec![Cause::new(RarelyMends, format!("Pod {name} failed: {why}"))];
    }
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False") {
        let message = text(&scheduled.message);
        let outlook = outlook_of_scheduling(pod, message, events);
        // What follows is about preemption, and repeats the count of nodes.
        let message = message.split(" preemption:").next().unwrap_or(message);
        return vec![Cause::new(outlook, format!("Pod {name} cannot be scheduled: {message}"))];
    }
    let mut causes: Vec<_> =
        container_statuses(pod).filter_map(|container| of_container(pod, container, events)).collect();
    if causes.is_empty() && condition(pod, "Ready").is_none_or(|ready| ready.status != "True") {
        // Volumes, the Pod's network and probes report only through events.
        let warning =
            latest_event(events, &pod.metadata, |event| is_warning(event) && text(&event.reason) != "FailedScheduling");
        let news = latest_event(events, &pod.metadata, |event| text(&event.type_) == "Normal");
        if let Some(event) = warning.or(news.filter(|event| text(&event.reason) == "Pulling")) {
            causes.push(Cause::new(MayMend, format!("Pod {name}: {}", explanation(&event.reason, &event.message))));
        }
    }
    causes
}

/// A node that is only busy will come free, and an autoscaler may add one. The scheduler's `message` says
/// "Preemption is not helpful" of a node that would not fit even if it were empty.
fn outlook_of_scheduling(pod: &Pod, message: &str, events: &[Event]) -> Outlook {
    let passing = ["No preemption victims", "PersistentVolumeClaims", "node.kubernetes.io/", "were unschedulable"];
    let is_scaling = |event: &Event| matches!(text(&event.reason), "TriggeredScaleUp" | "Nominated");
    let is_hopeless = message.contains("Preemption is not helpful")
        && !passing.iter().any(|words| message.contains(words))
        && latest_event(events, &pod.metadata, is_scaling).is_none();
    if is_hopeless { RarelyMends } else { MayMend }
}

fn of_container(pod: &Pod, container: &ContainerStatus, events: &[Event]) -> Option<Cause> {
    let subject = format!("container {} of Pod {}", container.name, text(&pod.metadata.name));
    let Some(Activity::Waiting(waiting)) = Activity::of(container) else { return of_crash(container, &subject) };
    let said = explanation(&waiting.reason, &waiting.message);
    match text(&waiting.reason) {
        _ if is_starting(waiting) => None,
        "InvalidImageName" | "ErrImageNeverPull" => Some(Cause::new(NeverMends, format!("{subject}: {said}"))),
        "ErrImagePull" | "ImagePullBackOff" => Some(of_failed_pull(pod, &subject, waiting, events)),
        "" | "CrashLoopBackOff" => of_crash(container, &subject),
        _ => Some(Cause::new(RarelyMends, format!("{subject}: {said}"))),
    }
}

fn of_failed_pull(pod: &Pod, subject: &str, waiting: &ContainerStateWaiting, events: &[Event]) -> Cause {
    // While the kubelet backs off, only this event is sure to have the registry's answer.
    let failed = latest_event(events, &pod.metadata, |event| text(&event.message).starts_with("Failed to pull image"));
    let message = text(failed.map_or(&waiting.message, |failed| &failed.message));
    // The state stays the same during the next pull, which may be long and succeed.
    let is_pulling_again = failed.is_some_and(|failed| {
        let pulling = latest_event(events, &pod.metadata, |event| text(&event.reason) == "Pulling");
        pulling.is_some_and(|pulling| last_seen(pulling) > last_seen(failed)) && failed.count < Some(3)
    });
    let outlook = if is_pulling_again || message.contains("pull QPS exceeded") { MayMend } else { RarelyMends };
    Cause::new(outlook, format!("{subject}: {}: {message}", text(&waiting.reason)))
}

fn of_crash(container: &ContainerStatus, subject: &str) -> Option<Cause> {
    let activity = Activity::of(container);
    let ended = match activity {
        Some(Activity::Terminated(ended)) => ended,
        _ => container.last_state.as_ref()?.terminated.as_ref()?,
    };
    let (status, restarts) = (ended.exit_code, container.restart_count);
    if container.ready || status == 0 && !matches!(activity, Some(Activity::Waiting(_))) {
        return None;
    }
    let mut line = format!("{subject} exited with status {status}");
    match explanation(&ended.reason, &ended.message).as_str() {
        "" | "Error" | "Completed" => {}
        reason => line += &format!(" ({reason})"),
    }
    if restarts > 0 {
        line += &format!(", restart count {restarts}");
    }
    let restarted = matches!(activity, Some(Activity::Running));
    // After a single crash, the container may just be slow to become ready.
    let mut cause = Cause::new(if restarted && restarts < 2 { MayMend } else { RarelyMends }, line);
    cause.crashed = Some(Crashed { container: container.name.clone(), restarted });
    Some(cause)
}

/// The phase of a volume claim, unless it is bound.
pub(super) fn unbound_phase(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.status.as_ref()?.phase.as_deref().filter(|phase| *phase != "Bound")
}

/// Why a volume claim is not bound, unless it only waits for its Pod to be scheduled.
pub(super) fn of_claim(claim: &PersistentVolumeClaim, events: &[Event]) -> Option<Cause> {
    let (phase, name) = (unbound_phase(claim)?, text(&claim.metadata.name));
    let warning = latest_event(events, &claim.metadata, is_warning);
    let event = warning.or_else(|| latest_event(events, &claim.metadata, |_| true))?;
    let message = text(&event.message);
    let has_no_class = message.contains("no storage class is set")
        || message.starts_with("storageclass.") && message.ends_with("not found");
    let outlook = if has_no_class || phase == "Lost" { RarelyMends } else { MayMend };
    (text(&event.reason) != "WaitForFirstConsumer")
        .then(|| Cause::new(outlook, format!("PersistentVolumeClaim {name} is {phase}: {message}")))
}
