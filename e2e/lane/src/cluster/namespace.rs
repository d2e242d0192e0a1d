//! The namespaces that a chart lane needs. One that was there before stays.

use anyhow::Result;
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::object::{Kind, Object};
use serde_json::json;

use crate::{LaneHandle, TeardownStep, leftovers};

/// Creates the namespace unless it exists. One that is still Terminating is waited for first.
pub fn ensure(lane: &LaneHandle, name: &str) -> Result<()> {
    let cluster = lane.cluster()?;
    match find(&cluster, name) {
        Ok(None) => {}
        Ok(Some(old)) if old.is_terminating() => ui::step(&format!("wait for the old namespace {name} to go"), || {
            leftovers::await_gone(&cluster, vec![old], lane.config.install_timeout)
        })?,
        Ok(Some(_)) => return Ok(()),
        // A user who may use a namespace need not be allowed to read it.
        Err(error) if error.is_forbidden() => {
            ui::warn(format_args!("assuming that namespace {name} exists: {error}"));
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    }
    lane.will_undo(TeardownStep::Namespace { name: name.into() })?;
    match cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": name, "labels": lane.ownership()?.labels() } }))
    {
        Err(error) if error.http_status() != Some(409) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Deletes the namespace if this lane created it, and if nobody else has put anything in it.
pub fn remove(lane: &LaneHandle, name: &str) -> Result<()> {
    let cluster = lane.cluster()?;
    let (ownership, found) = (lane.ownership()?, find(&cluster, name)?);
    let Some(permit) = found.map(|found| leftovers::if_ours(&ownership, &found)).transpose()?.flatten() else {
        return Ok(());
    };
    leftovers::remove(lane, vec![Ok(permit)], lane.config.install_timeout)
}

fn find(cluster: &Cluster, name: &str) -> sandbox_harness_core::Result<Option<Object>> {
    match cluster.get(&format!("/api/v1/namespaces/{name}")) {
        Err(error) if error.http_status() == Some(404) => Ok(None),
        found => Ok(Some(Object::of(Kind::NAMESPACE, &found?))),
    }
}
