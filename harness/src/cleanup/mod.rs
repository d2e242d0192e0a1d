//! Removing sandboxes, and deciding which may be removed.
//!
//! Every decision is a pure function in [`policy`]. [`removal`] carries one out, and only through a
//! [`Cleaner`](cleaner::Cleaner), which nothing outside this crate can make.

pub(crate) mod backends;
pub(crate) mod cleaner;
pub(crate) mod dependents;
pub(crate) mod eviction;
pub(crate) mod final_audit;
pub(crate) mod inventory;
pub(crate) mod namespace_audit;
pub(crate) mod policy;
mod recovery;
mod removal;
pub(crate) mod row;
pub(crate) mod runs;
pub(crate) mod sandbox_log;
pub(crate) mod snapshot;
pub(crate) mod sweep;
mod undo;
pub(crate) mod watchdog;
