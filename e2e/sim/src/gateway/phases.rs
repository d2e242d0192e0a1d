//! How a sandbox's phase follows its resource, and how a call waits for that.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use kube::api::DynamicObject;
use tokio::time::timeout;

use super::driver::is_preparing;
use super::sandbox::{Sandbox, State};
use crate::objects::is_suspended;
use crate::protocol::Phase;

const LONGEST_TRANSITION: Duration = Duration::from_secs(300);

impl Sandbox {
    /// Like [`Self::until`], for as long as the real CLI waits for a stop or a start.
    pub(super) async fn transition(&self, wanted: impl FnMut(&State) -> bool) -> Result<State> {
        let reached = timeout(LONGEST_TRANSITION, self.until(wanted)).await;
        reached.with_context(|| format!("timed out with the sandbox still {:?}", self.phase()))?
    }

    pub(super) async fn await_provisioned(&self, limit: Duration) -> Result<()> {
        let provisioned = timeout(limit, self.until(|state| state.phase != Phase::Provisioning)).await;
        let State { phase, last_status, .. } = self.state();
        let status = last_status.map(|status| format!(". Last reported status: {status}")).unwrap_or_default();
        match phase {
            _ if provisioned.is_err() => bail!("sandbox provisioning timed out after {}s{status}", limit.as_secs()),
            Phase::Ready | Phase::Completed => Ok(()),
            Phase::Error => {
                bail!(
                    "sandbox entered error phase while provisioning: MainProcessExited: Canonical main process exited"
                )
            }
            other => bail!("sandbox became {other:?} while provisioning{status}"),
        }
    }

    /// The phase after the main process has ended by itself.
    pub(super) fn phase_after_exit(&self, succeeded: bool) -> Phase {
        if self.behaviour.modern && succeeded { Phase::Completed } else { Phase::Error }
    }

    /// Moves the phase on by what the resource shows.
    pub(super) fn observe(&self, resource: &DynamicObject) {
        let version = resource.resource_version().and_then(|version| version.parse().ok()).unwrap_or_default();
        if version < self.state().newest_seen {
            return;
        }
        let conditions = resource.data["status"]["conditions"].as_array().into_iter().flatten();
        let current = conditions.filter(|found| found["observedGeneration"].as_i64() == resource.metadata.generation);
        let condition =
            |kind: &str, status: &str| current.clone().find(|found| found["type"] == kind && found["status"] == status);
        let (ready, not_ready) = (condition("Ready", "True").is_some(), condition("Ready", "False"));
        self.update(|state| {
            (state.newest_seen, state.has_resource) = (version, true);
            state.last_status = not_ready
                .and_then(|found| Some(format!("{}: {}", found["reason"].as_str()?, found["message"].as_str()?)));
        });

        let faults = &self.behaviour.faults;
        let is_usable = ready && !is_preparing(resource) && !faults.supervisor_silent && !faults.configuration_rejected;
        self.enter(match (self.phase(), is_suspended(resource), condition("Finished", "True")) {
            _ if resource.metadata.deletion_timestamp.is_some() => Phase::Deleting,
            (Phase::Provisioning | Phase::Ready | Phase::Stopping, true, _) => {
                // v1alpha1 has no such condition: the reconciler waits for the Pod to go.
                if condition("Suspended", "True").is_some() { Phase::Stopped } else { Phase::Stopping }
            }
            (Phase::Provisioning | Phase::Ready | Phase::Starting, false, Some(finished)) => {
                self.phase_after_exit(finished["reason"] == "PodSucceeded")
            }
            (Phase::Provisioning | Phase::Starting, false, None) if is_usable => Phase::Ready,
            // Its Pod was deleted, and the controller is making another.
            (Phase::Ready, false, None) if not_ready.is_some() => Phase::Provisioning,
            (unchanged, ..) => unchanged,
        });
    }
}
