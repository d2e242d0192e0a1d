//! A Sandbox's status, with the real controller's conditions, reasons and messages.

use std::time::SystemTime;

use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{NAME_HASH_LABEL, name_hash};
use crate::objects::{NODE, is_suspended};

/// What one reconciliation found.
pub(super) struct Observed<'a> {
    pub(super) sandbox: &'a DynamicObject,
    pub(super) pod: Option<&'a Pod>,
    /// Why the Pod or a volume claim could not be made.
    pub(super) error: Option<String>,
    /// Whether the API is `v1alpha1`.
    pub(super) alpha: bool,
}

/// A condition's status, reason and message.
type Condition = (&'static str, &'static str, String);

impl Observed<'_> {
    /// The status as a merge patch, in which null removes a field.
    pub(super) fn status(&self) -> Value {
        let conditions =
            [("Suspended", self.suspended()), ("Finished", self.finished()), ("Ready", Some(self.ready()))];
        let conditions: Vec<_> =
            conditions.into_iter().filter_map(|(kind, condition)| Some(self.render(kind, condition?))).collect();
        let addresses = self.pod_status().and_then(|status| status.pod_ip.as_ref()).map(|address| [address]);
        let selector = format!("{NAME_HASH_LABEL}={}", name_hash(&self.sandbox.name_any()));
        let mut status = json!({ "conditions": conditions, "podIPs": addresses, "selector": selector });
        if self.alpha {
            status["replicas"] = u8::from(self.pod.is_some()).into();
        } else {
            status["nodeName"] = self.pod.map(|_| NODE).into();
        }
        status
    }

    fn render(&self, kind: &str, (status, reason, message): Condition) -> Value {
        let mut before = self.sandbox.data["status"]["conditions"].as_array().into_iter().flatten();
        let since = match before.find(|old| old["type"] == kind && old["status"] == status) {
            Some(unchanged) => unchanged["lastTransitionTime"].clone(),
            None => humantime::format_rfc3339_seconds(SystemTime::now()).to_string().into(),
        };
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": self.sandbox.metadata.generation, "lastTransitionTime": since,
        })
    }

    fn pod_status(&self) -> Option<&PodStatus> {
        self.pod?.status.as_ref()
    }

    fn pod_phase(&self) -> &str {
        self.pod_status().and_then(|status| status.phase.as_deref()).unwrap_or_default()
    }

    fn suspended(&self) -> Option<Condition> {
        let (status, reason, message) = match (is_suspended(self.sandbox), self.pod, &self.error) {
            _ if self.alpha => return None,
            (false, ..) => ("False", "NotSuspended", "Sandbox is not suspended"),
            (true, Some(_), _) => ("False", "PodTerminating", "Pod is terminating. Sandbox is suspending"),
            (true, None, None) => ("True", "PodTerminated", "Pod has been terminated. Sandbox is suspended"),
            (true, None, Some(_)) => {
                ("Unknown", "PodStateUnknown", "Pod state is unknown. Sandbox suspension cannot be confirmed")
            }
        };
        Some((status, reason, message.into()))
    }

    fn finished(&self) -> Option<Condition> {
        match self.pod_phase() {
            "Succeeded" => Some(("True", "PodSucceeded", "Pod completed successfully".into())),
            "Failed" => Some(("True", "PodFailed", "Pod failed".into())),
            _ => None,
        }
    }

    fn ready(&self) -> Condition {
        let ready = |message: &str| ("True", "DependenciesReady", message.to_owned());
        let not_ready = |message: &str| ("False", "DependenciesNotReady", message.to_owned());
        if let Some(error) = &self.error {
            return ("False", "ReconcilerError", format!("Error seen: {error}"));
        }
        match (is_suspended(self.sandbox), self.pod, self.finished()) {
            (true, ..) if self.alpha => ready("Pod does not exist, replicas is 0"),
            (true, Some(_), _) => ("False", "SandboxSuspended", "Sandbox is suspending".into()),
            (true, None, _) => ("False", "SandboxSuspended", "Sandbox is suspended".into()),
            (false, None, _) => not_ready("Pod does not exist"),
            (false, _, Some((_, reason, message))) if !self.alpha => ("False", reason, message),
            _ if self.pod_phase() != "Running" => not_ready(&format!("Pod exists with phase: {}", self.pod_phase())),
            _ if self.pod_is_ready() => ready("Pod is Ready"),
            _ => not_ready("Pod is Running but not Ready"),
        }
    }

    fn pod_is_ready(&self) -> bool {
        let mut conditions = self.pod_status().into_iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The conditions as `Type=Status/Reason`.
    fn conditions(alpha: bool, suspended: bool, pod_phase: Option<&str>, error: Option<&str>) -> String {
        let sandbox = json!({ "metadata": { "name": "a" }, "spec": { "replicas": u8::from(!suspended) } });
        let sandbox = serde_json::from_value(sandbox).unwrap();
        let pod = pod_phase.map(|phase| {
            let status = json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": "True" }] });
            serde_json::from_value::<Pod>(json!({ "status": status })).unwrap()
        });
        let status = Observed { sandbox: &sandbox, pod: pod.as_ref(), error: error.map(Into::into), alpha }.status();
        let describe = |found: &Value| format!("{}={}/{}", found["type"], found["status"], found["reason"]);
        Vec::from_iter(status["conditions"].as_array().unwrap().iter().map(describe)).join(" ").replace('"', "")
    }

    #[test]
    fn v1beta1_has_the_conditions_of_v0_5_6() {
        for (suspended, pod, error, expected) in [
            (false, Some("Running"), None, "Suspended=False/NotSuspended Ready=True/DependenciesReady"),
            (false, Some("Pending"), None, "Suspended=False/NotSuspended Ready=False/DependenciesNotReady"),
            (false, Some("Failed"), None, "Suspended=False/NotSuspended Finished=True/PodFailed Ready=False/PodFailed"),
            (false, None, Some("quota"), "Suspended=False/NotSuspended Ready=False/ReconcilerError"),
            (true, Some("Running"), None, "Suspended=False/PodTerminating Ready=False/SandboxSuspended"),
            (true, None, None, "Suspended=True/PodTerminated Ready=False/SandboxSuspended"),
        ] {
            assert_eq!(conditions(false, suspended, pod, error), expected);
        }
    }

    #[test]
    fn v1alpha1_has_the_conditions_of_v0_4_6() {
        for (suspended, pod, error, expected) in [
            (false, Some("Running"), None, "Ready=True/DependenciesReady"),
            (false, Some("Succeeded"), None, "Finished=True/PodSucceeded Ready=False/DependenciesNotReady"),
            (false, None, Some("quota"), "Ready=False/ReconcilerError"),
            (true, None, None, "Ready=True/DependenciesReady"),
        ] {
            assert_eq!(conditions(true, suspended, pod, error), expected);
        }
    }
}
