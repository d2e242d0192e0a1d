//! Whether Kubernetes agrees with the phase that the gateway reports.
//!
//! The gateway says Ready when the supervisor connects, which is before the Agent Sandbox
//! controller has written that to the Sandbox's status. A stop or a delete sent in between can
//! conflict with the controller's write.

use super::sandbox::Sandbox;
use crate::Phase;

/// Whether the gateway is in the middle of changing the sandbox.
pub fn is_in_transition(phase: &Phase) -> bool {
    matches!(phase, Phase::Provisioning | Phase::Starting | Phase::Stopping | Phase::Suspending | Phase::Deleting)
}

/// What the Sandbox `resource` and its Pods still lack to match `phase`, or `None` if they match.
pub(crate) fn disagreement(phase: &Phase, resource: &Sandbox, pods: usize) -> Option<&'static str> {
    if !resource.has_current_status() {
        return Some("the controller has not yet reported on the Sandbox's latest spec");
    }
    match phase {
        Phase::Ready if resource.asks_to_suspend() => Some("the Sandbox's spec asks for no Pod"),
        Phase::Ready if !resource.is_ready() => Some("the Sandbox's Ready condition is not true"),
        Phase::Stopped if !resource.asks_to_suspend() => Some("the Sandbox's spec asks for a Pod"),
        Phase::Stopped if pods > 0 => Some("its Pod is still there"),
        Phase::Stopped if !resource.reports_suspended() => {
            Some("the Sandbox's status does not yet say that its Pod is gone")
        }
        Phase::Error | Phase::Completed if resource.is_ready() => Some("the Sandbox's Ready condition is still true"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::fields::decode;

    /// A Sandbox at generation 2 whose controller has seen generation `seen`.
    fn resource(spec: Value, seen: u32, ready: &str, suspended: &str) -> Value {
        let conditions = json!([
            { "type": "Ready", "status": ready, "observedGeneration": seen },
            { "type": "Suspended", "status": suspended },
        ]);
        json!({ "metadata": { "generation": 2 }, "spec": spec, "status": { "conditions": conditions } })
    }

    #[test]
    fn each_phase_needs_the_matching_spec_status_and_pods() {
        let running = || json!({ "operatingMode": "Running" });
        let suspended = || json!({ "operatingMode": "Suspended" });
        let cases = [
            (Phase::Ready, resource(running(), 2, "True", "False"), 1, true),
            (Phase::Ready, resource(running(), 2, "False", "False"), 1, false),
            (Phase::Ready, resource(running(), 1, "True", "False"), 1, false),
            (Phase::Ready, resource(json!({ "replicas": 0 }), 2, "True", ""), 0, false),
            (Phase::Ready, json!({ "spec": running() }), 1, false),
            (Phase::Stopped, resource(suspended(), 2, "False", "True"), 0, true),
            (Phase::Stopped, resource(suspended(), 2, "False", "True"), 1, false),
            (Phase::Stopped, resource(suspended(), 2, "False", "False"), 0, false),
            (Phase::Stopped, resource(running(), 2, "True", "True"), 0, false),
            (Phase::Stopped, resource(json!({ "replicas": 0 }), 2, "True", ""), 0, true),
            (Phase::Error, resource(running(), 2, "True", "False"), 1, false),
            (Phase::Error, resource(running(), 2, "False", "False"), 1, true),
        ];
        for (phase, resource, pods, agrees) in cases {
            assert_eq!(
                disagreement(&phase, &decode(&resource), pods).is_none(),
                agrees,
                "{phase}, {pods} Pods, {resource}"
            );
        }
    }
}
