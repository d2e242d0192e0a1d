//! The three checks in which OpenShell was reported to have races, each with its safeguard.
//!
//! Each is part of the periodic pass. A race fault takes one safeguard away. The check then does harm only if it
//! runs in the middle of a create or a start, which takes a failed or late request, or `SANDBOX_SIM_SLOW_STEP`.
//! No fault writes the symptom itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject};
use serde_json::json;

use super::driver::{FENCE, binding, fence_spec, is_preparing};
use super::{Gateway, Sandbox};
use crate::objects::{is_suspended, patch};
use crate::protocol::Phase;
use crate::scratch::Ending;

const BOOTSTRAP_DEADLINE: Duration = Duration::from_secs(300);

/// A `SANDBOX_SIM_SLOW_STEP` this long slows the steps with no race fault too, which puts the safeguards to the test.
const ALWAYS_SLOW: Duration = Duration::from_secs(1);

impl Gateway {
    /// After each stop, removes any Pod that the stop has left.
    pub(super) async fn clean_up_after_stops(self: Arc<Self>, sandbox: Arc<Sandbox>) -> Result<()> {
        let mut cleaned = 0;
        loop {
            let state = sandbox.until(|state| state.erased || state.phase == Phase::Stopped && state.version > cleaned);
            let state = state.await?;
            if state.erased {
                return Ok(());
            }
            cleaned = state.version;
            sandbox.log_failure(self.clean_up(&sandbox, state.version).await);
        }
    }

    /// The safeguard: it deletes only a Pod that it saw before any start, and by UID. `stale-cleanup` deletes by name.
    pub(super) async fn clean_up(&self, sandbox: &Sandbox, stopped_at: u64) -> Result<()> {
        let names = sandbox.supervisor().into_iter().chain([sandbox.resource.clone()]);
        if sandbox.is_slow(sandbox.behaviour.faults.stale_cleanup) {
            // The slow step ends early with the next start, so that a long one still meets that start's Pod.
            let started = sandbox.until(|state| state.erased || state.phase == Phase::Ready);
            let _ = tokio::time::timeout(sandbox.behaviour.slow_step, started).await;
        }
        if sandbox.behaviour.faults.stale_cleanup {
            for name in names {
                let pods = self.kube.within::<Pod>(&sandbox.namespace);
                pods.delete_opt(&name, &DeleteParams::default().grace_period(0)).await?;
            }
            return Ok(());
        }
        for name in names {
            if let Some(pod) = self.read_pod(sandbox, &name).await?
                && sandbox.state().version == stopped_at
            {
                self.delete_pod(&pod).await?;
            }
        }
        Ok(())
    }

    /// Reads the sandbox's resource afresh, as a list may be out of date by now, and makes the other two checks.
    pub(super) async fn read_and_check(&self, sandbox: &Sandbox) -> Result<Option<DynamicObject>> {
        let mut resource = self.read_resource(sandbox).await?;
        if let Some(resource) = &mut resource {
            sandbox.poll_main_process(resource)?;
            self.check_fence(sandbox, resource).await?;
        }
        Ok(resource)
    }

    /// Suspends a sandbox that is not safely fenced.
    async fn check_fence(&self, sandbox: &Sandbox, resource: &mut DynamicObject) -> Result<()> {
        if !sandbox.needs_fence(resource) {
            return Ok(());
        }
        let fence = self.kube.within::<NetworkPolicy>(&sandbox.namespace).get_opt(FENCE).await?;
        if let Some(problem) = sandbox.fence_problem(resource, fence.as_ref()) {
            log!("{}: suspending it, because {problem}", sandbox.name);
            let suspend = json!({ "metadata": { "uid": resource.uid() }, "spec": self.kube.mode(true) });
            *resource = patch(&self.kube.sandboxes(&sandbox.namespace), &sandbox.resource, suspend).await?;
            sandbox.observe(resource);
        }
        Ok(())
    }
}

impl Sandbox {
    /// Whether a call should leave its next step to the reconciler, whose checks then run in the middle of it.
    pub(super) fn is_slow(&self, has_race_fault: bool) -> bool {
        has_race_fault && !self.behaviour.slow_step.is_zero() || self.behaviour.slow_step >= ALWAYS_SLOW
    }

    /// Takes Ready back if the supervisor's session has broken. The next pass finds the sandbox ready again.
    ///
    /// `lost-session-is-final` takes the break for a failure.
    pub(super) fn notice_lost_session(&self) {
        if std::fs::remove_file(self.files.session_cut()).is_ok() && self.phase() == Phase::Ready {
            log!("{}: its supervisor's session has ended", self.name);
            self.enter(if self.behaviour.faults.lost_session_is_final { Phase::Error } else { Phase::Provisioning });
        }
    }

    /// Notices a main process that has ended.
    ///
    /// The safeguard: it skips a sandbox that is starting. `poll-during-start` does not, and until the resource is
    /// resumed it finds the process that the stop killed.
    fn poll_main_process(&self, resource: &DynamicObject) -> Result<()> {
        let Some(pod) = self.files.current_pod() else { return Ok(()) };
        match (self.phase(), pod.ending()?) {
            (Phase::Ready, Some(Ending::Exited(status))) => self.enter(self.phase_after_exit(status == 0)),
            (Phase::Starting, Some(_)) if self.behaviour.faults.poll_during_start && is_suspended(resource) => {
                self.enter(Phase::Error);
            }
            _ => {}
        }
        Ok(())
    }

    fn needs_fence(&self, resource: &DynamicObject) -> bool {
        matches!(self.phase(), Phase::Provisioning | Phase::Ready) && !is_suspended(resource)
    }

    /// Why the sandbox may not go on running, if its fence gives a reason.
    pub(super) fn fence_problem(
        &self,
        resource: &DynamicObject,
        fence: Option<&NetworkPolicy>,
    ) -> Option<&'static str> {
        let facts = Fencing {
            intact: fence.is_some_and(|fence| json!(fence.spec) == fence_spec()),
            bound: fence.is_some_and(|fence| fence.metadata.uid.as_ref() == binding(resource)),
            preparing_for: is_preparing(resource).then(|| self.created.elapsed().unwrap_or_default()),
        };
        facts.problem(self.behaviour.faults.early_fence).filter(|_| self.needs_fence(resource))
    }
}

struct Fencing {
    /// Whether the fence is there and unaltered.
    intact: bool,
    /// Whether the resource names that fence.
    bound: bool,
    preparing_for: Option<Duration>,
}

impl Fencing {
    /// The safeguard: the resource names its fence only once `preparing` ends, so the two are not compared before
    /// then. `early-fence` compares them at once.
    fn problem(&self, compare_early: bool) -> Option<&'static str> {
        match self.preparing_for {
            _ if !self.intact => Some("the fence was altered"),
            Some(age) if age > BOOTSTRAP_DEADLINE => Some("its preparation has expired"),
            Some(_) if !compare_early => None,
            _ => (!self.bound).then_some("it is bound to another fence"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fresh_preparation_is_excused_from_the_binding() {
        let (fresh, old) = (Some(Duration::ZERO), Some(BOOTSTRAP_DEADLINE * 2));
        for (intact, bound, preparing_for, expected) in [
            (true, false, fresh, None),
            (true, true, None, None),
            (false, false, fresh, Some("the fence was altered")),
            (true, false, None, Some("it is bound to another fence")),
            (true, false, old, Some("its preparation has expired")),
        ] {
            assert_eq!(Fencing { intact, bound, preparing_for }.problem(false), expected);
        }
        assert!(Fencing { intact: true, bound: false, preparing_for: fresh }.problem(true).is_some());
    }
}
