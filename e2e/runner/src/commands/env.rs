//! `sandbox-e2e env`.

use anyhow::{Result, bail};
use sandbox_harness_core::clients::environment::Environment;
use serde_json::json;

use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::{Choice, StandingLane, Variables};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { choice, json }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let Some(lane) = choice.find(&environment)? else {
        bail!("{}\n  start one with `sandbox-e2e up`", Choice::explain_absence(&environment)?);
    };
    lane.record.plan.check_confinement()?;
    // Whoever names a lane by its id wants it as it is, even to see why it is broken.
    if choice.run.is_none() {
        lane.verify_for_shell(&environment)?;
    }
    let StandingLane { folder, record, .. } = lane;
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
