//! What outlives a test process: its ledger, its run's Lease, and the run's folder of evidence.

pub(crate) mod lease;
pub(crate) mod ledger;
pub(crate) mod run_folder;
