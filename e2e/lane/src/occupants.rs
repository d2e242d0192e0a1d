//! What a delete would take with it that is not the lane's: a namespace's objects, or a CRD's.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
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
    let found = cluster.list_typed(&Select::everywhere().named(crd))?.pop();
    let Some(CustomResourceDefinition { spec, .. }) = found else { return Ok(Vec::new()) };
    // The stored version needs no conversion webhook.
    let served = spec.versions.iter().filter(|version| version.served);
    let Some(version) = served.max_by_key(|version| version.storage) else { return Ok(Vec::new()) };
    let kind = Kind::discovered(&spec.names.kind, &format!("{}/{}", spec.group, version.name), &spec.names.plural);
    Ok(cluster.list(kind, &Select::everywhere())?.iter().map(with_namespace).collect())
}
