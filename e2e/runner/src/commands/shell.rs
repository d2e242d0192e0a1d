//! `sandbox-e2e shell`.

use std::io::{IsTerminal, stdin, stdout};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use sandbox_e2e_lane::Config;
use sandbox_e2e_lane::sites::Site;
use sandbox_harness_core::cleanup::kept;
use sandbox_harness_core::clients::environment::Environment;

const BEST_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

#[derive(clap::Args)]
pub struct Arguments {
    /// A sandbox that a test has kept or still uses, as `sandbox-e2e status` lists them
    name: String,
    /// What to run there [default: bash, or else sh]
    #[arg(last = true)]
    command: Vec<String>,
}

/// This process becomes the CLI, so that the terminal, signals and the exit status are the command's own.
pub fn main(Arguments { name, command }: Arguments) -> Result<u8> {
    let sites = Site::all(&Config::read(Environment::default())?)?;
    let (site, ledger, claim) = Site::find(&sites, &name)?;
    let terminal = if stdin().is_terminal() && stdout().is_terminal() { "--tty" } else { "--no-tty" };
    let mut arguments = Vec::from(["sandbox", "exec", "--name", &name, terminal, "--"].map(String::from));
    arguments.extend(if command.is_empty() { BEST_SHELL.map(String::from).into() } else { command });
    let cli = kept::command_about(&site.backends.settings, ledger, claim, &arguments);
    let mut cli = cli.with_context(|| format!("could not enter sandbox {name}"))?;
    Err(cli.stdin(Stdio::inherit()).exec()).context("could not run the OpenShell CLI")
}
