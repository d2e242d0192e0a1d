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
    pub(super) error: Option<Failure>,
    /// Whether the API is `v1alpha1`.
    pub(super) alpha: bool,
}

/// Why the Pod or a volume claim could not be made.
pub(super) struct Failure {
    pub(super) message: String,
    /// Whether the API server found the object invalid.
    pub(super) is_invalid: bool,
}

/// A condition's status, reason and message.
type Condition = (&'static str, &'static str, String);

impl Observed<'_> {
    /// The status as a merge patch, in which null removes a field.
    pub(super) fn status(&self) -> Value {
        let conditions = [
            ("Suspended", self.suspended()),
            ("Finished", self.finished()),
            ("PodScheduled", self.scheduled()),
            ("Ready", Some(self.ready())),
        ];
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
        let since = match self.before(kind).filter(|old| old["status"] == status) {
            Some(unchanged) => unchanged["lastTransitionTime"].clone(),
            None => humantime::format_rfc3339_seconds(SystemTime::now()).to_string().into(),
        };
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": self.sandbox.metadata.generation, "lastTransitionTime": since,
        })
    }

    /// The condition of this kind that the Sandbox has already.
    fn before(&self, kind: &str) -> Option<&Value> {
        self.sandbox.data["status"]["conditions"].as_array()?.iter().find(|old| old["type"] == kind)
    }

    fn pod_is_terminating(&self) -> bool {
        self.pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_some())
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

    /// Every Pod that the simulator makes has its node from the start.
    fn scheduled(&self) -> Option<Condition> {
        let (status, reason, message) = match (self.pod, &self.error) {
            _ if self.alpha => return None,
            (Some(_), _) => ("True", "PodScheduled", ""),
            (None, None) => ("False", "PodAbsent", "Sandbox has no backing Pod"),
            (None, Some(_)) => ("Unknown", "PodSchedulingUnknown", "Pod state is unknown"),
        };
        Some((status, reason, message.into()))
    }

    /// In 1.0 this condition stays once it is there, and the end of a Pod that is being deleted does not count.
    fn finished(&self) -> Option<Condition> {
        if self.alpha {
            return finished_in(self.pod_phase());
        }
        let before = self.before("Finished").map(|old| old["reason"].as_str().unwrap_or_default());
        let is_frozen = is_suspended(self.sandbox) || self.pod_is_terminating() || self.error.is_some();
        let phase = match before {
            _ if !is_frozen => self.pod_phase(),
            Some("PodSucceeded") => "Succeeded",
            Some("PodFailed") => "Failed",
            _ => "",
        };
        let not_finished = |_| ("False", "NotFinished", "Pod has not reached a terminal phase".into());
        finished_in(phase).or(before.map(not_finished))
    }

    fn ready(&self) -> Condition {
        let ready = |message: &str| ("True", "DependenciesReady", message.to_owned());
        let not_ready = |message: &str| ("False", "DependenciesNotReady", message.to_owned());
        if let Some(Failure { message, is_invalid }) = &self.error {
            return match is_invalid {
                true if !self.alpha => ("False", "InvalidConfiguration", message.clone()),
                _ => ("False", "ReconcilerError", format!("Error seen: {message}")),
            };
        }
        match (is_suspended(self.sandbox), self.pod, finished_in(self.pod_phase())) {
            (true, ..) if self.alpha => ready("Pod does not exist, replicas is 0"),
            (true, Some(_), _) => ("False", "SandboxSuspended", "Sandbox is suspending".into()),
            (true, None, _) => ("False", "SandboxSuspended", "Sandbox is suspended".into()),
            (false, None, _) => not_ready("Pod does not exist"),
            _ if !self.alpha && self.pod_is_terminating() => ("False", "PodTerminating", "Pod is terminating".into()),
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

/// The `Finished` condition for a Pod in this phase, if that is a final one.
fn finished_in(phase: &str) -> Option<Condition> {
    match phase {
        "Succeeded" => Some(("True", "PodSucceeded", "Pod completed successfully".into())),
        "Failed" => Some(("True", "PodFailed", "Pod failed".into())),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The conditions as `Type=Status/Reason`, of a Sandbox that has had `before`. A Pod's phase may end in `, deleted`.
    fn conditions_after(
        before: Value,
        alpha: bool,
        suspended: bool,
        pod_phase: Option<&str>,
        error: Option<&str>,
    ) -> String {
        let spec = json!({ "replicas": u8::from(!suspended) });
        let sandbox = json!({ "metadata": { "name": "a" }, "spec": spec, "status": { "conditions": before } });
        let sandbox = serde_json::from_value(sandbox).unwrap();
        let pod = pod_phase.map(|words| {
            let (phase, deleted) =
                words.strip_suffix(", deleted").map_or((words, None), |phase| (phase, Some("2026-01-01T00:00:00Z")));
            let status = json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": "True" }] });
            serde_json::from_value::<Pod>(json!({ "metadata": { "deletionTimestamp": deleted }, "status": status }))
                .unwrap()
        });
        let error = error.map(|message| Failure { message: message.into(), is_invalid: message == "invalid" });
        let status = Observed { sandbox: &sandbox, pod: pod.as_ref(), error, alpha }.status();
        let describe = |found: &Value| format!("{}={}/{}", found["type"], found["status"], found["reason"]);
        Vec::from_iter(status["conditions"].as_array().unwrap().iter().map(describe)).join(" ").replace('"', "")
    }

    fn conditions(alpha: bool, suspended: bool, pod_phase: Option<&str>, error: Option<&str>) -> String {
        conditions_after(json!([]), alpha, suspended, pod_phase, error)
    }

    #[test]
    fn v1beta1_has_the_conditions_of_v1_0_13() {
        let (running, scheduled) = ("Suspended=False/NotSuspended", "PodScheduled=True/PodScheduled");
        let unknown = "PodScheduled=Unknown/PodSchedulingUnknown";
        for (suspended, pod, error, expected) in [
            (false, Some("Running"), None, [running, scheduled, "Ready=True/DependenciesReady"]),
            (false, Some("Pending"), None, [running, scheduled, "Ready=False/DependenciesNotReady"]),
            (false, Some("Running, deleted"), None, [running, scheduled, "Ready=False/PodTerminating"]),
            (false, Some("Failed, deleted"), None, [running, scheduled, "Ready=False/PodTerminating"]),
            (false, None, Some("quota"), [running, unknown, "Ready=False/ReconcilerError"]),
            (false, None, Some("invalid"), [running, unknown, "Ready=False/InvalidConfiguration"]),
            (
                true,
                Some("Running"),
                None,
                ["Suspended=False/PodTerminating", scheduled, "Ready=False/SandboxSuspended"],
            ),
            (
                true,
                None,
                None,
                ["Suspended=True/PodTerminated", "PodScheduled=False/PodAbsent", "Ready=False/SandboxSuspended"],
            ),
        ] {
            assert_eq!(conditions(false, suspended, pod, error), expected.join(" "));
        }
    }

    #[test]
    fn in_v1_0_13_finished_stays_until_another_pod_runs() {
        let failed = conditions(false, false, Some("Failed"), None);
        assert!(failed.contains("Finished=True/PodFailed") && failed.ends_with("Ready=False/PodFailed"), "{failed}");
        let before = json!([{ "type": "Finished", "status": "True", "reason": "PodFailed" }]);
        assert!(conditions_after(before.clone(), false, true, None, None).contains("Finished=True/PodFailed"));
        assert!(conditions_after(before, false, false, Some("Running"), None).contains("Finished=False/NotFinished"));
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
