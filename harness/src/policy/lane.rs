//! Permits for what a lane or a run makes for itself.

use super::{Permit, Refusal};
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};

/// The label of a run's Lease. Its value is the run's id.
pub const LEASE_LABEL: &str = "sandbox-harness/run";

/// Leave to delete the Lease of `run`.
pub fn lease(run: &RunId, lease: &Object) -> Result<Permit<Object>, Refusal> {
    let is_marked = lease.name == run.resource_name() && lease.label(LEASE_LABEL) == Some(run.as_str());
    if lease.kind == Kind::LEASE && is_marked { Ok(Permit(lease.clone())) } else { Err(Refusal::Unmarked) }
}
