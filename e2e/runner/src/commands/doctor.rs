//! `sandbox-e2e doctor`.

use anyhow::{Result, anyhow};
use sandbox_e2e_host::tool::own_command;
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::checks::Checks;
use sandbox_e2e_lane::{Config, LaneFlags, Plan};
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::clients::environment::Environment;

use crate::live;
use crate::run::{self, RunOptions, Tests};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    /// Take one sandbox through its life on the lane, and print as Markdown where OpenShell differs from what the
    /// harness assumes
    #[arg(long)]
    live: bool,
}

pub fn main(Arguments { target, live }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let plan = Plan::asked_for(target, &environment)?;
    let config = Config::read(environment);
    let checks = Checks::make(&plan, config.as_ref().map_err(|error| anyhow!("{error:#}")), true);
    if live {
        return go_live(target, &plan, &checks);
    }
    let rows = checks.0.iter().map(|check| {
        let remedy = check.remedy.as_ref().map(|remedy| format!("\nremedy: {remedy}")).unwrap_or_default();
        [check.level.to_owned(), check.name.to_owned(), format!("{}{remedy}", check.detail)]
    });
    ui::result(ui::table(["", "CHECK", "RESULT"], rows));
    let failures = checks.failures().count();
    ui::result(match failures {
        0 => format!("lane {} can run", plan.lane),
        _ => format!("lane {} cannot run: {} failed", plan.lane, ui::count(failures, "check")),
    });
    Ok(if failures == 0 { status::CLEAN } else { status::UNKNOWN })
}

/// The run makes the `checks` that can fail again, because some do not apply to a lane that is up.
fn go_live(target: LaneFlags, plan: &Plan, checks: &Checks) -> Result<u8> {
    let warnings = Vec::from_iter(checks.warnings().map(|check| format!("{}: {}", check.name, check.detail)));
    let command = own_command(["examine"])?;
    match run::with_folder(Environment::default(), target, command, Tests::BuiltIn, RunOptions::default()) {
        Ok((status, folder)) => {
            ui::result(live::issue::of_run(&folder, &Summary::load(&folder)?, &warnings));
            Ok(status)
        }
        Err(error) => Err(error.context(format!("nothing was checked on lane {}", plan.lane))),
    }
}

pub fn examine() -> Result<u8> {
    live::examine(Environment::default())
}
