//! The gateway's record of one sandbox: how it is stored, and how its phase follows the resource.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::driver::{is_preparing, managed_namespace};
use crate::Behaviour;
use crate::objects::is_suspended;
use crate::policy::Policy;
use crate::protocol::{Phase, Record, Spec, timestamp};
use crate::scratch::{SandboxFiles, Scratch, load, save};

const LONGEST_TRANSITION: Duration = Duration::from_secs(300);

/// What never changes about a sandbox.
#[derive(Serialize, Deserialize)]
pub(super) struct Definition {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) workspace: String,
    pub(super) spec: Spec,
    /// The settings of the CLI that created it.
    pub(super) behaviour: Behaviour,
    pub(super) created: SystemTime,
    /// The namespace and the name of its resource.
    pub(super) namespace: String,
    pub(super) resource: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) phase: Phase,
    /// Counts the changes of phase, from 1.
    pub(super) version: u64,
    pub(super) policy_version: u32,
    /// Whether its resource has ever been seen.
    pub(super) has_resource: bool,
    /// Whether Kubernetes has been asked for all that the phase needs. A restarted gateway assumes not.
    #[serde(skip)]
    pub(super) applied: bool,
    /// The newest `resourceVersion` seen. An older one comes from a watch that lags.
    #[serde(skip)]
    newest_seen: u64,
    /// Why it is not ready, as far as the gateway knows.
    #[serde(skip)]
    pub(super) last_status: Option<String>,
    #[serde(skip)]
    pub(super) erased: bool,
}

pub(super) struct Sandbox {
    definition: Definition,
    pub(super) files: SandboxFiles,
    /// Held by whoever writes to Kubernetes for this sandbox: a call, or the reconciler.
    pub(super) gate: Mutex<()>,
    pub(super) first_delete: OnceLock<Instant>,
    state: watch::Sender<State>,
    record_file: PathBuf,
}

impl Deref for Sandbox {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

impl Sandbox {
    /// Stores the record of a new sandbox.
    pub(super) fn create(scratch: &Scratch, behaviour: Behaviour, workspace: String, mut spec: Spec) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let name = spec.name.clone().unwrap_or_else(|| format!("sim-{}", &id[..8]));
        let (namespace, resource) = match behaviour.managed {
            true => (managed_namespace(&behaviour, &workspace), name.clone()),
            false => (behaviour.namespace.clone(), format!("{workspace}--{name}")),
        };
        let (policy, created) = (Policy::first(spec.policy.take()), SystemTime::now());
        let definition = Definition { id, name, workspace, spec, behaviour, created, namespace, resource };
        let state = State {
            phase: Phase::Provisioning,
            version: 1,
            policy_version: policy.version,
            has_resource: false,
            applied: false,
            newest_seen: 0,
            last_status: None,
            erased: false,
        };
        let sandbox = Self::new(scratch, definition, state);
        fs::create_dir_all(sandbox.files.home())?;
        sandbox.set_policy(&policy)?;
        sandbox.save(&sandbox.state())?;
        Ok(sandbox)
    }

    pub(super) fn load_all(scratch: &Scratch) -> Result<Vec<Self>> {
        let mut sandboxes = Vec::new();
        for entry in fs::read_dir(scratch.join("records"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                sandboxes.extend(load(&path)?.map(|(definition, state)| Self::new(scratch, definition, state)));
            }
        }
        Ok(sandboxes)
    }

    fn new(scratch: &Scratch, definition: Definition, state: State) -> Self {
        Self {
            files: scratch.sandbox(&definition.id),
            record_file: scratch.join(&format!("records/{}.json", definition.id)),
            definition,
            gate: Mutex::default(),
            first_delete: OnceLock::new(),
            state: watch::Sender::new(state),
        }
    }

    fn save(&self, state: &State) -> Result<()> {
        save(&self.record_file, &(&self.definition, state))
    }

    /// Removes the stored record, and wakes every call that waits for this sandbox.
    pub(super) fn erase(&self) {
        self.enter(Phase::Deleting);
        if !self.state.send_replace(State { erased: true, ..self.state() }).erased {
            log!("{}: record removed", self.name);
            self.log_failure(fs::remove_file(&self.record_file).map_err(Into::into));
        }
    }

    pub(super) fn log_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            log!("{}: {error:#}", self.name);
        }
    }

    pub(super) fn record(&self) -> Record {
        let state = self.state();
        Record {
            annotations: Default::default(),
            created_at: timestamp(self.created),
            current_policy_version: state.policy_version,
            id: self.id.clone(),
            labels: self.spec.labels.clone(),
            name: self.name.clone(),
            phase: state.phase,
            resource_version: state.version,
            workspace: self.workspace.clone(),
        }
    }

    pub(super) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.borrow().phase
    }

    /// Changes the state, and stores it before any call can see it.
    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
        let stored = |state: &State| (state.version, state.policy_version, state.has_resource);
        self.state.send_modify(|state| {
            let before = stored(state);
            change(state);
            if stored(state) != before && !state.erased {
                self.log_failure(self.save(state));
            }
        });
    }

    /// Changes the phase, unless it is `Deleting`, which is final.
    pub(super) fn enter(&self, phase: Phase) {
        let old = self.phase();
        if old == phase || old == Phase::Deleting {
            return;
        }
        log!("{}: {old:?} -> {phase:?}", self.name);
        let line = format!("Sandbox phase changed new_phase={phase:?} old_phase={old:?}");
        self.log_failure(self.files.append_log("gateway", "INFO", "openshell_server::compute", &line));
        self.update(|state| {
            state.phase = phase;
            state.version += 1;
            state.applied &= !matches!(phase, Phase::Stopping | Phase::Starting | Phase::Deleting);
        });
    }

    pub(super) fn set_policy(&self, policy: &Policy) -> Result<()> {
        save(&self.files.policy(), policy)?;
        self.update(|state| state.policy_version = policy.version);
        Ok(())
    }

    /// Waits, without a limit, for a state that `wanted` accepts.
    pub(super) async fn until(&self, wanted: impl FnMut(&State) -> bool) -> Result<State> {
        Ok(self.state.subscribe().wait_for(wanted).await?.clone())
    }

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
        if version < self.state.borrow().newest_seen {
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

        self.enter(match (self.phase(), is_suspended(resource), condition("Finished", "True")) {
            _ if resource.metadata.deletion_timestamp.is_some() => Phase::Deleting,
            (Phase::Provisioning | Phase::Ready | Phase::Stopping, true, _) => {
                // v1alpha1 has no such condition: the reconciler waits for the Pod to go.
                if condition("Suspended", "True").is_some() { Phase::Stopped } else { Phase::Stopping }
            }
            (Phase::Provisioning | Phase::Ready | Phase::Starting, false, Some(finished)) => {
                self.phase_after_exit(finished["reason"] == "PodSucceeded")
            }
            (Phase::Provisioning | Phase::Starting, false, None) if ready && !is_preparing(resource) => Phase::Ready,
            // Its Pod was deleted, and the controller is making another.
            (Phase::Ready, false, None) if not_ready.is_some() => Phase::Provisioning,
            (unchanged, ..) => unchanged,
        });
    }
}
