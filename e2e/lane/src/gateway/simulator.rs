//! The local lane's gateway: the simulator, which is this same binary under another name.

use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::clients::settings::TOPOLOGY_VARIABLE;
use sandbox_sim::Ready;

use crate::{LaneHandle, SandboxApi, control};
use sandbox_e2e_host::tool::{own_program, until};
use sandbox_e2e_host::ui;

pub fn start(lane: &mut LaneHandle, api: SandboxApi, faults: bool) -> Result<()> {
    let (program, cli, scratch) = (own_program()?, lane.path("bin/openshell"), lane.path("sandboxes"));
    let ready = ui::step("start the simulated gateway", || {
        std::fs::create_dir(lane.path("bin"))?;
        std::os::unix::fs::symlink(&program, &cli)?;
        lane.serve(
            "simulator",
            lane.tool(&program).args(["simulator", "--part=node", &api.to_string()]).args([&scratch]),
        )?;
        control::start_simulated(lane, api, &scratch, faults)?;
        until("the simulator", Duration::from_secs(60), || lane.check_servers().map(|()| Ready::read(&scratch)))
    })?;

    lane.isolate_cli()?;
    let path = std::env::join_paths([lane.path("bin")].into_iter().chain(lane.environment.paths("PATH")))?;
    let namespace = lane.settings()?.namespace;
    let users = lane.record().local.users();
    let environment = &mut lane.environment;
    environment.set("PATH", path);
    environment.set("OPENSHELL_BIN", cli);
    environment.set("OPENSHELL_E2E_HOST_GATEWAY_IP", sandbox_sim::HOST.to_string());
    environment.unset(TOPOLOGY_VARIABLE);
    environment.set("OPENSHELL_GATEWAY_ENDPOINT", ready.endpoint);
    environment.set("SANDBOX_SIM_TOKEN", ready.token);
    environment.set("SANDBOX_SIM_NAMESPACE", namespace);
    environment.set("SANDBOX_SIM_USERS", users);
    Ok(())
}
