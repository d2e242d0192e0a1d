//! Evicting the Pods of one sandbox, as a node drain does.

use super::backends::Backends;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::object::{Kind, Object};
use crate::policy::Permit;
use crate::policy::ownership::{Ownership, Provenance, for_eviction};
use crate::{Error, Result};

/// The Pods that the Sandbox `resource` owns, by UID, and that nobody has deleted yet.
pub fn pods_of(cluster: &Cluster, resource: &Permit<Object>) -> Result<Vec<Permit<Object>>> {
    let pods = cluster.list(Kind::POD, &Select::beside(resource))?.into_iter().filter(|pod| !pod.is_terminating());
    Ok(pods.filter_map(|pod| for_eviction(resource, pod)).collect())
}

/// Evicts each of `pods` by UID, so never a successor of the same name.
pub fn evict_pods(cluster: &Cluster, pods: &[Permit<Object>]) -> Result<()> {
    pods.iter().try_for_each(|pod| cluster.evict(pod))
}

/// The permit for a Sandbox `resource` that a test on this machine has claimed, and has asked its lane to disturb.
pub fn claimed(backends: &Backends, resource: &Object) -> Result<Permit<Object>> {
    for ledger in backends.ledgers.read_open(None)?.iter().filter(|ledger| ledger.locked) {
        let claims = ledger.sandboxes().filter(|claim| claim.is_open() && claim.matches(resource));
        let mut permits =
            claims.map(|claim| Ownership::new(&ledger.run, &Provenance::Run, claim).for_resource(resource, None));
        if let Some(permit) = permits.find_map(Result::ok) {
            return Ok(permit);
        }
    }
    Err(Error::Invalid(format!("{resource} was left alone, because no running test owns it")))
}
