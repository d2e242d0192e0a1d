//! What outlives a test process: its ledger, its run's Lease, and the run's folder of evidence.

mod format_1;
pub mod lease;
pub mod ledger;
pub mod request_log;
pub mod run_folder;
