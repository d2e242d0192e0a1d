//! The periodic pass over all sandboxes, with the safeguards against three reported races.
//!
//! Each fault takes one safeguard away and widens the window. None writes the symptom itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams};
use serde_json::json;

use super::driver::{FENCE, binding, fence_spec, is_preparing};
use super::{Gateway, MANAGED_BY_US, Sandbox};
use crate::node::State;
use crate::objects::is_suspended;
use crate::protocol::Phase;

const TICK: Duration = Duration::from_millis(500);
const BOOTSTRAP_DEADLINE: Duration = Duration::from_secs(300);

/// Stands for the time that a real step takes, where a fault needs a pass to fall into it.
pub(super) async fn window(widened: bool) {
    if widened {
        tokio::time::sleep(TICK).await;
    }
}

impl Gateway {
    pub(super) async fn reconcile_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            if !self.store().sandboxes.is_empty()
                && let Err(error) = self.reconcile().await
            {
                eprintln!("reconciler: {error:#}");
            }
        }
    }

    async fn reconcile(&self) -> Result<()> {
        let fences = kube::Api::<NetworkPolicy>::all(self.kube.client.clone());
        let listed = self.kube.all_sandboxes().list(&ListParams::default().labels(MANAGED_BY_US)).await?;
        let fences = fences.list(&ListParams::default().fields(&format!("metadata.name={FENCE}"))).await?;
        let passes =
            listed.iter().filter_map(|listed| Some((self.owner_of(listed)?, listed))).map(async |(sandbox, listed)| {
                let fence = fences.iter().find(|fence| fence.metadata.namespace == listed.metadata.namespace);
                self.poll(&sandbox).await;
                if is_suspended(listed) {
                    self.clean_up(&sandbox, listed).await
                } else {
                    self.check_fence(&sandbox, listed, fence).await
                }
            });
        join_all(passes).await.into_iter().collect()
    }

    /// Removes the Pods of a stopped sandbox. Without the safeguard it trusts an old list, and may
    /// delete the Pods of a restart.
    async fn clean_up(&self, sandbox: &Sandbox, listed: &DynamicObject) -> Result<()> {
        let pods = sandbox
            .supervisor()
            .into_iter()
            .chain((sandbox.phase() != Phase::Stopping).then(|| sandbox.resource.clone()));
        if sandbox.behaviour.faults.stale_cleanup {
            window(true).await;
            return self.delete_pods(sandbox, pods).await;
        }
        let Ok(_gate) = sandbox.gate.try_lock() else { return Ok(()) };
        match self.kube.sandboxes(&sandbox.namespace).get_opt(&sandbox.resource).await? {
            Some(fresh) if fresh.uid() == listed.uid() && is_suspended(&fresh) => self.delete_pods(sandbox, pods).await,
            _ => Ok(()),
        }
    }

    /// Suspends a sandbox that is not safely fenced. The write fails with 409 if the list is stale.
    async fn check_fence(
        &self,
        sandbox: &Sandbox,
        listed: &DynamicObject,
        fence: Option<&NetworkPolicy>,
    ) -> Result<()> {
        let facts = Fencing {
            intact: fence.is_some_and(|fence| json!(fence.spec) == fence_spec()),
            bound: fence.is_some_and(|fence| fence.metadata.uid.as_ref() == binding(listed)),
            preparing_for: is_preparing(listed).then(|| sandbox.created.elapsed().unwrap_or_default()),
        };
        let (Some(why), Ok(_gate)) = (facts.objection(sandbox.behaviour.faults.early_fence), sandbox.gate.try_lock())
        else {
            return Ok(());
        };
        eprintln!("reconciler: suspending {}: {why}", sandbox.name);
        let suspend =
            json!({ "metadata": { "resourceVersion": listed.resource_version() }, "spec": self.kube.mode(true) });
        self.patch_resource(sandbox, suspend).await.map(drop)
    }

    /// Asks the node whether the workload has ended. Without the safeguard it asks during a start,
    /// when the node still shows the workload that the stop killed.
    async fn poll(&self, sandbox: &Sandbox) {
        let gate = sandbox.gate.try_lock();
        if sandbox.phase() == Phase::Starting
            && (gate.is_ok() || sandbox.behaviour.faults.poll_during_start)
            && matches!(
                self.node.state(&sandbox.namespace, &sandbox.resource).await,
                Some(State::Exited | State::Killed)
            )
        {
            sandbox.enter(Phase::Error);
        }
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
    fn objection(&self, compare_early: bool) -> Option<&'static str> {
        match self.preparing_for {
            _ if !self.intact => Some("the fence was altered"),
            Some(age) if age > BOOTSTRAP_DEADLINE => Some("its preparation has expired"),
            // The binding is published only as `preparing` ends.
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
            assert_eq!(Fencing { intact, bound, preparing_for }.objection(false), expected);
        }
        assert!(Fencing { intact: true, bound: false, preparing_for: fresh }.objection(true).is_some());
    }
}
