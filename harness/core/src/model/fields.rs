//! Reading the fields of a Kubernetes object's JSON. One that is missing reads as empty.

use serde_json::Value;

/// The elements of a list.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// The value of a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The `reason` and `message` of a condition, a container state or an event.
pub fn reason_and_message(value: &Value) -> String {
    format!("{}: {}", text(&value["reason"]), text(&value["message"])).trim_matches([':', ' ']).into()
}

/// The status of each container of `pod`, init containers first.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).iter().chain(items(&pod["status"]["containerStatuses"]))
}

/// The condition of `object` that has this `type`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|found| found["type"] == kind).unwrap_or(&Value::Null)
}

/// Whether `object` is being deleted.
pub fn is_going(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether a Pod or a node is ready, and not being deleted.
pub fn is_ready(object: &Value) -> bool {
    !is_going(object) && condition(object, "Ready")["status"] == "True"
}
