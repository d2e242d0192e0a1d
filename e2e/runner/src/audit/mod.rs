//! Auditing a run once its command has ended, or a namespace at any time.

mod final_audit;
mod namespace_audit;

pub use self::final_audit::FinalAudit;
pub use self::namespace_audit::NamespaceAudit;
