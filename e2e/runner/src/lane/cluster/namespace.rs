//! The namespaces that a chart lane needs. One that was there before stays.

use anyhow::{Result, bail, ensure};
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object, Select};
use serde_json::json;

use crate::lane::gateway::{Helm, leftovers};
use crate::lane::state::in_cluster;
use crate::lane::{CONFIG_MAP, LaneContext, RUN_LABEL, Spared, Undo, install_timeout, is_labelled};
use crate::sys::ui;

/// Creates the namespace unless it exists. One that is still Terminating is waited for first.
pub fn ensure(lane: &LaneContext, name: &str) -> Result<()> {
    let cluster = lane.cluster()?;
    match find(&cluster, name) {
        Ok(None) => {}
        Ok(Some(old)) if old.is_terminating() => ui::step(&format!("wait for the old namespace {name} to go"), || {
            leftovers::await_gone(&cluster, vec![old], install_timeout(&lane.environment)?)
        })?,
        Ok(Some(_)) => return Ok(()),
        // A user who may use a namespace need not be allowed to read it.
        Err(error) if error.http_status() == Some(403) => {
            ui::warn(format_args!("assuming that namespace {name} exists: {error}"));
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    }
    lane.will_undo(Undo::Namespace { name: name.into() })?;
    match cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": name, "labels": { RUN_LABEL: lane.run } } })) {
        Err(error) if error.http_status() != Some(409) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Deletes the namespace if this lane created it, and if nobody else has moved in since.
pub fn remove(lane: &LaneContext, name: &str) -> Result<()> {
    let cluster = lane.cluster()?;
    let Some(namespace) = find(&cluster, name)?.filter(|found| is_labelled(found, &lane.run)) else { return Ok(()) };

    let helm = Helm::of(lane, name)?;
    let ours = helm.releases(Some(&lane.run))?;
    let others: Vec<_> = helm.releases(None)?.into_iter().filter(|release| !ours.contains(release)).collect();
    ensure!(others.is_empty(), Spared(format!("somebody else has installed {} there since", others.join(", "))));

    let lanes = Select::within(name).labelled(&format!("{0},{0}!={1}", in_cluster::LABEL, lane.run));
    if let Some(other) = cluster.list(CONFIG_MAP, &lanes)?.first() {
        bail!(Spared(format!("run {} is using it", other.label(in_cluster::LABEL).unwrap_or_default())));
    }
    leftovers::remove(&cluster, vec![namespace], helm.timeout)
}

fn find(cluster: &Cluster, name: &str) -> sandbox_harness::Result<Option<Object>> {
    match cluster.get(&format!("/api/v1/namespaces/{name}")) {
        Err(error) if error.http_status() == Some(404) => Ok(None),
        found => Ok(Some(Object::of(Kind::NAMESPACE, &found?))),
    }
}
