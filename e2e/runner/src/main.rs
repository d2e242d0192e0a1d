//! `sandbox-e2e`: runs OpenShell end-to-end tests on a lane, then audits, sweeps and reports.

mod arguments;
mod audit;
mod doctor;
mod interrupt;
mod lane;
mod lifeline;
mod races;
mod report;
mod run;
mod summary;
mod survey;
mod sweep;
mod tool;
mod ui;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::arguments::{Arguments, Command};

/// The exit statuses. `run` also passes on that of a failing command.
mod status {
    pub const CLEAN: u8 = 0;
    pub const FINDING: u8 = 1;
    pub const UNKNOWN: u8 = 2;
    pub const INTERRUPTED: u8 = 130;
}

fn main() -> ExitCode {
    // The local lane links this binary as `openshell`, so that one installed program is enough.
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("openshell")) {
        return sandbox_sim::cli::main();
    }
    dispatch(Arguments::parse().command).unwrap_or_else(|error| {
        ui::error(&error);
        status::UNKNOWN.into()
    })
}

fn dispatch(command: Command) -> Result<ExitCode> {
    let status = match command {
        Command::Run { target, command } if command.is_empty() => run::main(target, own_command(["scenarios"])?)?,
        Command::Run { target, command } => run::main(target, command)?,
        Command::Races { target, options } => run::main(target, own_command(options.for_lane(target.lane()?))?)?,
        Command::Audit { json } => audit::main(json)?,
        Command::Sweep { dry_run, run, json } => sweep::main(dry_run, run, json)?,
        Command::Doctor { target } => doctor::main(target)?,
        Command::Report { run_dir } => {
            ui::result(report::write(&run_dir)?.display());
            status::CLEAN
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sandbox-e2e", &mut script);
            ui::result(String::from_utf8_lossy(&script));
            status::CLEAN
        }
        Command::Scenarios { .. } => {
            return Ok(sandbox_harness::scenario::main_under(&["scenarios"], sandbox_scenarios::all()));
        }
        Command::Hunt(options) => races::hunt(options)?,
        Command::Simulator { api, scratch } => sandbox_sim::serve(&api, &scratch).map(|()| status::CLEAN)?,
    };
    Ok(status.into())
}

fn own_command(arguments: impl IntoIterator<Item = impl Into<std::ffi::OsString>>) -> Result<Vec<std::ffi::OsString>> {
    Ok([std::env::current_exe()?.into()].into_iter().chain(arguments.into_iter().map(Into::into)).collect())
}
