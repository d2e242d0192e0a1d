//! Lanes. Each is two choices: where the cluster comes from, and where the gateway comes from.

pub mod checks;
mod choice;
mod cluster;
pub mod control;
mod diagnosis;
mod gateway;
mod handle;
pub mod holder;
mod inputs;
mod interposer;
mod options;
mod standing;
pub mod state;
mod teardown;
mod users;
mod variables;

use std::time::Duration;

use anyhow::{Result, bail};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::RUN_LABEL;
use serde::{Deserialize, Serialize};

pub use self::choice::Choice;
pub use self::cluster::provider::Provider;
use self::cluster::{control_plane, kubeconfig};
pub use self::diagnosis::{CONTROLLER_NAMESPACE, gateway_pods};
pub use self::gateway::connect::reconnect;
pub use self::gateway::leftovers;
use self::gateway::{helm, install, simulator};
pub use self::handle::LaneHandle;
pub use self::options::{Lane, SandboxApi, Target};
pub use self::standing::StandingLane;
pub use self::teardown::Unfinished;
use self::teardown::{Spared, TeardownStep};
pub use self::users::refuse_if_used;
pub use self::variables::Variables;
use crate::sys::ui;

const CONFIG_MAP: Kind = Kind::new("ConfigMap", "v1", "configmaps");
const CRD: Kind = Kind::new("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions");

const ROLE_BINDING: Kind = Kind::new("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings");
const CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT";
const ACTIVE_CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterSource {
    ControlPlane,
    Created(Provider),
    Context(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GatewaySource {
    Simulator,
    Chart,
    Running,
}

/// The cluster and the gateway that a lane's name stands for, given the settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub lane: Lane,
    pub cluster: ClusterSource,
    pub gateway: GatewaySource,
    pub api: Option<SandboxApi>,
    /// Whether the gateway's requests go through the interposer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub faults: bool,
}

impl Plan {
    pub fn new(target: Target, environment: &Environment) -> Result<Self> {
        use {ClusterSource as C, GatewaySource as G};
        let lane = target.lane()?;
        let (cluster, gateway) = match (lane, environment.text(ACTIVE_CONTEXT).or(environment.text(CONTEXT))) {
            (Lane::Local, _) => (C::ControlPlane, G::Simulator),
            (Lane::Kind, _) => (C::Created(Provider::Kind), G::Chart),
            (Lane::K3s, _) => (C::Created(Provider::K3d), G::Chart),
            (Lane::Kubernetes, None) => {
                ui::say(format_args!(
                    "sandbox-e2e: {CONTEXT} is not set, so this lane creates a k3d cluster, as k3s does"
                ));
                (C::Created(Provider::K3d), G::Chart)
            }
            (Lane::Kubernetes | Lane::Openshift, Some(context)) => (C::Context(context), G::Chart),
            (Lane::Attach, Some(context)) => (C::Context(context), G::Running),
            (Lane::Openshift | Lane::Attach, None) => {
                bail!("the {lane} lane needs {CONTEXT}; the current context is never used unasked")
            }
        };
        let faults = control::wants_faults(target.faults, gateway, environment)?;
        Ok(Self { lane, cluster, gateway, api: target.sandbox_api, faults })
    }

    /// The flags besides `--lane` that ask for this plan.
    pub fn flags(&self) -> Vec<String> {
        let api = self.api.map(|api| format!("--sandbox-api={api}"));
        api.into_iter().chain(self.faults.then(|| "--faults".into())).collect()
    }

    /// Sets the lane up. Whether or not that succeeds, its record says what to undo.
    pub fn set_up(&self, lane: &mut LaneHandle) -> Result<()> {
        let api = self.api.unwrap_or_default();
        inputs::note(lane)?;
        control::withhold(lane);
        self.hide_other_clusters(&mut lane.environment);
        match &self.cluster {
            ClusterSource::ControlPlane => control_plane::start(lane, api)?,
            ClusterSource::Created(provider) => provider.create(lane)?,
            ClusterSource::Context(context) => kubeconfig::select(lane, context)?,
        }
        match self.gateway {
            GatewaySource::Simulator => simulator::start(lane, api, self.faults)?,
            GatewaySource::Chart => install::install(lane, self)?,
            GatewaySource::Running => {}
        }
        // Tests run in other working folders, so they get every path in full.
        let settings = lane.settings()?;
        lane.environment.set("SANDBOX_E2E_STATE_DIR", &settings.state_dir);
        lane.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &settings.namespace);
        lane.environment.set("OPENSHELL_BIN", settings.cli()?);
        settings.audit_log.iter().for_each(|path| lane.environment.set("SANDBOX_E2E_AUDIT_LOG", path));
        lane.update(|record| record.store_variables(&lane.environment))
    }

    /// Unsets the variables that would lead Helm or kubectl away from the lane.
    fn hide_other_clusters(&self, environment: &mut Environment) {
        helm::TARGET_VARIABLES.into_iter().for_each(|name| environment.unset(name));
        // The release of a gateway that was running already is wherever its owner stored it.
        if self.gateway != GatewaySource::Running {
            environment.unset(helm::DRIVER);
        }
        // Clients fall back to these once their kubeconfig has gone with the lane.
        if !matches!(self.cluster, ClusterSource::Context(_)) {
            ["KUBERNETES_MASTER", "KUBERNETES_SERVICE_HOST"].into_iter().for_each(|name| environment.unset(name));
        }
    }
}

/// The deadline for installing or removing one part of a lane.
fn install_timeout(environment: &Environment) -> Result<Duration> {
    Ok(environment.duration("SANDBOX_E2E_INSTALL_TIMEOUT", Duration::from_secs(300))?)
}

fn is_labelled(object: &Object, run: &RunId) -> bool {
    object.label(RUN_LABEL) == Some(&run.to_string())
}
