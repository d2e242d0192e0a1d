//! This machine, as `sandbox-e2e` and its crates use it.
//!
//! - [`tool::Tool`] runs another program, and a [`reaper::Reaper`] acts if this process dies.
//! - [`interrupt`] says why a run has to stop.
//! - [`ui`] prints.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

pub mod inherited;
pub mod interrupt;
pub mod reaper;
pub mod tool;
pub mod ui;

/// The exit statuses. `run` also passes on that of a failing command.
pub mod status {
    pub const CLEAN: u8 = 0;
    pub const FINDING: u8 = 1;
    pub const UNKNOWN: u8 = 2;
    pub const INTERRUPTED: u8 = 130;
}
