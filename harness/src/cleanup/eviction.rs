//! Evicting the Pods of one sandbox, as a node drain does.

use crate::Result;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::object::{Kind, Object};

/// The Pods that the Sandbox `resource` owns, by UID, and that nobody has deleted yet.
pub fn pods_of(cluster: &Cluster, resource: &Object) -> Result<Vec<Object>> {
    let mut pods = cluster.list(Kind::POD, &Select::beside(resource))?;
    pods.retain(|pod| !pod.is_terminating() && pod.owner_references.iter().any(|owner| owner.uid == resource.uid));
    Ok(pods)
}

/// Evicts each of `pods` by UID, so never a successor of the same name.
pub fn evict_pods(cluster: &Cluster, pods: &[Object]) -> Result<()> {
    pods.iter().try_for_each(|pod| cluster.evict(pod))
}
