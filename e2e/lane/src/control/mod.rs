//! Control over a gateway that the lane itself started: restarting it, rolling it out, and placing faults on it.
//!
//! A server process of the lane listens on a Unix socket in the lane's private folder. It also runs
//! the interposer, if faults were asked for, and on `local` it is the simulated gateway's parent.

mod chart;
mod gateway;
mod numbers;
mod replace;
pub mod reroute;
mod rollout;
pub mod server;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::faults::protocol::{
    CONTROL_VARIABLE, INSTALLED_FILE, REPLICAS_VARIABLE, UPGRADE_FILE,
};
use sandbox_harness_core::store::gateway_lock;
use sandbox_harness_core::util::deadline::Deadline;

use self::server::Started;
use crate::rendered::ChartInstall;
use crate::{CONTROL_FOLDER, Helm, LaneHandle, Plan, SandboxApi, install_timeout};
use sandbox_e2e_host::tool::{own_program, until};
use sandbox_e2e_host::ui;

/// Within the control folder: the logs of the gateway's Pods that were replaced, and a file that says which Pod is which replica.
pub const LOGS: &str = "logs";
pub const REPLICA_LIST: &str = "replicas.txt";

/// Starts the simulated gateway, behind the interposer if `faults` is set.
pub fn start_simulated(lane: &mut LaneHandle, api: SandboxApi, scratch: &Path, faults: bool) -> Result<()> {
    let interpose = faults.then(|| format!("--interpose={}", Ipv4Addr::LOCALHOST).into());
    let gateway = ["simulated".into(), api.to_string().into(), scratch.into()];
    start(lane, "gateway", interpose.into_iter().chain(gateway)).map(drop)
}

/// Takes control of the chart's gateway, which was `installed` so. On a lane with faults, it is also rerouted through
/// the interposer, provided that its Pod can reach `host`.
pub fn start_for_chart(
    lane: &mut LaneHandle,
    helm: &Helm,
    host: Option<IpAddr>,
    installed: &ChartInstall,
    upgrade: Option<&ChartInstall>,
) -> Result<()> {
    let Plan { faults, replicas, .. } = lane.record().plan;
    let option = faults.then(|| host.map_or("--no-host-address".into(), |host| format!("--interpose={host}")));
    let chart = ["chart".into(), helm.namespace.clone(), lane.run.to_string()];
    let arguments = option.into_iter().chain(chart).chain(replicas.map(|_| "--replicas".into()));
    let started = start(lane, "control", arguments.map(Into::into))?;
    for (file, chart_install) in
        [(INSTALLED_FILE, installed)].into_iter().chain(upgrade.map(|chart_install| (UPGRADE_FILE, chart_install)))
    {
        lane.write(&format!("{CONTROL_FOLDER}/{file}"), serde_json::to_vec(chart_install)?)?;
    }
    match started.interposer {
        Some(endpoint) => ui::step("put the interposer between the gateway and the API server", || {
            reroute::through(lane, &lane.path(CONTROL_FOLDER), helm, &endpoint)
        }),
        None => Ok(()),
    }
}

/// Keeps the lane's tests from reaching the control socket or the replicas of an enclosing run.
pub fn withhold(lane: &mut LaneHandle) {
    lane.environment.unset(CONTROL_VARIABLE);
    lane.environment.unset(REPLICAS_VARIABLE);
}

/// Waits for the rollback after a test that was killed while it had the release changed. On a lane that is up,
/// that may be a test of another run that is still going on.
pub fn await_rollback(environment: &Environment) -> Result<()> {
    let Some(folder) = environment.path(CONTROL_VARIABLE) else { return Ok(()) };
    Ok(gateway_lock::await_rollback(&folder, Deadline::after(install_timeout(environment)? * 2))?)
}

fn start(lane: &mut LaneHandle, name: &str, arguments: impl Iterator<Item = OsString>) -> Result<Started> {
    let (folder, log) = (lane.path(CONTROL_FOLDER), lane.path(&format!("{name}.log")));
    std::fs::create_dir(&folder)?;
    let server = lane.tool(own_program()?).args(["control"]).args([&folder, &log]).args(arguments);
    lane.serve(name, server)?;
    let read = || lane.check_servers().map(|()| Started::read(&folder));
    let started = until("the lane's control socket", Duration::from_secs(60), read)?;
    lane.environment.set(CONTROL_VARIABLE, folder);
    Ok(started)
}
