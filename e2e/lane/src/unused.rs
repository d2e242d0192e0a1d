//! What the user has named is used or refused. This refuses the settings that the chosen lane would pass over.

use anyhow::{Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::TOPOLOGY_VARIABLE;

use crate::{ACTIVE_CONTEXT, CONTEXT, ClusterSource, GatewaySource, LaneFlags, Plan};
use sandbox_e2e_host::ui;

/// The lanes that use a setting.
#[derive(Clone, Copy)]
enum UsedBy {
    Context,
    Created,
    Chart,
    /// On `attach` it may say how the gateway was installed, by `up` or by a script of the same CI job.
    RealGateway,
    Attach,
    Simulator,
    /// It is the CLI's own setting, which a user may have for other work. To name a lane is to set it aside.
    NamedLane,
}

const SETTINGS: [(&str, UsedBy); 20] = [
    (CONTEXT, UsedBy::Context),
    ("OPENSHELL_GATEWAY", UsedBy::NamedLane),
    ("OPENSHELL_GATEWAY_ENDPOINT", UsedBy::NamedLane),
    ("OPENSHELL_BIN", UsedBy::NamedLane),
    ("OPENSHELL_WORKSPACE", UsedBy::Attach),
    (TOPOLOGY_VARIABLE, UsedBy::Attach),
    ("SANDBOX_E2E_NODE_IMAGE", UsedBy::Created),
    ("SANDBOX_E2E_LOAD_IMAGES", UsedBy::Created),
    ("SANDBOX_E2E_CHART", UsedBy::RealGateway),
    ("SANDBOX_E2E_UPGRADE_CHART", UsedBy::Chart),
    ("SANDBOX_E2E_UPGRADE_IMAGE_TAG", UsedBy::Chart),
    ("SANDBOX_E2E_AGENT_SANDBOX_MANIFEST", UsedBy::RealGateway),
    ("AGENT_SANDBOX_VERSION", UsedBy::RealGateway),
    ("OPENSHELL_E2E_KUBE_EXTRA_VALUES", UsedBy::RealGateway),
    ("OPENSHELL_REGISTRY", UsedBy::RealGateway),
    ("OPENSHELL_E2E_HOST_GATEWAY_IP", UsedBy::RealGateway),
    ("SANDBOX_SIM_VERSION", UsedBy::Simulator),
    ("SANDBOX_SIM_FAULTS", UsedBy::Simulator),
    ("SANDBOX_SIM_WARM_POOL", UsedBy::Simulator),
    ("SANDBOX_SIM_WORKSPACE_MODE", UsedBy::Simulator),
];

impl Plan {
    /// The plan that `target` and the settings ask for. It fails if that plan would pass over one of the settings.
    pub fn asked_for(target: LaneFlags, environment: &Environment) -> Result<Self> {
        let (plan, is_named) = (Self::new(target, environment)?, target.names_lane(environment)?);
        let mut problems = Vec::new();
        for (name, used_by) in SETTINGS {
            let Some(value) = environment.text(name) else { continue };
            let is_default = name == "OPENSHELL_WORKSPACE" && value == "default";
            if !plan.uses(used_by, is_named) && !is_default && !is_an_outer_lanes(name, used_by, is_named, environment)
            {
                problems.push(format!("{name} is `{value}`, which is for {}", used_by.lanes()));
            }
        }
        let lane =
            if is_named { format!("the {} lane", plan.lane) } else { "the default lane, which is a simulator,".into() };
        ensure!(
            problems.is_empty(),
            "{lane} would pass over these settings; unset them, or choose another lane with --lane:\n  {}",
            problems.join("\n  ")
        );
        let is_set = |name: &&str| environment.text(name).is_some();
        let of_an_install =
            ["SANDBOX_E2E_CHART", "OPENSHELL_E2E_KUBE_EXTRA_VALUES", "IMAGE_TAG"].into_iter().find(is_set);
        if let Some(name) = of_an_install.filter(|_| !plan.owns_gateway()) {
            ui::say(format_args!("sandbox-e2e: attach tests the gateway as it is, and installs nothing by {name}"));
        }
        Ok(plan)
    }

    fn uses(&self, used_by: UsedBy, is_named: bool) -> bool {
        match used_by {
            UsedBy::Context => matches!(self.cluster, ClusterSource::Context(_)),
            UsedBy::Created => matches!(self.cluster, ClusterSource::Created(_)),
            UsedBy::Chart => self.gateway == GatewaySource::Chart,
            UsedBy::RealGateway => self.gateway != GatewaySource::Simulator,
            UsedBy::Attach => self.gateway == GatewaySource::Running,
            UsedBy::Simulator => self.gateway == GatewaySource::Simulator,
            UsedBy::NamedLane => is_named,
        }
    }
}

impl UsedBy {
    fn lanes(self) -> &'static str {
        match self {
            Self::Context => "the kubernetes, openshift and attach lanes",
            Self::Created => "the kind and k3s lanes",
            Self::Chart => "the lanes that install the chart",
            Self::RealGateway | Self::NamedLane => "a lane with a real gateway",
            Self::Attach => "the attach lane",
            Self::Simulator => "the local lane",
        }
    }
}

/// Whether `run` or `env` has set the variable for another lane, so that the user has not named it for this one.
fn is_an_outer_lanes(name: &str, used_by: UsedBy, is_named: bool, environment: &Environment) -> bool {
    let context = environment.text(ACTIVE_CONTEXT).or(environment.text(CONTEXT));
    if context.as_deref() == Some(super::cluster::control_plane::CONTEXT) {
        let is_exported = matches!(used_by, UsedBy::Context | UsedBy::NamedLane | UsedBy::Simulator);
        return is_exported || ["OPENSHELL_E2E_HOST_GATEWAY_IP", TOPOLOGY_VARIABLE].contains(&name);
    }
    // From within a lane that has a real gateway, the simulator is had only by asking for it.
    is_named && environment.text(ACTIVE_CONTEXT).is_some() && !matches!(used_by, UsedBy::Simulator)
}
