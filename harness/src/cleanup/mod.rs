//! Removing sandboxes, and deciding which may be removed.

pub(crate) mod backends;
pub(crate) mod cleaner;
pub(crate) mod dependents;
pub(crate) mod eviction;
pub(crate) mod recovery;
mod removal;
pub(crate) mod sandbox_log;
pub(crate) mod snapshot;
pub(crate) mod watchdog;
