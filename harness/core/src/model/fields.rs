//! Decoding a Kubernetes object, and reading its optional fields.
//!
//! A user of the library chooses the version feature of `k8s-openapi`. So this crate may use only the fields that have
//! the same type under every feature. The `spec` of a Deployment, for example, is optional under only some of them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// `whole` as a `K`. This cannot fail, because one odd field must not hide an object: a field that does not fit its
/// type reads as missing.
pub fn decode<K: DeserializeOwned + Default>(whole: &Value) -> K {
    K::deserialize(whole).unwrap_or_else(|_| {
        let readable = without_odd_fields(whole, &|part| K::deserialize(part).is_ok());
        readable.and_then(|readable| K::deserialize(readable).ok()).unwrap_or_default()
    })
}

/// As much of `part` as `fits`. Each field and each element is tried alone, in its place.
fn without_odd_fields(part: &Value, fits: &dyn Fn(&Value) -> bool) -> Option<Value> {
    if fits(part) {
        return Some(part.clone());
    }
    let rest = match part {
        Value::Object(fields) => {
            let readable = |(key, field): (&String, &Value)| {
                Some((key.clone(), without_odd_fields(field, &|field| fits(&json!({ key: field })))?))
            };
            Value::Object(fields.iter().filter_map(readable).collect())
        }
        Value::Array(elements) => {
            let readable = |element| without_odd_fields(element, &|element| fits(&json!([element])));
            Value::Array(elements.iter().filter_map(readable).collect())
        }
        _ => return None,
    };
    fits(&rest).then_some(rest)
}

/// The elements of a list, which has none if it is missing.
pub fn items<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// The value of a string, which is empty if it is missing.
pub fn text(string: &Option<String>) -> &str {
    string.as_deref().unwrap_or_default()
}

/// The `reason` and `message` of a condition, a container state or an event, as one phrase.
pub fn explanation(reason: &Option<String>, message: &Option<String>) -> String {
    format!("{}: {}", text(reason), text(message)).trim_matches([':', ' ']).into()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn an_odd_field_reads_as_missing_and_costs_no_other() {
        let odd = json!({
            "metadata": { "name": "p", "uid": "1", "creationTimestamp": "yesterday" },
            "spec": ["not", "an", "object"],
            "status": {
                "phase": "Running",
                "fromALaterRelease": true,
                "containerStatuses": [7, { "name": "agent", "restartCount": "many", "ready": true }],
            },
        });
        let rest = json!({
            "metadata": { "name": "p", "uid": "1" },
            "status": { "phase": "Running", "containerStatuses": [{ "name": "agent", "ready": true }] },
        });
        assert_eq!(decode::<Pod>(&odd), serde_json::from_value::<Pod>(rest).unwrap());
        assert_eq!(decode::<Pod>(&Value::Null), Pod::default());
    }
}
