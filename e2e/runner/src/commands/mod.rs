//! The command line. Each subcommand has a file of its own, with its arguments.

mod audit;
mod doctor;
mod down;
mod env;
mod explore;
mod expose;
mod races;
mod remove;
mod report;
mod run;
mod sandbox_table;
mod shell;
mod status;
mod sweep;
mod up;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use sandbox_e2e_host::status::CLEAN;
use sandbox_e2e_host::ui;

/// Runs end-to-end tests against an OpenShell gateway, and removes the sandboxes that they create.
#[derive(Parser)]
#[command(
    name = "sandbox-e2e",
    version,
    after_help = "The exit status is 0 if all is well, 1 after a leak or a finding, 2 if it could not run or could not \
                  tell,\nand 130 if it was interrupted. If your command fails, `run` exits with that command's status."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Set up a lane (a cluster and a gateway), run a command, remove what it has left, and take the lane down
    Run(run::Arguments),
    /// Set up a lane and leave it up, for tests from any shell, IDE or debugger
    Up(up::Arguments),
    /// Print the variables of the lane that is up, for `eval "$(sandbox-e2e env)"`
    Env(env::Arguments),
    /// Remove the lane that is up, with its sandboxes
    Down(down::Arguments),
    /// Let sandboxes reach a port of this machine until stdin closes, and print the address for them
    Expose(expose::Arguments),
    /// Show the lanes that are up, the running tests with their sandboxes, and what is kept
    Status(status::Arguments),
    /// Open a shell in a sandbox that a test has kept, or is using
    Shell(shell::Arguments),
    /// Remove a kept sandbox, and everything else that its test has kept
    Remove(remove::Arguments),
    /// Stop and start sandboxes with random pauses, and report any that ends up in a wrong state
    Races(races::Arguments),
    /// Make the gateway's requests and connections fail, and report what it does not recover from
    Explore(explore::Arguments),
    /// List the namespace's sandboxes and their owners, and fail if one has leaked
    Audit(audit::Arguments),
    /// Remove what earlier runs have left because they were killed
    Sweep(sweep::Arguments),
    /// Check what a lane needs, and say how to get what is missing
    Doctor(doctor::Arguments),
    /// Write a run's report.html, even if the run was killed, or merge several runs into one result
    Report(report::Arguments),
    /// Print a completion script
    Completions {
        /// The shell that it is for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Run the built-in tests, with the arguments of a test binary; use it inside `run`
    #[command(disable_help_flag = true)]
    Scenarios {
        /// libtest's arguments, such as a name filter or --list
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// What `explore` runs on its lane
    #[command(hide = true)]
    Search(explore::SearchArguments),
    /// What `races` runs on its lane
    #[command(hide = true)]
    Hunt(races::Options),
    /// What `doctor --live` runs on its lane
    #[command(hide = true)]
    Examine,
    /// Sets a lane up and keeps it alive
    #[command(hide = true)]
    Supervise { folder: PathBuf },
    /// Takes a lane down once the process that started this one has died
    #[command(hide = true)]
    Reap { folder: PathBuf },
    /// The daemon of the local lane
    #[command(hide = true)]
    Simulator {
        api: String,
        scratch: PathBuf,
        /// Run only this part
        #[arg(long)]
        part: Option<sandbox_sim::Part>,
    },
}

/// Runs the subcommand that this process's arguments name.
pub fn main() -> Result<ExitCode> {
    let status = match Arguments::parse().command {
        Command::Run(arguments) => run::main(arguments)?,
        Command::Up(arguments) => up::main(arguments)?,
        Command::Env(arguments) => env::main(arguments)?,
        Command::Down(arguments) => down::main(arguments)?,
        Command::Expose(arguments) => expose::main(arguments)?,
        Command::Status(arguments) => status::main(arguments)?,
        Command::Shell(arguments) => shell::main(arguments)?,
        Command::Remove(arguments) => remove::main(arguments)?,
        Command::Supervise { folder } => down::supervise(&folder)?,
        Command::Reap { folder } => down::reap(&folder)?,
        Command::Races(arguments) => races::main(arguments)?,
        Command::Explore(arguments) => explore::main(arguments)?,
        Command::Audit(arguments) => audit::main(arguments)?,
        Command::Sweep(arguments) => sweep::main(arguments)?,
        Command::Doctor(arguments) => doctor::main(arguments)?,
        Command::Examine => doctor::examine()?,
        Command::Report(arguments) => report::main(arguments)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "sandbox-e2e", &mut script);
            ui::result(String::from_utf8_lossy(&script));
            CLEAN
        }
        Command::Scenarios { .. } => {
            return Ok(sandbox_harness::scenario::main_under(&["scenarios"], sandbox_scenarios::all()));
        }
        Command::Search(arguments) => explore::search(arguments)?,
        Command::Hunt(options) => races::hunt(options)?,
        Command::Simulator { api, scratch, part: None } => sandbox_sim::serve(&api, &scratch).map(|()| CLEAN)?,
        Command::Simulator { api, scratch, part: Some(part) } => {
            sandbox_sim::serve_part(part, &api, &scratch).map(|()| CLEAN)?
        }
    };
    Ok(status.into())
}
