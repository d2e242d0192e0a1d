//! `sandbox-e2e env`.

use anyhow::{Context, Result};
use sandbox_harness::tooling::clients::Environment;
use serde_json::json;

use crate::lane::{Lane, StandingLane, Variables};
use crate::sys::{status, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which lane, if several are up
    #[arg(long, ignore_case = true)]
    lane: Option<Lane>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { lane, json }: Arguments) -> Result<u8> {
    let found = StandingLane::choose(lane, &Environment::default())?;
    let StandingLane { folder, record } = found.context("no such lane is up; start one with `sandbox-e2e up`")?;
    folder.note_use()?;
    let variables = Variables::of(&folder, &record)?;
    let file = variables.write_file(&folder, &record)?;
    if json {
        let Variables { set, unset } = variables;
        let output = json!({ "format": 1, "lane": record.plan.lane, "file": file, "variables": set, "unset": unset });
        ui::result(format_args!("{output:#}"));
    } else {
        ui::result(variables.script());
        ui::say(format_args!("sandbox-e2e: an IDE can load these from {}", file.display()));
    }
    Ok(status::CLEAN)
}
