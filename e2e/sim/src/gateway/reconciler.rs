//! Brings Kubernetes in line with each record's phase, and keeps trying until it is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, ListParams};
use tokio::time::{sleep, timeout};

use super::driver::{FENCE, is_preparing};
use super::sandbox::State;
use super::{Gateway, ID_LABEL, MANAGED_BY_US, Sandbox};
use crate::objects::{RETRY_AFTER, is_transient};
use crate::protocol::Phase;

/// How long one try may take.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30);
const LIST_INTERVAL: Duration = Duration::from_secs(2);

/// How long a pass waits for a call to end, before it checks the sandbox all the same.
const LONGEST_WAIT_FOR_GATE: Duration = Duration::from_secs(1);

impl Gateway {
    /// Tries again for each sandbox that still needs a request. After a restart, that is all of them.
    pub(super) async fn retry_for_ever(self: &Arc<Self>) {
        loop {
            self.all_sandboxes().iter().for_each(|sandbox| sandbox.notice_lost_session());
            let unfinished = self.all_sandboxes().into_iter().filter(|sandbox| !sandbox.state().applied);
            unfinished.for_each(|sandbox| self.reconcile_in_background(sandbox));
            sleep(RETRY_AFTER).await;
        }
    }

    /// Lists every resource now and then, to notice an altered fence and the events that the watch has lost.
    pub(super) async fn list_for_ever(self: &Arc<Self>) {
        loop {
            sleep(LIST_INTERVAL).await;
            let listed = timeout(LONGEST_ATTEMPT, self.compare_with_list()).await;
            if let Err(error) = listed.context("the API server did not answer").flatten() {
                log!("reconciler: could not list: {error:#}");
            }
        }
    }

    fn all_sandboxes(&self) -> Vec<Arc<Sandbox>> {
        self.store().sandboxes.values().cloned().collect()
    }

    async fn compare_with_list(self: &Arc<Self>) -> Result<()> {
        let sandboxes = self.all_sandboxes();
        if sandboxes.is_empty() {
            return Ok(());
        }
        let states: Vec<_> = sandboxes.iter().map(|sandbox| sandbox.state()).collect();
        let resources = self.kube.all_sandboxes().list(&ListParams::default().labels(MANAGED_BY_US)).await?;
        let resources: HashMap<_, _> =
            resources.iter().filter_map(|resource| Some((resource.labels().get(ID_LABEL)?, resource))).collect();
        let fences = Api::<NetworkPolicy>::all(self.kube.client.clone());
        let fences = fences.list(&ListParams::default().fields(&format!("metadata.name={FENCE}"))).await?;
        for (sandbox, listed) in sandboxes.into_iter().zip(states) {
            tokio::spawn(Arc::clone(self).check_in_pass(Arc::clone(&sandbox), listed));
            let looks_right = resources.get(&sandbox.id).is_some_and(|resource| {
                sandbox.observe(resource);
                let fence = fences.iter().find(|fence| fence.metadata.namespace == resource.metadata.namespace);
                sandbox.fence_problem(resource, fence).is_none()
            });
            if !looks_right {
                self.reconcile_in_background(sandbox);
            }
        }
        Ok(())
    }

    /// `listed` is its state when the pass began.
    async fn check_in_pass(self: Arc<Self>, sandbox: Arc<Sandbox>, listed: State) {
        if listed.phase == Phase::Stopped {
            sandbox.log_failure(self.clean_up(&sandbox, listed.version).await);
        }
        if timeout(LONGEST_WAIT_FOR_GATE, sandbox.gate.lock()).await.is_err() {
            sandbox.log_failure(self.read_and_check(&sandbox).await.map(drop));
        }
    }

    /// One sandbox's slow request must not hold up the others. A sandbox whose gate is held is left for the next pass.
    fn reconcile_in_background(self: &Arc<Self>, sandbox: Arc<Sandbox>) {
        let gateway = Arc::clone(self);
        tokio::spawn(async move {
            let Ok(_gate) = sandbox.gate.try_lock() else { return Ok(()) };
            if sandbox.state().erased {
                return Ok(());
            }
            let reconcile = async { gateway.converge(&sandbox, gateway.read_and_check(&sandbox).await?).await };
            gateway.attempt(&sandbox, reconcile).await
        });
    }

    /// Tries once to bring about the sandbox's phase. The caller holds its gate.
    pub(super) async fn apply(&self, sandbox: &Sandbox) -> Result<()> {
        self.attempt(sandbox, async { self.converge(sandbox, self.read_resource(sandbox).await?).await }).await
    }

    /// Runs `step`, which says whether it has done all that the phase needs, and records the answer.
    pub(super) async fn attempt(&self, sandbox: &Sandbox, step: impl Future<Output = Result<bool>>) -> Result<()> {
        let before = sandbox.state().version;
        let result = timeout(LONGEST_ATTEMPT, step).await.context("the API server did not answer").flatten();
        sandbox.update(|state| {
            // The watch may have moved it to a phase that needs more.
            let is_outdated = state.version != before && state.phase == Phase::Stopping;
            state.applied = matches!(result, Ok(true)) && !is_outdated;
        });
        result.map(drop).inspect_err(|error| log!("{}: {error:#}", sandbox.name))
    }

    async fn converge(&self, sandbox: &Sandbox, resource: Option<DynamicObject>) -> Result<bool> {
        let Some(resource) = resource else {
            if !sandbox.state().has_resource {
                // Even for a delete: a create whose answer was lost could otherwise land after it.
                return self.provision(sandbox).await;
            }
            self.forget(sandbox);
            return Ok(true);
        };
        match sandbox.phase() {
            Phase::Deleting => self.delete_resource(sandbox, &resource).await?,
            Phase::Stopping => {
                self.delete_supervisor(sandbox).await?;
                self.set_suspended(sandbox, resource, true).await?;
                if self.kube.is_alpha() {
                    if self.read_pod(sandbox, &sandbox.resource).await?.is_some() {
                        return Ok(false);
                    }
                    sandbox.enter(Phase::Stopped);
                }
            }
            Phase::Starting => {
                let resource = self.set_suspended(sandbox, resource, false).await?;
                self.finish_preparing(sandbox, &resource).await?;
            }
            Phase::Provisioning | Phase::Ready => self.finish_preparing(sandbox, &resource).await?,
            Phase::Stopped | Phase::Completed | Phase::Error => {}
        }
        Ok(true)
    }

    /// Creates the resource and releases it. If Kubernetes rejects the resource, the record goes.
    pub(super) async fn provision(&self, sandbox: &Sandbox) -> Result<bool> {
        let (resource, fence) = self.create_resource(sandbox).await.inspect_err(|error| {
            if !is_transient(error) {
                sandbox.update(|state| state.last_status = Some(format!("{error:#}")));
                self.forget(sandbox);
            }
        })?;
        sandbox.observe(&resource);
        if sandbox.phase() != Phase::Provisioning || sandbox.is_slow(sandbox.behaviour.faults.early_fence) {
            return Ok(false);
        }
        self.create_supervisor(sandbox, &resource).await?;
        self.release(sandbox, &resource, &fence).await.map(|()| true)
    }

    /// Does whatever an interrupted create or start has left undone.
    async fn finish_preparing(&self, sandbox: &Sandbox, resource: &DynamicObject) -> Result<()> {
        self.create_supervisor(sandbox, resource).await?;
        if is_preparing(resource) {
            self.release(sandbox, resource, &self.ensure_fence(sandbox).await?).await?;
        }
        Ok(())
    }
}
