//! The client certificate that the chart generates, and the check that the gateway demands one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_harness_core::Error;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::util::deadline::Deadline;

use super::labels::release_labels;
use crate::LaneHandle;
use crate::state::layout::Layout;

/// The keys of the Secret, which are also the names of the CLI's files.
const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

const CALL: Duration = Duration::from_secs(60);

/// Writes the certificate in `secret` to `folder` of the lane's private folder, unless it is there already.
pub fn store(lane: &LaneHandle, secret: &str, folder: &str) -> Result<()> {
    let path = |file| format!("{folder}/{file}");
    if FILES.into_iter().all(|file| lane.path(&path(file)).exists()) {
        return Ok(());
    }
    let mut data = read(&lane.cluster()?, &lane.record().namespace, secret)?.data.unwrap_or_default();
    for file in FILES {
        let contents = data.remove(file).with_context(|| format!("the Secret {secret} has no {file}"))?;
        lane.write(&path(file), contents.0)?;
    }
    Ok(())
}

/// Sandboxes mount `secret` too, but the chart puts it only beside the gateway. The copy goes with the release.
pub fn share_with_sandboxes(lane: &LaneHandle, secret: &str, layout: &Layout) -> Result<()> {
    let (cluster, namespace) = (lane.cluster()?, &layout.sandbox_namespace);
    let original = read(&cluster, &layout.namespace, secret)?;
    let metadata = ObjectMeta {
        name: Some(secret.into()),
        namespace: Some(namespace.clone()),
        labels: Some(release_labels(lane)?),
        ..ObjectMeta::default()
    };
    let copy = Secret { metadata, type_: original.type_, data: original.data, ..Secret::default() };
    match cluster.create_typed(&copy) {
        Err(error) if error.http_status() == Some(409) => ensure!(
            read(&cluster, namespace, secret)?.data == copy.data,
            "namespace {namespace} has another gateway's Secret {secret}, with which sandboxes could not reach this \
             one; name another in server.tls.clientTlsSecretName"
        ),
        created => drop(created?),
    }
    Ok(())
}

/// Fails unless a call with no certificate reaches the gateway and is refused. Returns the kind of that refusal.
pub fn check_refusal(lane: &LaneHandle) -> Result<Complaint> {
    let forward = lane.forward.as_ref().context("the gateway has no port")?;
    let mut stranger = lane.environment.clone();
    stranger.set("XDG_CONFIG_HOME", lane.path("no-config"));
    stranger.unset("OPENSHELL_GATEWAY");
    stranger.set("OPENSHELL_GATEWAY_ENDPOINT", format!("https://127.0.0.1:{}", forward.ports.gateway));
    // Without this, the CLI does not even connect if it has no certificate.
    stranger.set("OPENSHELL_GATEWAY_INSECURE", "true");

    let before = forward.connections_made();
    match Cli::new(&Settings::read(stranger)?)?.by(Deadline::after(CALL)).run(["sandbox", "list"]) {
        Ok(_) => bail!(
            "it lets in a caller that has no certificate, so anybody in the cluster could administer it\n  set \
             server.auth.allowUnauthenticatedUsers: false in your values; or, for a gateway that is open on \
             purpose, server.disableTls: true"
        ),
        Err(Error::Command { complaint, .. }) if forward.connections_made() > before => Ok(complaint),
        Err(error) => Err(error).context("the call with no certificate got no answer from it"),
    }
}

fn read(cluster: &Cluster, namespace: &str, secret: &str) -> Result<Secret> {
    let found = cluster.list_typed(&Select::within(namespace).named(secret))?.pop();
    found.with_context(|| {
        format!(
            "namespace {namespace} has no Secret {secret} with a client certificate (server.tls.clientTlsSecretName)"
        )
    })
}
