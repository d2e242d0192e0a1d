//! What a delete would take with it that is not the lane's: a namespace's objects, or a CRD's.

use anyhow::Result;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{items, text};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::contents::Contents;
use sandbox_harness_core::util::threads::parallel;

use crate::CRD;

/// Kubernetes creates it, and people do not work in it.
const UNUSED_NAMESPACE: &str = "kube-public";

/// A phrase for each thing that keeps `container` from being deleted. What may not be listed is such a thing too.
pub fn of(cluster: &Cluster, container: &Object, run: &RunId) -> Result<Vec<String>> {
    let found = match container.kind {
        Kind::NAMESPACE => in_namespace(cluster, &container.name, run),
        CRD => instances(cluster, &container.name),
        _ => return Ok(Vec::new()),
    };
    match found {
        Err(error) if error.is_forbidden() => Ok(vec![format!("whatever this user may not see: {error}")]),
        found => Ok(found?),
    }
}

/// Such as `StatefulSet db in namespace team`.
pub fn with_namespace(object: &Object) -> String {
    object.namespace.as_ref().map_or(object.to_string(), |namespace| format!("{object} in namespace {namespace}"))
}

fn in_namespace(cluster: &Cluster, namespace: &str, run: &RunId) -> sandbox_harness_core::Result<Vec<String>> {
    let list = |namespace, kinds: &[Kind]| {
        let lists = parallel(kinds, |kind| cluster.list(*kind, &Select::within(namespace)));
        lists.into_iter().collect::<Result<Vec<_>, _>>().map(|lists| lists.concat())
    };
    let kinds = cluster.namespaced_kinds()?;
    let mut contents = Contents { objects: list(namespace, &kinds)?, kinds, of_an_unused_namespace: Vec::new() };
    let mut in_doubt = Vec::from_iter(contents.of_others(run).iter().map(|object| object.kind));
    in_doubt.dedup();
    contents.of_an_unused_namespace = list(UNUSED_NAMESPACE, &in_doubt).unwrap_or_default();
    Ok(contents.of_others(run).iter().map(ToString::to_string).collect())
}

fn instances(cluster: &Cluster, crd: &str) -> sandbox_harness_core::Result<Vec<String>> {
    let Some(crd) = cluster.list_whole(CRD, &Select::everywhere().named(crd))?.pop() else { return Ok(Vec::new()) };
    let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
    // The stored version needs no conversion webhook.
    let served = items(&spec["versions"]).iter().filter(|version| version["served"] == true);
    let Some(version) = served.max_by_key(|version| version["storage"] == true) else { return Ok(Vec::new()) };
    let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
    let kind = Kind::discovered(text(&names["kind"]), &api_version, text(&names["plural"]));
    Ok(cluster.list(kind, &Select::everywhere())?.iter().map(with_namespace).collect())
}
