//! Rules that say why a Sandbox, a Pod or a volume claim does not come up. They read only their arguments.

use serde_json::Value;

use super::cause::Outlook::{MayMend, NeverMends, RarelyMends};
use super::cause::*;
use crate::model::fields::{condition, containers, reason_and_message, text};

/// What the controller reports of a Sandbox, if that says more than "its Pod is not ready".
pub(super) fn of_sandbox(sandbox: &Value) -> Option<Cause> {
    let ready = condition(sandbox, "Ready");
    if ready.is_null() {
        let hint = "the Sandbox resource has no status yet; check that the Agent Sandbox controller is running";
        return Some(Cause::new(MayMend, hint));
    }
    let is_routine =
        ["DependenciesNotReady", "SandboxSuspended", "PodSucceeded", "PodFailed"].contains(&text(&ready["reason"]));
    if ready["status"] == "True" || is_routine {
        return None;
    }
    let message = ready["message"].as_str().unwrap_or(text(&ready["reason"])).trim_start_matches("Error seen: ");
    Some(Cause::new(outlook_of_refusal(message), format!("the controller reports: {message}")))
}

/// For a `FailedCreate` event, by which a StatefulSet, ReplicaSet or Job says that its Pod was refused.
pub(super) fn of_failed_create(event: &Value) -> Cause {
    let (owner, message) = (&event["involvedObject"], text(&event["message"]));
    Cause::new(outlook_of_refusal(message), format!("{} {}: {message}", text(&owner["kind"]), text(&owner["name"])))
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
pub(super) fn of_pod(pod: &Value, events: &[Value]) -> Vec<Cause> {
    let (status, name) = (&pod["status"], name(pod));
    if status["phase"] == "Failed" && status["reason"].is_string() {
        return vec![Cause::new(RarelyMends, format!("Pod {name} failed: {}", reason_and_message(status)))];
    }
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        let (message, outlook) = (text(&scheduled["message"]), outlook_of_scheduling(pod, scheduled, events));
        // What follows is about preemption, and repeats the count of nodes.
        let message = message.split(" preemption:").next().unwrap_or(message);
        return vec![Cause::new(outlook, format!("Pod {name} cannot be scheduled: {message}"))];
    }
    let mut causes: Vec<_> = containers(pod).filter_map(|container| of_container(pod, container, events)).collect();
    if causes.is_empty() && condition(pod, "Ready")["status"] != "True" {
        // Volumes, the Pod's network and probes report only through events.
        let warning = latest_event(events, pod, |event| is_warning(event) && event["reason"] != "FailedScheduling");
        let pulling = || {
            latest_event(events, pod, |event| event["type"] == "Normal").filter(|event| event["reason"] == "Pulling")
        };
        let event = warning.or_else(pulling);
        causes.extend(event.map(|event| Cause::new(MayMend, format!("Pod {name}: {}", reason_and_message(event)))));
    }
    causes
}

/// A node that is only busy will come free, and an autoscaler may add one. The scheduler says
/// "Preemption is not helpful" of a node that would not fit even if it were empty.
fn outlook_of_scheduling(pod: &Value, scheduled: &Value, events: &[Value]) -> Outlook {
    let message = text(&scheduled["message"]);
    let passing = ["No preemption victims", "PersistentVolumeClaims", "node.kubernetes.io/", "were unschedulable"];
    let is_scaling = |event: &Value| matches!(text(&event["reason"]), "TriggeredScaleUp" | "Nominated");
    let is_hopeless = message.contains("Preemption is not helpful")
        && !passing.iter().any(|words| message.contains(words))
        && latest_event(events, pod, is_scaling).is_none();
    if is_hopeless { RarelyMends } else { MayMend }
}

fn of_container(pod: &Value, container: &Value, events: &[Value]) -> Option<Cause> {
    let subject = format!("container {} of Pod {}", text(&container["name"]), name(pod));
    let waiting = &container["state"]["waiting"];
    let said = reason_and_message(waiting);
    match text(&waiting["reason"]) {
        "InvalidImageName" | "ErrImageNeverPull" => Some(Cause::new(NeverMends, format!("{subject}: {said}"))),
        "ErrImagePull" | "ImagePullBackOff" => Some(of_failed_pull(pod, &subject, waiting, events)),
        "ContainerCreating" | "PodInitializing" => None,
        "" | "CrashLoopBackOff" => of_crash(container, &subject),
        _ => Some(Cause::new(RarelyMends, format!("{subject}: {said}"))),
    }
}

fn of_failed_pull(pod: &Value, subject: &str, waiting: &Value, events: &[Value]) -> Cause {
    // While the kubelet backs off, only this event is sure to have the registry's answer.
    let failed = latest_event(events, pod, |event| text(&event["message"]).starts_with("Failed to pull image"));
    let message = text(&failed.unwrap_or(waiting)["message"]);
    // The state stays the same during the next pull, which may be long and succeed.
    let is_pulling_again = failed.is_some_and(|failed| {
        let pulling = latest_event(events, pod, |event| event["reason"] == "Pulling");
        pulling.is_some_and(|pulling| last_seen(pulling) > last_seen(failed)) && failed["count"].as_u64() < Some(3)
    });
    let outlook = if is_pulling_again || message.contains("pull QPS exceeded") { MayMend } else { RarelyMends };
    Cause::new(outlook, format!("{subject}: {}: {message}", text(&waiting["reason"])))
}

fn of_crash(container: &Value, subject: &str) -> Option<Cause> {
    let state = &container["state"];
    let ended =
        [&state["terminated"], &container["lastState"]["terminated"]].into_iter().find(|ended| ended.is_object())?;
    let (status, restarts) = (ended["exitCode"].as_i64()?, container["restartCount"].as_u64().unwrap_or_default());
    if container["ready"] == true || status == 0 && !state["waiting"].is_object() {
        return None;
    }
    let mut line = format!("{subject} exited with status {status}");
    match reason_and_message(ended).as_str() {
        "" | "Error" | "Completed" => {}
        reason => line += &format!(" ({reason})"),
    }
    if restarts > 0 {
        line += &format!(", restart count {restarts}");
    }
    let restarted = state["running"].is_object();
    // After a single crash, the container may just be slow to become ready.
    let mut cause = Cause::new(if restarted && restarts < 2 { MayMend } else { RarelyMends }, line);
    cause.crashed = Some(Crashed { container: text(&container["name"]).into(), restarted });
    Some(cause)
}

/// Why a volume claim is not bound, unless it only waits for its Pod to be scheduled.
pub(super) fn of_claim(claim: &Value, events: &[Value]) -> Option<Cause> {
    let phase = claim["status"]["phase"].as_str().filter(|phase| *phase != "Bound")?;
    let event = latest_event(events, claim, is_warning).or_else(|| latest_event(events, claim, |_| true))?;
    let message = text(&event["message"]);
    let has_no_class = message.contains("no storage class is set")
        || message.starts_with("storageclass.") && message.ends_with("not found");
    let outlook = if has_no_class || phase == "Lost" { RarelyMends } else { MayMend };
    (event["reason"] != "WaitForFirstConsumer")
        .then(|| Cause::new(outlook, format!("PersistentVolumeClaim {} is {phase}: {message}", name(claim))))
}
