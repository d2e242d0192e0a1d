//! The gateway's record of one sandbox, and how it is stored.

use std::fs;
use std::ops::Deref;
use std::sync::OnceLock;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{Mutex, watch};

use crate::Behaviour;
use crate::policy::Policy;
use crate::protocol::{Admission, Phase, Record, Spec, timestamp};
use crate::scratch::{SandboxFiles, Scratch, load, save};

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
    /// Whether a call is waiting for Kubernetes to answer. Only 0.1 keeps track of that.
    #[serde(default)]
    pub(super) operation_pending: bool,
    /// Whether Kubernetes has been asked for all that the phase needs. A restarted gateway assumes not.
    #[serde(skip)]
    pub(super) applied: bool,
    /// The newest `resourceVersion` seen. An older one comes from a watch that lags.
    #[serde(skip)]
    pub(super) newest_seen: u64,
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
    /// Whether an earlier gateway died with an operation pending. Nothing ends that one, or removes the record.
    pub(super) is_orphaned: bool,
    state: watch::Sender<State>,
}

impl Deref for Sandbox {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

impl Sandbox {
    /// Stores the record of a new sandbox, whose resource is to be the `spare` of this name if there is one.
    pub(super) fn create(
        scratch: &Scratch,
        behaviour: Behaviour,
        workspace: String,
        mut spec: Spec,
        spare: Option<String>,
    ) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        let name = spec.name.clone().unwrap_or_else(|| format!("sim-{}", &id[..8]));
        let (namespace, resource) = match behaviour.managed {
            true => (behaviour.managed_namespace(&workspace), name.clone()),
            false => (behaviour.namespace.clone(), format!("{workspace}--{name}")),
        };
        let (policy, created, resource) =
            (Policy::first(spec.policy.take()), SystemTime::now(), spare.unwrap_or(resource));
        let definition = Definition { id, name, workspace, spec, behaviour, created, namespace, resource };
        let state = State {
            phase: Phase::Provisioning,
            version: 1,
            policy_version: policy.version,
            has_resource: false,
            operation_pending: false,
            applied: false,
            newest_seen: 0,
            last_status: None,
            erased: false,
        };
        let sandbox = Self::new(scratch, definition, state);
        fs::create_dir_all(sandbox.files.home())?;
        sandbox.files.append_log("gateway", "INFO", "openshell_server::grpc::sandbox", "Sandbox record stored")?;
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
            definition,
            gate: Mutex::default(),
            first_delete: OnceLock::new(),
            is_orphaned: state.operation_pending,
            state: watch::Sender::new(state),
        }
    }

    fn save(&self, state: &State) -> Result<()> {
        save(&self.files.record(), &(&self.definition, state))
    }

    /// Removes the stored record, and wakes every call that waits for this sandbox.
    pub(super) fn erase(&self) {
        self.enter(Phase::Deleting);
        if !self.state.send_replace(State { erased: true, ..self.state() }).erased {
            log!("{}: record removed", self.name);
            self.log_failure(fs::remove_file(self.files.record()).map_err(Into::into));
            self.files.remove_if_unused();
        }
    }

    pub(super) fn log_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            log!("{}: {error:#}", self.name);
        }
    }

    pub(super) fn record(&self) -> Record {
        let state = self.state();
        let rejection = || Admission { state: "rejected".into(), error: "the policy could not be loaded".into() };
        Record {
            annotations: Default::default(),
            configuration_admission: self.behaviour.faults.configuration_rejected.then(rejection),
            created_at: timestamp(self.created),
            current_policy_version: state.policy_version,
            id: self.id.clone(),
            labels: self.spec.labels.clone(),
            name: self.name.clone(),
            phase: state.phase,
            provisioning: json!(
                self.behaviour.modern.then(|| json!({ "driver_operation_pending": state.operation_pending }))
            ),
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
        let stored = |state: &State| (state.version, state.policy_version, state.has_resource, state.operation_pending);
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
}
