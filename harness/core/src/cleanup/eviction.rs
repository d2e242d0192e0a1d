//! Evicting the Pods of one sandbox, as a node drain does.

use crate::Result;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::object::{Kind, Object};
use crate::policy::Permit;
use crate::policy::ownership::for_eviction;

/// The Pods that the Sandbox `resource` owns, by UID, and that nobody has deleted yet.
pub fn pods_of(cluster: &Cluster, resource: &Object) -> Result<Vec<Permit<Object>>> {
    let pods = cluster.list(Kind::POD, &Select::beside(resource))?.into_iter().filter(|pod| !pod.is_terminating());
    Ok(pods.filter_map(|pod| for_eviction(resource, pod)).collect())
}

/// Evicts each of `pods` by UID, so never a successor of the same name.
pub fn evict_pods(cluster: &Cluster, pods: &[Permit<Object>]) -> Result<()> {
    pods.iter().try_for_each(|pod| cluster.evict(pod))
}

/// Removes the Pods of `resource` that somebody has deleted already. A kubelet ignores a shorter grace period.
pub fn hurry_pods(cluster: &Cluster, resource: &Object) -> Result<()> {
    let pods = cluster.list(Kind::POD, &Select::beside(resource))?.into_iter().filter(Object::is_terminating);
    pods.filter_map(|pod| for_eviction(resource, pod)).try_for_each(|pod| cluster.force_delete(&pod))
}
