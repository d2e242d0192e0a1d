//! The Sandbox resource of Agent Sandbox, in either version of its API. Only the fields that the harness reads are here.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

/// A Sandbox resource, or a merge patch for one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Sandbox {
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    /// Only v1beta1 has it.
    operating_mode: Option<String>,
    /// Only v1alpha1 has it.
    replicas: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    /// Only v1alpha1 has it.
    replicas: i32,
}

/// Unlike the `Condition` of `k8s-openapi`, this one can be read without its `lastTransitionTime`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub observed_generation: Option<i64>,
}

impl Sandbox {
    /// Whether its spec asks for no Pod.
    pub fn asks_to_suspend(&self) -> bool {
        self.spec.operating_mode.as_deref() == Some("Suspended") || self.spec.replicas == Some(0)
    }

    /// Whether its status says that it has no Pod. v1alpha1 has no `Suspended` condition, and counts its Pods.
    pub fn reports_suspended(&self) -> bool {
        if self.spec.replicas == Some(0) { self.status.replicas == 0 } else { self.is("Suspended") }
    }

    pub fn is_ready(&self) -> bool {
        self.is("Ready")
    }

    /// Whether the controller has reported on the latest spec.
    pub fn has_current_status(&self) -> bool {
        let is_latest = |seen| Some(seen) == self.metadata.generation;
        self.condition("Ready").is_some_and(|ready| ready.observed_generation.is_none_or(is_latest))
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.status.conditions
    }

    /// Its condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.type_ == type_)
    }

    fn is(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fields::decode;

    #[test]
    fn a_sandbox_with_odd_fields_keeps_its_identity_and_the_rest() {
        let sandbox: Sandbox = decode(&json!({
            "metadata": { "uid": "1" },
            "spec": { "operatingMode": "Suspended", "replicas": "none" },
            "status": { "replicas": null, "conditions": [null, { "type": "Ready", "status": "True", "reason": 7 }] },
        }));
        assert_eq!(sandbox.metadata.uid.as_deref(), Some("1"));
        assert!(sandbox.asks_to_suspend() && sandbox.is_ready());
    }
}
