//! The local lane's gateway: the simulator, which is this same binary under another name.
//!
//! No other file of the lane knows the simulator.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::tool::{own_program, until};
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::clients::gateway::Gateway;
use sandbox_harness_core::clients::settings::TOPOLOGY_VARIABLE;
use sandbox_sim::Ready;
use serde_json::{Value, json};

use crate::control::{GatewayControl, Interposing, Simulated};
use crate::forward::Forward;
use crate::{CONTROL_FOLDER, LaneHandle, SandboxApi};

pub use sandbox_sim::confinement::{check as check_confinement, is_available as can_confine};

pub fn start(lane: &mut LaneHandle, api: SandboxApi, faults: bool) -> Result<()> {
    let (program, cli, scratch) = (own_program()?, lane.path("bin/openshell"), lane.path("sandboxes"));
    // An SDK's calls name no namespace, so the gateway takes it from its own environment.
    lane.environment.set("SANDBOX_SIM_NAMESPACE", &lane.config.settings.namespace);
    let ready = ui::step("start the simulated gateway", || {
        std::fs::create_dir(lane.path("bin"))?;
        std::os::unix::fs::symlink(&program, &cli)?;
        let arguments = |part: &str| words(["simulator", part, &api.to_string(), &scratch.to_string_lossy()]);
        lane.serve("simulator", lane.tool(&program).args(arguments("--part=node")))?;
        let files = scratch.clone();
        let gateway = Simulated::new(
            lane.environment.clone(),
            arguments("--part=gateway"),
            lane.path(""),
            lane.server_log("gateway")?,
            Box::new(move |id| sandbox_sim::cut_session(&files, id)),
        );
        let host = if faults { Interposing::At(Ipv4Addr::LOCALHOST.into()) } else { Interposing::Off };
        lane.control = Some(GatewayControl::start(&lane.config(), &lane.path(CONTROL_FOLDER), gateway.into(), host)?);
        until("the simulator", Duration::from_secs(60), || lane.check_servers().map(|()| Ready::read(&scratch)))
    })?;
    let address: SocketAddr = ready.endpoint.trim_start_matches("http://").parse()?;
    let forward = Forward::to_address(address, &lane.presence)?;
    let endpoint = format!("http://127.0.0.1:{}", forward.ports.gateway);
    register(lane, &endpoint, forward.ports.gateway)?;
    lane.forward = Some(forward);
    lane.isolate_cli()?;
    lane.use_gateway(Gateway { name: None, endpoint: Some(endpoint) });
    let path = std::env::join_paths([lane.path("bin")].into_iter().chain(lane.environment.paths("PATH")))?;
    let environment = &mut lane.environment;
    environment.set("PATH", path);
    environment.set("OPENSHELL_BIN", cli);
    environment.set("OPENSHELL_E2E_HOST_GATEWAY_IP", sandbox_sim::HOST.to_string());
    environment.unset(TOPOLOGY_VARIABLE);
    environment.set("SANDBOX_SIM_TOKEN", ready.token);
    Ok(())
}

/// Makes it the active gateway in the lane's own configuration, since the SDKs do not read the endpoint's variable.
fn register(lane: &LaneHandle, endpoint: &str, port: u16) -> Result<()> {
    let name = format!("sandbox-e2e-{}", lane.run);
    let metadata = json!({
        "name": name, "gateway_endpoint": endpoint,
        "gateway_port": port, "is_remote": false, "auth_mode": "plaintext",
    });
    lane.write(&format!("config/openshell/gateways/{name}/metadata.json"), metadata.to_string())?;
    lane.write("config/openshell/active_gateway", &name).map(drop)
}

/// Fails if a setting of the simulator is not valid.
pub fn check_settings() -> Result<()> {
    sandbox_sim::Behaviour::from_environment().map(drop)
}

/// The Sandbox CRD that the simulated controller serves.
pub fn sandbox_crd(api: SandboxApi) -> Value {
    sandbox_sim::sandbox_crd(&api.to_string())
}
