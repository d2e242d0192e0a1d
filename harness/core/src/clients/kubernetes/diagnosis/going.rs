//! Rules that say why a deleted object is still there. They read only their arguments.

use k8s_openapi::api::core::v1::{Event, Namespace, Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::cause::*;
use crate::model::fields::{explanation, items, text};
use crate::model::pod::{has_ended, volume_claims};

/// The namespace controller's own account: an API that it cannot reach, or content that remains.
pub(super) fn of_namespace(namespace: &Namespace) -> Vec<String> {
    let conditions = namespace.status.iter().flat_map(|status| items(&status.conditions));
    conditions.filter(|found| found.status == "True").map(|found| one_line(text(&found.message))).collect()
}

/// Only its node can confirm that a Pod has stopped.
pub(super) fn of_node(node: &Node) -> Option<String> {
    let ready = items(&node.status.as_ref()?.conditions).iter().find(|found| found.type_ == "Ready")?;
    let why = explanation(&ready.reason, &ready.message);
    (ready.status != "True").then(|| one_line(&format!("its node {} is not ready: {why}", text(&node.metadata.name))))
}

/// The volume claim with this name stays for as long as a Pod that has not ended mounts it.
pub(super) fn of_claim(claim: &str, pods: &[Pod]) -> Option<String> {
    let is_user = |pod: &&Pod| volume_claims(pod).any(|mounted| mounted == claim) && !has_ended(pod);
    let users: Vec<_> = pods.iter().filter(is_user).map(|pod| text(&pod.metadata.name)).collect();
    (!users.is_empty()).then(|| one_line(&format!("it is mounted by Pod {}", users.join(", "))))
}

/// The latest warning that is about the removal of `object`.
pub(super) fn of_events(object: &ObjectMeta, events: &[Event]) -> Option<String> {
    let deleted = object.deletion_timestamp.as_ref()?.0.as_second();
    // A Pod's timestamp is the end of its grace period, so these can come before it.
    let is_about_stopping = |event: &Event| matches!(text(&event.reason), "FailedKillPod" | "FailedPreStopHook");
    let is_relevant =
        |event: &Event| is_warning(event) && (is_about_stopping(event) || last_seen(event) >= Some(deleted));
    latest_event(events, object, is_relevant).map(|event| one_line(&explanation(&event.reason, &event.message)))
}
