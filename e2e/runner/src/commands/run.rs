//! `sandbox-e2e run`.

use std::ffi::OsString;

use anyhow::Result;
use sandbox_harness_core::clients::environment::Environment;

use crate::lane::Target;
use crate::run::Tests;
use crate::sys::tool::own_command;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// What to run; by default, the built-in scenarios
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn main(Arguments { target, command }: Arguments) -> Result<u8> {
    let (command, tests) =
        if command.is_empty() { (own_command(["scenarios"])?, Tests::BuiltIn) } else { (command, Tests::Users) };
    crate::run::main(Environment::default(), target, command, tests)
}
