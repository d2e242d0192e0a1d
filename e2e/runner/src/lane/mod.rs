//! Lanes. Each is two choices: where the cluster comes from, and where the gateway comes from.

pub mod checks;
mod cluster;
mod context;
mod diagnosis;
mod gateway;
mod options;
mod teardown;

use anyhow::{Result, bail};
use sandbox_harness::tooling::clients::Environment;

pub use self::cluster::agent_sandbox::Manifest;
pub use self::cluster::provider::Provider;
use self::cluster::{agent_sandbox, control_plane, kubeconfig};
pub use self::context::LaneContext;
pub use self::diagnosis::{CONTROLLER_NAMESPACE, gateway_pods};
pub use self::gateway::chart::Chart;
pub use self::gateway::openshift::is_openshift;
pub use self::gateway::release::refuse_existing_release;
use self::gateway::{release, simulator};
pub use self::options::{Lane, SandboxApi, Target};
pub use self::teardown::Teardown;
use crate::sys::ui;

/// Marks what a run has installed, so that teardown can tell it from another run's.
const RUN_LABEL: &str = "sandbox-e2e-run";

const CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT";
const ACTIVE_CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClusterSource {
    ControlPlane,
    Created(Provider),
    Context(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GatewaySource {
    Simulator,
    Chart,
    Running,
}

/// What a lane comes to, given the settings.
#[derive(Clone, Debug)]
pub struct Plan {
    pub lane: Lane,
    pub cluster: ClusterSource,
    pub gateway: GatewaySource,
    pub api: Option<SandboxApi>,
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
        Ok(Self { lane, cluster, gateway, api: target.sandbox_api })
    }

    /// Sets the lane up. Whether or not that succeeds, `lane` knows what to undo.
    pub fn set_up(&self, lane: &mut LaneContext) -> Result<()> {
        let api = self.api.unwrap_or_default();
        match &self.cluster {
            ClusterSource::ControlPlane => control_plane::start(lane, api)?,
            ClusterSource::Created(provider) => provider.create(lane)?,
            ClusterSource::Context(context) if self.gateway == GatewaySource::Running => {
                kubeconfig::select(lane, context)?
            }
            ClusterSource::Context(context) => kubeconfig::extract(lane, context)?,
        }
        match self.gateway {
            GatewaySource::Simulator => simulator::start(lane, api),
            GatewaySource::Chart => {
                agent_sandbox::ensure(lane, self.api)?;
                release::install(lane, &self.cluster)
            }
            GatewaySource::Running => Ok(()),
        }
    }
}
