//! `sandbox-e2e run`.

use std::ffi::OsString;

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;

use crate::run::{RunOptions, Tests, WIDEST};
use sandbox_e2e_host::tool::own_command;
use sandbox_e2e_lane::LaneFlags;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    #[command(flatten)]
    options: RunOptions,
    /// The command that runs your tests [default: the built-in tests]
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main(Arguments { target, options, command }: Arguments) -> Result<u8> {
    let (command, tests) = if command.is_empty() {
        (own_command(["scenarios", &format!("--test-threads={WIDEST}")])?, Tests::BuiltIn)
    } else {
        (command, Tests::Users)
    };
    crate::run::main(Environment::default(), target, command, tests, options)
}
