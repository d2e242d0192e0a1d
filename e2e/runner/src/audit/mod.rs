//! Listing what a gateway has and whose it is, to audit a run or a namespace, or to sweep.
//!
//! Like the library's cleanup, this gathers facts and carries out what the policy decides.

mod final_audit;
mod inventory;
mod leftover;
mod namespace_audit;
mod row;
mod sweep;

pub use self::final_audit::FinalAudit;
pub use self::inventory::Inventory;
pub use self::namespace_audit::NamespaceAudit;
pub use self::row::{Row, RowVerdict};
pub use self::sweep::{Sweep, Swept};
