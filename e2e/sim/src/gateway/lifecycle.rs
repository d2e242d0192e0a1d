//! Create, stop, start and delete, with the faults of each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::time::{sleep, timeout};

use super::reconciler::window;
use super::{Gateway, Sandbox, validate};
use crate::Behaviour;
use crate::protocol::{Deletion, Phase, Spec, Status};

const HANG: Duration = Duration::from_secs(60 * 60);

impl Gateway {
    /// Returns once the resource exists. Provisioning goes on in the background.
    pub(super) async fn create(
        self: Arc<Self>,
        behaviour: Behaviour,
        workspace: String,
        mut spec: Spec,
    ) -> Result<Arc<Sandbox>> {
        spec.name.as_deref().map(validate::name).transpose()?;
        spec.labels.iter().try_for_each(|(key, value)| validate::label(key, value))?;
        sleep(behaviour.faults.create_slow).await;
        if behaviour.faults.create_fails {
            spec.command = vec!["false".into()];
        }
        let sandbox = Arc::new(Sandbox::new(behaviour, workspace, spec));
        let gate = sandbox.gate.lock().await;
        {
            let mut store = self.store();
            if store.within(&sandbox.behaviour, &sandbox.workspace).any(|other| other.name == sandbox.name) {
                bail!(
                    "sandbox '{}' already exists\n\nhint: delete it first with: openshell sandbox delete <name>\n      \
                     or use a different name",
                    sandbox.name
                );
            }
            store.sandboxes.insert(sandbox.id.clone(), Arc::clone(&sandbox));
        }
        let fence = self.create_resource(&sandbox).await.inspect_err(|_| self.forget(&sandbox))?;
        drop(gate);

        let preparing = Arc::clone(&sandbox);
        tokio::spawn(async move {
            timeout(HANG, preparing.reported.subscribe().wait_for(|reported| *reported)).await??;
            window(preparing.behaviour.faults.early_fence).await;
            self.release(&preparing, &fence).await
        });
        Ok(sandbox)
    }

    pub(super) async fn stop(&self, sandbox: &Sandbox) -> Result<()> {
        let gate = sandbox.gate.lock().await;
        match sandbox.phase() {
            Phase::Stopped | Phase::Stopping => {}
            phase if phase == Phase::Ready || can_be_rerun(sandbox) => {
                sandbox.enter(Phase::Stopping);
                self.suspend(sandbox).await?;
            }
            phase => return Err(refusal("Ready", "stop", phase)),
        }
        drop(gate);
        arrive(sandbox, Phase::Stopping, Phase::Stopped).await
    }

    /// Holds the gate until the new workload runs, because until then the old one's exit shows.
    pub(super) async fn start(&self, sandbox: &Sandbox) -> Result<()> {
        if can_be_rerun(sandbox) {
            self.stop(sandbox).await?;
        }
        let _gate = sandbox.gate.lock().await;
        match sandbox.phase() {
            Phase::Ready => {}
            Phase::Stopped => {
                sandbox.enter(Phase::Starting);
                window(sandbox.behaviour.faults.poll_during_start).await;
                self.resume(sandbox).await?;
            }
            phase => return Err(refusal("Stopped", "start", phase)),
        }
        arrive(sandbox, Phase::Starting, Phase::Ready).await
    }

    /// The faults are those of the delete's own caller.
    pub(super) async fn delete(
        &self,
        sandbox: &Sandbox,
        Behaviour { faults, modern, .. }: &Behaviour,
    ) -> Result<Deletion> {
        if faults.delete_hangs {
            sleep(HANG).await;
        }
        if faults.delete_fails || faults.delete_hangs {
            return Err(Status::Internal.error("delete sandbox failed: simulated fault"));
        }
        let is_busy = *modern && matches!(sandbox.phase(), Phase::Provisioning | Phase::Starting);
        if is_busy || sandbox.first_delete.get_or_init(Instant::now).elapsed() < faults.delete_refused {
            return Err(Status::FailedPrecondition.error("a driver operation is pending; retry the delete"));
        }
        let _gate = sandbox.gate.lock().await;
        if sandbox.phase() == Phase::Deleting {
            return Ok(Deletion::Accepted);
        }
        sandbox.enter(Phase::Deleting);
        // The real 0.0.111 takes a conflict for "not found", and drops its record.
        if faults.delete_loses_resource || !self.delete_resource(sandbox).await? {
            self.forget(sandbox);
            return Ok(Deletion::NothingDeleted);
        }
        Ok(Deletion::Accepted)
    }
}

/// Since 0.1, a sandbox whose main process has ended can be stopped and started.
fn can_be_rerun(sandbox: &Sandbox) -> bool {
    sandbox.behaviour.modern && matches!(sandbox.phase(), Phase::Error | Phase::Completed)
}

async fn arrive(sandbox: &Sandbox, via: Phase, goal: Phase) -> Result<()> {
    let phase = sandbox.leave(via).await?;
    ensure!(phase == goal, "sandbox entered {phase:?} while waiting for {goal:?}");
    Ok(())
}

fn refusal(needed: &str, verb: &str, phase: Phase) -> anyhow::Error {
    Status::FailedPrecondition.error(format_args!("sandbox must be {needed} to {verb} (current phase: {phase:?})"))
}
