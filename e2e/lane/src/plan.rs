//! What a lane's name stands for: where its cluster comes from, and where its gateway does.

use anyhow::{Result, bail, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings;
use serde::{Deserialize, Serialize};

use crate::options::FAULTS;
use crate::{CONTEXT, Lane, LaneFlags, SandboxApi};
use sandbox_e2e_host::ui;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClusterSource {
    ControlPlane,
    Created(Provider),
    Context(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Kind,
    K3d,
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
    /// If set, the chart's gateway is a Deployment of so many Pods, on PostgreSQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<usize>,
}

impl Plan {
    /// Whether the lane starts the gateway and takes it away again. `attach` only uses one that is running.
    pub fn owns_gateway(&self) -> bool {
        self.gateway != GatewaySource::Running
    }

    pub(crate) fn new(target: LaneFlags, environment: &Environment) -> Result<Self> {
        use {ClusterSource as C, GatewaySource as G};
        let lane = target.lane()?;
        let (cluster, gateway) = match (lane, settings::context(environment)?.map(|(_, context)| context)) {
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
        let faults = environment.flag(FAULTS)? || target.faults;
        ensure!(
            !faults || gateway != G::Running,
            "the attach lane cannot place faults (explore, --faults or SANDBOX_E2E_FAULTS): they kill the gateway and \
             reroute its requests, and that is done only to a gateway that the lane itself started. Use --lane local, \
             kind, k3s, kubernetes or openshift"
        );
        let replicas = target.replicas(environment)?;
        ensure!(
            replicas.is_none() || gateway == G::Chart,
            "the {lane} lane cannot run replicas (--replicas or SANDBOX_E2E_REPLICAS), because it does not install the \
             chart. Use --lane kind, k3s, kubernetes or openshift"
        );
        Ok(Self { lane, cluster, gateway, api: target.sandbox_api, faults, replicas })
    }

    /// The flags besides `--lane` that ask for this plan.
    pub fn flags(&self) -> Vec<String> {
        let api = self.api.map(|api| format!("--sandbox-api={api}"));
        let replicas = self.replicas.map(|count| format!("--replicas={count}"));
        api.into_iter().chain(self.faults.then(|| "--faults".into())).chain(replicas).collect()
    }
}
