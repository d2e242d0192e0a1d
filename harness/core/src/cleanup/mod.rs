//! Removing what tests leave, and auditing what stays.
//!
//! This layer gathers facts and carries decisions out. [`policy`](crate::policy) makes them.

pub mod abandoned;
pub mod backends;
pub mod cleaner;
pub(crate) mod collect;
pub mod dependents;
pub mod eviction;
pub mod inventory;
pub mod kept;
pub mod leftover;
mod other_things;
pub mod recovery;
mod removal;
pub mod row;
pub mod run_end;
pub mod runs;
pub mod sandbox_log;
pub mod snapshot;
pub mod sweep;
pub mod volumes;
pub(crate) mod watchdog;
