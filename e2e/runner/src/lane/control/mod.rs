//! Control over a gateway that the lane itself started: restarting it, and placing faults on it.
//!
//! A server process of the lane listens on a Unix socket in the lane's private folder. It also runs
//! the interposer, if faults were asked for, and on `local` it is the simulated gateway's parent.

mod gateway;
pub mod reroute;
pub mod server;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::model::faults::protocol::CONTROL_VARIABLE;

use self::server::Started;
use crate::lane::{LaneHandle, SandboxApi};
use crate::sys::tool::{own_program, until};
use crate::sys::ui;

const FOLDER: &str = "control";

/// Starts the simulated gateway, behind the interposer if `faults` is set.
pub fn start_simulated(lane: &mut LaneHandle, api: SandboxApi, scratch: &Path, faults: bool) -> Result<()> {
    let interpose = faults.then(|| format!("--interpose={}", Ipv4Addr::LOCALHOST).into());
    let gateway = ["simulated".into(), api.to_string().into(), scratch.into()];
    start(lane, "gateway", interpose.into_iter().chain(gateway)).map(drop)
}

/// Takes control of the chart's gateway in `namespace`. With `faults`, it is also rerouted through
/// the interposer, provided that its Pod can reach `host`.
pub fn start_for_chart(lane: &mut LaneHandle, namespace: &str, host: Option<IpAddr>, faults: bool) -> Result<()> {
    let run = lane.run.to_string();
    let option = faults.then(|| host.map_or("--no-host-address".into(), |host| format!("--interpose={host}").into()));
    let started = start(lane, "control", option.into_iter().chain(["chart".into(), namespace.into(), run.into()]))?;
    match started.interposer {
        Some(endpoint) => ui::step("put the interposer between the gateway and the API server", || {
            reroute::through(lane, &lane.path(FOLDER), namespace, &endpoint)
        }),
        None => Ok(()),
    }
}

/// Keeps the lane's tests from reaching the control socket of an enclosing run.
pub fn withhold(lane: &mut LaneHandle) {
    lane.environment.unset(CONTROL_VARIABLE);
}

fn start(lane: &mut LaneHandle, name: &str, arguments: impl Iterator<Item = OsString>) -> Result<Started> {
    let (folder, log) = (lane.path(FOLDER), lane.path(&format!("{name}.log")));
    std::fs::create_dir(&folder)?;
    let server = lane.tool(own_program()?).args(["control"]).args([&folder, &log]).args(arguments);
    lane.serve(name, server)?;
    let read = || lane.check_servers().map(|()| Started::read(&folder));
    let started = until("the lane's control socket", Duration::from_secs(60), read)?;
    lane.environment.set(CONTROL_VARIABLE, folder);
    Ok(started)
}
