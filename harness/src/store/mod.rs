//! What outlives a test process: its ledger, its run's Lease, and the run's folder of evidence.

pub(crate) mod gateway_lock;
pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod request_log;
pub(crate) mod run_folder;
