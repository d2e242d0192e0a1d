//! The copy of a lane's record in its cluster: a ConfigMap, with a Lease that shows that the lane is alive.
//!
//! The Lease is created first and deleted last. So a ConfigMap without its Lease belongs to a lane
//! that a sweep has already found dead.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::{LaneOwnership, RECORD_LABEL as LABEL};
use sandbox_harness_core::store::lease::Lease;
use serde_json::json;

use super::{LaneRecord, TeardownStep};
use crate::CONFIG_MAP;
use crate::renewal::Renewal;

const KEY: &str = "lane.json";

/// Creates the Lease and the ConfigMap. A user who may not do that gets a warning.
pub fn create(cluster: Cluster, record: &LaneRecord, id: &RunId, duration: Duration) -> Result<Option<Renewal>> {
    let metadata = ObjectMeta {
        name: Some(name(record)),
        namespace: Some(record.namespace.clone()),
        labels: Some([(LABEL.into(), record.run.to_string())].into()),
        ..ObjectMeta::default()
    };
    let config_map = ConfigMap { metadata, data: Some(data(record)?), ..ConfigMap::default() };
    let created = Lease::create(&cluster, &record.namespace, id, duration)
        .and_then(|lease| cluster.create_typed(&config_map).map(|_| lease));
    match created {
        Err(error) if error.is_forbidden() => {
            ui::warn(format_args!("if this machine vanishes, no other run can remove this lane: {error}"));
            Ok(None)
        }
        lease => Ok(Some(Renewal::of_lane(cluster, lease?))),
    }
}

/// Renews the Lease `id`, if that is still held.
pub fn resume(cluster: Cluster, namespace: &str, id: &RunId) -> Result<Option<Renewal>> {
    match find_lease(&cluster, namespace, id) {
        Err(error) if error.is_forbidden() => {
            ui::warn(format_args!("the lane has no Lease: {error}"));
            Ok(None)
        }
        lease => Ok(lease?.filter(|lease| lease.held).map(|lease| Renewal::of_lane(cluster, lease))),
    }
}

pub fn save(cluster: &Cluster, record: &LaneRecord) -> Result<()> {
    let patch = json!({ "data": data(record)? });
    Ok(cluster.patch(CONFIG_MAP, Some(&record.namespace), &name(record), patch).map(drop)?)
}

/// The lanes that are recorded in `namespace`.
pub fn list(cluster: &Cluster, namespace: &str) -> Result<Vec<LaneRecord>> {
    let read = |config_map: &ConfigMap| {
        let text = config_map.data.as_ref().and_then(|data| data.get(KEY));
        let stored = serde_json::from_str(text.map_or("", String::as_str));
        let record = stored.map_err(Into::into).and_then(LaneRecord::parse);
        let mut record = record.with_context(|| format!("could not read {}", Object::from(config_map)))?;
        // Whoever can write to the cluster must not direct what happens on this machine.
        record.local = Default::default();
        record.undo.retain(|step| !matches!(step, TeardownStep::Cluster { .. }));
        record.namespace = namespace.into();
        // Otherwise a second ConfigMap could speak for a lane that has one of its own.
        Ok((config_map.metadata.name == Some(name(&record))).then_some(record))
    };
    cluster
        .list_typed(&Select::within(namespace).labelled(LABEL))?
        .iter()
        .map(read)
        .filter_map(Result::transpose)
        .collect()
}

/// Deletes the ConfigMap, and then the Lease.
pub fn remove(cluster: &Cluster, record: &LaneRecord, ownership: &LaneOwnership, id: &RunId) -> Result<()> {
    for config_map in cluster.list(CONFIG_MAP, &Select::within(&record.namespace).named(&name(record)))? {
        cluster.delete(&ownership.for_object(&config_map)?)?;
    }
    match find_lease(cluster, &record.namespace, id) {
        // Then `create` could not make one either, and has warned.
        Err(error) if error.is_forbidden() => Ok(()),
        lease => Ok(lease?.map_or(Ok(()), |lease| lease.delete(cluster))?),
    }
}

/// Marks the lane as over, so that the next run or sweep retries its remaining steps without waiting.
pub fn release_lease(cluster: &Cluster, record: &LaneRecord, id: &RunId) -> Result<()> {
    let lease = find_lease(cluster, &record.namespace, id)?;
    Ok(lease.map(|lease| lease.release(cluster)).transpose().map(drop)?)
}

pub fn lease_id(record: &LaneRecord) -> Option<&RunId> {
    record
        .undo
        .iter()
        .find_map(|step| if let TeardownStep::ClusterRecord { lease } = step { Some(lease) } else { None })
}

/// The arguments of `kubectl delete` for both objects.
pub fn object_names(record: &LaneRecord, id: &RunId) -> [String; 2] {
    [format!("configmap/{}", name(record)), format!("{}/sandbox-e2e-{id}", Kind::LEASE.plural)]
}

fn find_lease(cluster: &Cluster, namespace: &str, id: &RunId) -> sandbox_harness_core::Result<Option<Lease>> {
    Ok(Lease::list(cluster, namespace)?.into_iter().find(|lease| lease.run == *id))
}

fn name(record: &LaneRecord) -> String {
    format!("{LABEL}-{}", record.run)
}

fn data(record: &LaneRecord) -> Result<BTreeMap<String, String>> {
    let mut shared = record.clone();
    shared.local = Default::default();
    Ok([(KEY.into(), serde_json::to_string(&shared)?)].into())
}
