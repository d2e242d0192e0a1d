//! `sandbox-e2e`: runs OpenShell end-to-end tests on a lane, then audits, sweeps and reports.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

// Each layer imports only from those below it here. The library's `tests/layers.rs` checks that.
mod commands;

mod live;

mod run;

mod audit;

use std::path::Path;
use std::process::ExitCode;

use sandbox_e2e_host::{status, ui};

fn main() -> ExitCode {
    // The local lane links this binary as `openshell`, so that one installed program is enough.
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("openshell")) {
        return sandbox_sim::cli::main();
    }
    sandbox_e2e_host::inherited::raise_open_files();
    commands::main().unwrap_or_else(|error| {
        ui::error(&error);
        status::UNKNOWN.into()
    })
}
