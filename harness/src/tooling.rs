//! What `sandbox-e2e` shares with the library. It is no part of the API: the binary pins this
//! crate's exact version.

/// Auditing and sweeping. These decide for themselves what to delete: nothing here accepts a claim.
pub mod cleanup {
    pub use crate::cleanup::backends::Backends;
    pub use crate::cleanup::final_audit::{FinalAudit, RunFindings};
    pub use crate::cleanup::inventory::Inventory;
    pub use crate::cleanup::namespace_audit::NamespaceAudit;
    pub use crate::cleanup::row::{Row, RowVerdict};
    pub use crate::cleanup::runs::Runs;
    pub use crate::cleanup::snapshot::save_logs;
    pub use crate::cleanup::sweep::{Sweep, Swept};
    pub use crate::model::claim::{Claim, Proof, State};
    pub use crate::model::item::Noun;
    pub use crate::model::look::{Look, Unchecked};
    pub use crate::policy::ownership::OwnerStatus;
}

/// The OpenShell CLI and the settings.
pub mod clients {
    pub use crate::clients::cli::*;
    pub use crate::clients::environment::Environment;
    pub use crate::clients::settings::{NOTICES_VARIABLE, Settings};
    pub use crate::policy::sweep::Scope;
    pub use crate::store::run_folder::recording_cli::RecordingCli;
}

/// The control socket's messages, and what the explorer drives and judges sandboxes with.
pub mod faults {
    pub use crate::attempt::probe::{Probe, Settled};
    pub use crate::attempt::probe_set::ProbeSet;
    pub use crate::cleanup::eviction::{evict_pods, pods_of};
    pub use crate::clients::control::Control;
    pub use crate::model::faults::protocol::*;
    pub use crate::model::faults::rules::{BrokenRule, SandboxState};
    pub use crate::model::timeline::describe::asks_to_suspend;
    pub use crate::store::request_log::RequestLog;
}

/// The Kubernetes client.
pub mod kubernetes {
    pub use crate::clients::kubernetes::*;
    pub use crate::model::object::{Kind, Object};
}

/// Permits for what a lane makes.
pub mod policy {
    pub use crate::policy::lane::*;
    pub use crate::policy::{Permit, Refusal};
}

/// What a run stores: its Lease, its ledgers and its folder.
pub mod store {
    pub use crate::model::names::RunId;
    pub use crate::model::timeline::describe::last_call;
    pub use crate::store::lease::Lease;
    pub use crate::store::ledger::{LedgerContents, LedgerFolder};
    pub use crate::store::run_folder::{Header, MOST_MESSAGE_BYTES, discard_evidence, read_timeline, save_log};
}

/// Deadlines, child processes, threads and text.
pub mod util {
    pub use crate::util::deadline::{Deadline, TimedOut, brief};
    pub use crate::util::process::terminal;
    pub use crate::util::process::{Process, shell_line};
    pub use crate::util::redact::{Known, redact, redact_arguments, sensitivity_of, take_notice};
    pub use crate::util::tether::{Notice, Sensitivity, losses};
    pub use crate::util::text::{shorten, strip_ansi, tail};
    pub use crate::util::threads::{lock, parallel};
}
