//! Reading the fields of a Kubernetes object's JSON. One that is missing reads as empty.

use serde_json::Value;

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The `reason` and `message` of a condition, a container state or an event.
pub(crate) fn reason_and_message(value: &Value) -> String {
    format!("{}: {}", text(&value["reason"]), text(&value["message"])).trim_matches([':', ' ']).into()
}

/// The status of each container of `pod`, init containers first.
pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).iter().chain(items(&pod["status"]["containerStatuses"]))
}
