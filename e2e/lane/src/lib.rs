//! Lanes. Each is two choices: where the cluster comes from, and where the gateway comes from.
//!
//! - A [`Plan`] is those two choices, and a [`Config`] the settings.
//! - The [`supervisor`] is the one process that sets a lane up and keeps it alive.
//! - While a run's command is running, the supervisor has a gateway proxy and a queue for room for it.
//! - A [`StandingLane`] is a lane that is up, as another process sees it.
//! - [`takedown`] removes a lane, by the steps in its [record](state::LaneRecord).

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

pub mod checks;
mod choice;
mod cluster;
mod config;
mod config_folder;
mod control;
pub mod dead_lanes;
mod diagnosis;
mod forward;
mod gateway;
mod handle;
mod helm;
mod inputs;
pub mod leftovers;
mod occupants;
mod options;
mod orders;
pub mod overview;
mod plan;
mod pods;
mod presence;
pub mod relay;
mod rendered;
pub mod renewal;
mod runs;
pub mod sites;
mod standing;
pub mod state;
pub mod supervisor;
pub mod takedown;
mod teardown;
mod unready;
mod unused;
mod users;
mod variables;

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::faults::protocol::{CONTROL_VARIABLE, RELAY_VARIABLE, REPLICAS_VARIABLE};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::{RELEASE, RUN_LABEL};

use self::cluster::{control_plane, kubeconfig};
use self::gateway::{install, simulator};
use self::helm::Helm;
use self::leftovers::Spared;
use self::state::TeardownStep;

pub use self::choice::Choice;
pub use self::config::{Config, DEFAULT_IDLE};
pub use self::control::{LOGS, REPLICA_LIST};
pub use self::diagnosis::CONTROLLER_NAMESPACE;
pub(crate) use self::handle::LaneHandle;
pub use self::options::{Lane, LaneFlags, SandboxApi};
pub use self::plan::{ClusterSource, GatewaySource, Plan, Provider};
pub use self::pods::gateway_pods;
pub use self::runs::{Ending, RunRequest};
pub use self::standing::StandingLane;
pub use self::teardown::Unfinished;
pub use self::variables::Variables;

const CONFIG_MAP: Kind = Kind::new("ConfigMap", "v1", "configmaps");
const CRD: Kind = Kind::new("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions");

const ROLE: Kind = Kind::new("Role", "rbac.authorization.k8s.io/v1", "roles");
const ROLE_BINDING: Kind = Kind::new("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings");
const SERVICE_ACCOUNT: Kind = Kind::new("ServiceAccount", "v1", "serviceaccounts");

/// The `app.kubernetes.io/name` of the lane's PostgreSQL.
const DATABASE_POD: &str = "sandbox-e2e-postgres";

/// Within a lane's private folder. It has the control socket.
const CONTROL_FOLDER: &str = "control";

const CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT";
const ACTIVE_CONTEXT: &str = "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE";

impl Plan {
    /// Sets the lane up. Whether or not that succeeds, its record says what to undo.
    pub(crate) fn set_up(&self, lane: &mut LaneHandle) -> Result<()> {
        let api = self.api.unwrap_or_default();
        inputs::note(lane)?;
        // An enclosing run may have had replicas, or a relay. Only the user knows the replicas of a running gateway.
        if self.owns_gateway() || lane.environment.path(CONTROL_VARIABLE).is_some() {
            lane.environment.unset(REPLICAS_VARIABLE);
        }
        lane.environment.unset(RELAY_VARIABLE);
        lane.environment.set(CONTROL_VARIABLE, lane.path(CONTROL_FOLDER));
        self.hide_other_clusters(&mut lane.environment);
        match &self.cluster {
            ClusterSource::ControlPlane => control_plane::start(lane, api, simulator::sandbox_crd(api))?,
            ClusterSource::Created(provider) => provider.create(lane)?,
            ClusterSource::Context(context) => kubeconfig::select(lane, context)?,
        }
        match self.gateway {
            GatewaySource::Simulator => simulator::start(lane, api, self.faults)?,
            GatewaySource::Chart => install::install(lane, self)?,
            GatewaySource::Running => {}
        }
        // Tests run in other working folders, so they get every path in full.
        let settings = lane.settings();
        lane.environment.set("SANDBOX_E2E_STATE_DIR", &settings.state_dir);
        lane.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &settings.namespace);
        lane.environment.set("OPENSHELL_BIN", settings.cli()?);
        settings.audit_log.iter().for_each(|path| lane.environment.set("SANDBOX_E2E_AUDIT_LOG", path));
        lane.update(|record| record.store_variables(&lane.environment))
    }

    /// Fails if the user's own commands would run in simulated sandboxes that nothing confines, and they have not
    /// agreed to that.
    pub fn check_confinement(&self) -> Result<()> {
        if self.gateway == GatewaySource::Simulator { simulator::check_confinement() } else { Ok(()) }
    }

    /// Unsets the variables that would lead Helm or kubectl away from the lane.
    fn hide_other_clusters(&self, environment: &mut Environment) {
        helm::TARGET_VARIABLES.into_iter().for_each(|name| environment.unset(name));
        // The release of a gateway that was running already is wherever its owner stored it.
        if self.owns_gateway() {
            environment.unset(helm::DRIVER);
        }
        // Clients fall back to these once their kubeconfig has gone with the lane.
        if !matches!(self.cluster, ClusterSource::Context(_)) {
            ["KUBERNETES_MASTER", "KUBERNETES_SERVICE_HOST"].into_iter().for_each(|name| environment.unset(name));
        }
    }
}

fn is_labelled(object: &Object, run: &RunId) -> bool {
    object.label(RUN_LABEL) == Some(&run.to_string())
}
