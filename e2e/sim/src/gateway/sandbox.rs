//! The gateway's record of one sandbox, and how its phase follows the resource.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use kube::api::DynamicObject;
use tokio::sync::{Mutex, watch};

use super::driver::is_preparing;
use crate::Behaviour;
use crate::objects::is_suspended;
use crate::protocol::{Phase, Record, Spec};

const LONGEST_TRANSITION: Duration = Duration::from_secs(300);

pub(super) struct Sandbox {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) workspace: String,
    pub(super) spec: Spec,
    /// That of its create.
    pub(super) behaviour: Behaviour,
    pub(super) created: SystemTime,
    /// Where its resource is.
    pub(super) namespace: String,
    pub(super) resource: String,
    /// Held by each lifecycle call, and by the reconciler.
    pub(super) gate: Mutex<()>,
    pub(super) first_delete: OnceLock<Instant>,
    /// Whether the controller has reported on the resource.
    pub(super) reported: watch::Sender<bool>,
    phase: watch::Sender<Phase>,
    version: AtomicU64,
}

impl Sandbox {
    pub(super) fn new(behaviour: Behaviour, workspace: String, spec: Spec) -> Self {
        let id = uuid::Uuid::new_v4().to_string();
        let name = spec.name.clone().unwrap_or_else(|| format!("sim-{}", &id[..8]));
        let (namespace, resource) = match behaviour.managed {
            true => (format!("openshell-{}-{workspace}", behaviour.namespace), name.clone()),
            false => (behaviour.namespace.clone(), format!("{workspace}--{name}")),
        };
        Self {
            id,
            name,
            workspace,
            spec,
            behaviour,
            created: SystemTime::now(),
            namespace,
            resource,
            gate: Mutex::default(),
            first_delete: OnceLock::new(),
            reported: watch::Sender::new(false),
            phase: watch::Sender::new(Phase::Provisioning),
            version: AtomicU64::new(1),
        }
    }

    pub(super) fn record(&self) -> Record {
        let created = humantime::format_rfc3339_seconds(self.created).to_string();
        Record {
            annotations: Default::default(),
            created_at: created.replace('T', " ").replace('Z', ""),
            current_policy_version: 1,
            id: self.id.clone(),
            labels: self.spec.labels.clone(),
            name: self.name.clone(),
            phase: self.phase(),
            resource_version: self.version.load(Ordering::Relaxed),
            workspace: self.workspace.clone(),
        }
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Nothing leads back from `Deleting`.
    pub(super) fn enter(&self, phase: Phase) {
        if ![phase, Phase::Deleting].contains(&self.phase()) {
            eprintln!(
                "{} {}: {:?} -> {phase:?}",
                humantime::format_rfc3339_millis(SystemTime::now()),
                self.name,
                self.phase()
            );
            self.version.fetch_add(1, Ordering::Relaxed);
            self.phase.send_replace(phase);
        }
    }

    /// Waits for the phase that follows `phase`.
    pub(super) async fn leave(&self, phase: Phase) -> Result<Phase> {
        let mut phases = self.phase.subscribe();
        let next = tokio::time::timeout(LONGEST_TRANSITION, phases.wait_for(|now| *now != phase)).await;
        Ok(*next.with_context(|| format!("timed out with the sandbox still {phase:?}"))??)
    }

    /// Applies what the watch saw.
    pub(super) fn observe(&self, resource: &DynamicObject) {
        let conditions = resource.data["status"]["conditions"].as_array().into_iter().flatten();
        let current: Vec<_> =
            conditions.filter(|found| found["observedGeneration"].as_i64() == resource.metadata.generation).collect();
        let holding = |kind: &str| current.iter().find(|found| found["type"] == kind && found["status"] == "True");
        self.reported.send_if_modified(|reported| !current.is_empty() && !std::mem::replace(reported, true));

        // A suspended v1alpha1 Sandbox is Ready once its Pod has gone.
        let settled = holding("Ready").or(holding("Suspended")).is_some();
        self.enter(match (self.phase(), is_suspended(resource), holding("Finished")) {
            _ if resource.metadata.deletion_timestamp.is_some() => Phase::Deleting,
            (Phase::Provisioning | Phase::Ready | Phase::Stopping, true, _) if settled => Phase::Stopped,
            (Phase::Provisioning | Phase::Ready | Phase::Starting, false, Some(finished)) => {
                if self.behaviour.modern && finished["reason"] == "PodSucceeded" {
                    Phase::Completed
                } else {
                    Phase::Error
                }
            }
            (Phase::Provisioning | Phase::Starting, false, None) if settled && !is_preparing(resource) => Phase::Ready,
            (unchanged, ..) => unchanged,
        });
    }
}
