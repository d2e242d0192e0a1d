//! Removing what tests leave, and auditing what stays.
//!
//! This layer gathers facts and carries decisions out. [`policy`](crate::policy) makes them.

pub(crate) mod abandoned;
pub(crate) mod backends;
pub(crate) mod cleaner;
pub(crate) mod dependents;
pub(crate) mod eviction;
pub(crate) mod final_audit;
pub(crate) mod inventory;
mod leftover;
pub(crate) mod namespace_audit;
mod recovery;
mod removal;
pub(crate) mod row;
pub(crate) mod runs;
pub(crate) mod sandbox_log;
pub(crate) mod snapshot;
pub(crate) mod sweep;
mod undo;
pub(crate) mod watchdog;
