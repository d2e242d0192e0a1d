//! Rules that say why a deleted object is still there. They read only their arguments.

use serde_json::Value;

use super::cause::*;
use crate::model::fields::{condition, items, reason_and_message, text};

/// The namespace controller's own account: an API that it cannot reach, or content that remains.
pub(super) fn of_namespace(namespace: &Value) -> Vec<String> {
    let conditions = items(&namespace["status"]["conditions"]).iter().filter(|found| found["status"] == "True");
    conditions.map(|found| one_line(text(&found["message"]))).collect()
}

/// Only its node can confirm that a Pod has stopped.
pub(super) fn of_node(node: &Value) -> Option<String> {
    let ready = condition(node, "Ready");
    (ready.is_object() && ready["status"] != "True")
        .then(|| one_line(&format!("its node {} is not ready: {}", name(node), reason_and_message(ready))))
}

/// A volume claim stays for as long as a Pod that has not ended mounts it.
pub(super) fn of_claim(claim: &Value, pods: &[Value]) -> Option<String> {
    let is_user = |pod: &&Value| {
        claims_of(pod).any(|mounted| mounted == name(claim))
            && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
    };
    let users: Vec<_> = pods.iter().filter(is_user).map(name).collect();
    (!users.is_empty()).then(|| one_line(&format!("it is mounted by Pod {}", users.join(", "))))
}

/// The latest warning that is about the removal of `object`.
pub(super) fn of_events(object: &Value, events: &[Value]) -> Option<String> {
    let deleted = object["metadata"]["deletionTimestamp"].as_str()?.get(..19)?;
    // A Pod's timestamp is the end of its grace period, so these can come before it.
    let is_about_stopping = |event: &Value| matches!(text(&event["reason"]), "FailedKillPod" | "FailedPreStopHook");
    let is_relevant = |event: &Value| is_warning(event) && (is_about_stopping(event) || last_seen(event) >= deleted);
    latest_event(events, object, is_relevant).map(|event| one_line(&reason_and_message(event)))
}
