//! This machine: signals, the terminal, and other programs.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

pub mod background;
pub mod inherited;
pub mod interrupt;
pub mod presence;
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
