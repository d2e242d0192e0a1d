//! Create, stop, start and delete. Each stores the phase that it wants, tries once to bring it about, and waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::{Gateway, Sandbox, validate};
use crate::Behaviour;
use crate::grpc::Status;
use crate::objects::is_transient;
use crate::protocol::{Deletion, Phase, Spec};
use crate::scratch::save;

const HANG: Duration = Duration::from_secs(60 * 60);

impl Gateway {
    /// Returns after the first try to create the resource. Provisioning goes on in the background.
    pub(super) async fn create(
        self: &Arc<Self>,
        behaviour: Behaviour,
        workspace: String,
        mut spec: Spec,
    ) -> Result<Arc<Sandbox>> {
        spec.name.as_deref().map(|name| validate::name("name", name)).transpose()?;
        spec.labels.iter().try_for_each(|(key, value)| validate::label(key, value))?;
        sleep(behaviour.faults.create_slow).await;
        if behaviour.faults.create_fails {
            spec.command = vec!["false".into()];
        }
        let sandbox = self.add_record(behaviour, workspace, spec)?;

        let gate = sandbox.gate.lock().await;
        let created = as_operation(&sandbox, self.attempt(&sandbox, self.provision(&sandbox))).await;
        drop(gate);
        created?;
        sandbox.log_failure(self.refill_pool(&sandbox).await);
        Ok(sandbox)
    }

    fn add_record(self: &Arc<Self>, behaviour: Behaviour, workspace: String, mut spec: Spec) -> Result<Arc<Sandbox>> {
        let (mut store, namespace) = (self.store(), &behaviour.namespace);
        store.catalog.check_active(namespace, &workspace)?;
        let mut credentials = Vec::new();
        for name in &spec.providers {
            credentials.extend(store.catalog.credentials(&behaviour, &workspace, name)?);
        }
        spec.env.extend(credentials.iter().map(|credential| (credential.key.clone(), credential.placeholder())));
        if let Some(name) = spec.name.as_ref().filter(|name| store.find(namespace, &workspace, name).is_some()) {
            return Err(Status::AlreadyExists.error(format_args!("sandbox '{name}' already exists")));
        }
        let spare = behaviour.warm_pool.then(|| store.spares.remove(&(namespace.clone(), workspace.clone()))).flatten();
        let sandbox = Sandbox::create(&self.scratch, behaviour, workspace, spec, spare)?;
        save(&sandbox.files.credentials(), &credentials)?;
        Ok(self.track(&mut store, sandbox))
    }

    pub(super) async fn stop(&self, sandbox: &Sandbox) -> Result<()> {
        let gate = sandbox.gate.lock().await;
        match sandbox.phase() {
            _ if sandbox.is_orphaned => return Err(still_pending()),
            Phase::Stopped | Phase::Stopping => {}
            phase if phase == Phase::Ready || can_be_rerun(sandbox) => {
                sandbox.enter(Phase::Stopping);
                as_operation(sandbox, self.apply(sandbox)).await?;
            }
            phase => return Err(refusal("Ready", "stop", phase)),
        }
        drop(gate);
        arrive(sandbox, Phase::Stopping, Phase::Stopped).await
    }

    pub(super) async fn start(&self, sandbox: &Sandbox) -> Result<()> {
        if sandbox.behaviour.faults.start_hangs {
            sleep(HANG).await;
        }
        if can_be_rerun(sandbox) {
            self.stop(sandbox).await?;
        }
        let gate = sandbox.gate.lock().await;
        match sandbox.phase() {
            _ if sandbox.is_orphaned => return Err(still_pending()),
            Phase::Ready | Phase::Starting => {}
            Phase::Stopped => {
                sandbox.enter(Phase::Starting);
                if !sandbox.is_slow(sandbox.behaviour.faults.poll_during_start) {
                    as_operation(sandbox, self.apply(sandbox)).await?;
                }
            }
            phase => return Err(refusal("Stopped", "start", phase)),
        }
        drop(gate);
        arrive(sandbox, Phase::Starting, Phase::Ready).await
    }

    /// Returns once Kubernetes has accepted the delete. The faults are those of the CLI that asks for it.
    pub(super) async fn delete(&self, sandbox: &Sandbox, caller: &Behaviour) -> Result<Deletion> {
        let faults = &caller.faults;
        if faults.delete_hangs {
            sleep(HANG).await;
        }
        if faults.delete_fails || faults.delete_hangs {
            return Err(Status::Internal.error("delete sandbox failed: simulated fault"));
        }
        let is_busy = caller.modern && matches!(sandbox.phase(), Phase::Provisioning | Phase::Starting);
        if is_busy
            || sandbox.is_orphaned
            || sandbox.first_delete.get_or_init(Instant::now).elapsed() < faults.delete_refused
        {
            return Err(still_pending());
        }
        let gate = sandbox.gate.lock().await;
        if sandbox.phase() != Phase::Deleting {
            // The real 0.0.111 takes a conflict for "not found", and drops its record.
            if faults.delete_loses_resource {
                self.forget(sandbox);
                return Ok(Deletion::NothingDeleted);
            }
            sandbox.enter(Phase::Deleting);
            leave_to_reconciler(self.apply(sandbox).await)?;
        }
        drop(gate);
        sandbox.transition(|state| state.applied || state.erased).await?;
        Ok(Deletion::Accepted { id: sandbox.id.clone() })
    }
}

/// Waits for `requests`, with the stored record saying so meanwhile.
async fn as_operation(sandbox: &Sandbox, requests: impl Future<Output = Result<()>>) -> Result<()> {
    sandbox.update(|state| {
        state.operation_pending = sandbox.behaviour.modern;
        // With this fault, the reconciler does not take over a call that never ends.
        state.applied |= sandbox.behaviour.faults.ends_with_caller;
    });
    let result = requests.await;
    sandbox.update(|state| state.operation_pending = false);
    leave_to_reconciler(result)
}

fn still_pending() -> anyhow::Error {
    Status::FailedPrecondition.error("previous driver operation is still pending; retry and deletion are blocked")
}

/// The reconciler repeats a request that was lost or came at a bad time. Only a rejection fails the call.
fn leave_to_reconciler(result: Result<()>) -> Result<()> {
    match result {
        Err(error) if !is_transient(&error) => Err(Status::Internal.error(format_args!("{error:#}"))),
        _ => Ok(()),
    }
}

/// Since 0.1, a sandbox whose main process has ended can be stopped and started.
fn can_be_rerun(sandbox: &Sandbox) -> bool {
    sandbox.behaviour.modern && matches!(sandbox.phase(), Phase::Error | Phase::Completed)
}

async fn arrive(sandbox: &Sandbox, via: Phase, goal: Phase) -> Result<()> {
    let phase = sandbox.transition(|state| state.phase != via).await?.phase;
    ensure!(phase == goal, "sandbox entered {phase:?} while waiting for {goal:?}");
    Ok(())
}

fn refusal(needed: &str, verb: &str, phase: Phase) -> anyhow::Error {
    Status::FailedPrecondition.error(format_args!("sandbox must be {needed} to {verb} (current phase: {phase:?})"))
}
