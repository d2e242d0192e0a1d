//! The local lane's gateway: the simulator, which is this same binary under another name.

use std::time::Duration;

use anyhow::Result;
use sandbox_sim::Ready;

use super::Stage;
use crate::arguments::SandboxApi;
use crate::tool::until;
use crate::ui;

pub fn start(stage: &mut Stage, api: SandboxApi) -> Result<()> {
    let (program, cli, scratch) = (std::env::current_exe()?, stage.path("bin/openshell"), stage.path("sandboxes"));
    let ready = ui::step("start the simulated gateway", || {
        std::fs::create_dir(stage.path("bin"))?;
        std::os::unix::fs::symlink(&program, &cli)?;
        stage.serve("simulator", stage.tool(&program).args(["simulator", &api.to_string()]).args([&scratch]))?;
        until("the simulator", Duration::from_secs(60), || stage.check_servers().map(|()| Ready::read(&scratch)))
    })?;

    stage.isolate_cli();
    let path = std::env::join_paths([stage.path("bin")].into_iter().chain(stage.environment.paths("PATH")))?;
    let namespace = stage.settings()?.namespace;
    let environment = &mut stage.environment;
    environment.set("PATH", path);
    environment.set("OPENSHELL_BIN", cli);
    environment.set("OPENSHELL_GATEWAY_ENDPOINT", ready.endpoint);
    environment.set("SANDBOX_SIM_TOKEN", ready.token);
    environment.set("SANDBOX_SIM_NAMESPACE", namespace);
    Ok(())
}
