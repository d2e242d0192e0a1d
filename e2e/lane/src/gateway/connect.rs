//! Connects this process to the chart's gateway, and exports what OpenShell's own tests read.

use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::tool::until;
use sandbox_harness_core::clients::gateway::Gateway;
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::model::faults::protocol::REPLICAS_VARIABLE;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::json;

use super::{mutual_tls, openshift, reroute};
use crate::forward::Forward;
use crate::{LaneHandle, TeardownStep};

/// Starts the threads that a chart lane needs, so each process that takes a lane over calls it again.
pub fn connect(lane: &mut LaneHandle) -> Result<()> {
    openshift::follow_managed_namespaces(lane)?;
    forward(lane)
}

/// Opens the gateway's local ports, and points the CLI at them.
pub fn forward(lane: &mut LaneHandle) -> Result<()> {
    let forward = Forward::to_chart(&lane.record(), lane.cluster()?, lane.control.as_ref(), &lane.presence)?;
    let (ports, replica_ports) = (forward.ports, forward.replica_ports.clone());
    lane.forward = Some(forward);

    let scheme = if lane.record().client_secret.is_some() { "https" } else { "http" };
    let endpoint = |port| format!("{scheme}://127.0.0.1:{port}");
    register(lane, &endpoint(ports.gateway), ports.gateway)?;
    let environment = &mut lane.environment;
    if !replica_ports.is_empty() {
        environment.set(REPLICAS_VARIABLE, Vec::from_iter(replica_ports.into_iter().map(endpoint)).join(" "));
    }
    environment.set("OPENSHELL_E2E_HEALTH_PORT", ports.health.to_string());
    for (name, default) in [("OPENSHELL_PROVISION_TIMEOUT", "300"), ("CONTAINER_ENGINE", "docker")] {
        environment.set(name, environment.text(name).unwrap_or(default.into()));
    }
    lane.update(|record| {
        record.ports = Some(ports);
        record.store_variables(&lane.environment);
    })
}

/// Registers the gateway with the CLI at `endpoint`, whose port is `port`.
pub fn register(lane: &mut LaneHandle, endpoint: &str, port: u16) -> Result<()> {
    let (name, folder) = (lane.run.resource_name(), folder(lane));
    let mode = match lane.record().client_secret {
        Some(secret) => mutual_tls::store(lane, &secret, &format!("{folder}/mtls")).map(|()| "mtls")?,
        None => "plaintext",
    };
    let metadata = json!({
        "name": name, "gateway_endpoint": endpoint, "gateway_port": port, "is_remote": false, "auth_mode": mode,
    });
    lane.write(&format!("{folder}/metadata.json"), metadata.to_string())?;
    lane.write("config/openshell/active_gateway", &name)?;
    lane.isolate_cli()?;
    lane.use_gateway(Gateway { name: Some(name), endpoint: Some(endpoint.into()) });
    Ok(())
}

/// Deletes the registered client certificate, because the chart is about to generate another.
pub fn forget_certificate(lane: &LaneHandle) -> Result<()> {
    Ok(std::fs::remove_dir_all(lane.path(&folder(lane)).join("mtls"))?)
}

/// Where the gateway is registered, within the lane's private folder.
fn folder(lane: &LaneHandle) -> String {
    format!("config/openshell/gateways/{}", lane.run.resource_name())
}

/// Connects to the gateway of a lane whose supervisor is gone. Says `false` if the lane has none: it never
/// answered, or the release in its namespace is not this lane's any more.
pub fn reconnect(lane: &mut LaneHandle) -> Result<bool> {
    let record = lane.record();
    let has_release = record.ports.is_some() && record.undo.iter().any(|step| matches!(step, TeardownStep::Release(_)));
    if !has_release || !lane.helm(&record.namespace)?.has_gateway(Some(&lane.run))? {
        return Ok(false);
    }
    for step in &record.undo {
        if let TeardownStep::Release(release) = step {
            let namespace = &release.layout.sandbox_namespace;
            ensure!(
                lane.ownership()?.reaches(namespace),
                "its record names namespace {namespace}, where nothing is its release's, so no sandbox there was touched"
            );
            lane.use_namespace(namespace);
        }
    }
    reroute::restore(lane, &record.namespace)?;
    connect(lane).map(|()| true)
}

/// Waits until `sandbox list` succeeds. `status` would exit 0 even if authentication failed.
pub fn await_answer(lane: &LaneHandle) -> Result<()> {
    await_answer_within(lane, lane.config.install_timeout.min(Duration::from_secs(60)))
}

/// The same, for at most `timeout`. A login that is refused ends the wait at once.
pub fn await_answer_within(lane: &LaneHandle, timeout: Duration) -> Result<()> {
    let (cli, mut last_error) = (lane.cli()?, None);
    let listed = until("`sandbox list` to succeed", timeout, || {
        last_error = cli.by(Deadline::after(Duration::from_secs(10))).run(["sandbox", "list"]).err();
        match last_error.take_if(|error| error.is(Complaint::NotLoggedIn)) {
            Some(refusal) => Err(refusal.into()),
            None => Ok(last_error.is_none().then_some(())),
        }
    });
    listed.map_err(|error| last_error.filter(|_| !error.is::<Interrupted>()).map_or(error, Into::into))
}
