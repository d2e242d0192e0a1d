//! The client certificate that the chart generates, and the check that the gateway demands one.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sandbox_harness_core::Error;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::{Value, json};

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
    let whole = read(&lane.cluster()?, &lane.record().namespace, secret)?;
    for file in FILES {
        let contents = whole["data"][file].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        lane.write(&path(file), contents.with_context(|| format!("the Secret {secret} has no {file}"))?)?;
    }
    Ok(())
}

/// Sandboxes mount `secret` too, but the chart puts it only beside the gateway. The copy goes with the release.
pub fn share_with_sandboxes(lane: &LaneHandle, secret: &str, layout: &Layout) -> Result<()> {
    let (cluster, namespace) = (lane.cluster()?, &layout.sandbox_namespace);
    let original = read(&cluster, &layout.namespace, secret)?;
    let metadata = json!({ "name": secret, "namespace": namespace, "labels": release_labels(lane)? });
    match cluster
        .create(Kind::SECRET, json!({ "metadata": metadata, "type": original["type"], "data": original["data"] }))
    {
        Err(error) if error.http_status() == Some(409) => ensure!(
            read(&cluster, namespace, secret)?["data"] == original["data"],
            "namespace {namespace} has another gateway's Secret {secret}, with which sandboxes could not reach this \
             one; name another in server.tls.clientTlsSecretName"
        ),
        created => drop(created?),
    }
    Ok(())
}

/// Fails unless a call with no certificate reaches the gateway and is refused.
pub fn check_refusal(lane: &LaneHandle) -> Result<()> {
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
        Err(Error::Command { .. }) if forward.connections_made() > before => Ok(()),
        Err(error) => Err(error).context("the call with no certificate got no answer from it"),
    }
}

fn read(cluster: &Cluster, namespace: &str, secret: &str) -> Result<Value> {
    let found = cluster.list_whole(Kind::SECRET, &Select::within(namespace).named(secret))?.pop();
    found.with_context(|| {
        format!(
            "namespace {namespace} has no Secret {secret} with a client certificate (server.tls.clientTlsSecretName)"
        )
    })
}
