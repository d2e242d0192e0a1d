//! `sandbox-e2e env`.

use anyhow::{Result, bail};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::{Choice, Config, StandingLane, Variables};
use sandbox_harness_core::clients::environment::Environment;
use serde_json::json;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { choice, json }: Arguments) -> Result<u8> {
    let config = Config::read(Environment::default())?;
    let Some(mut lane) = choice.find(&config)? else {
        bail!("{}\n  start one with `sandbox-e2e up`", Choice::explain_absence(&config.environment)?);
    };
    lane.record.plan.check_confinement()?;
    // Whoever names a lane by its id wants it as it is, even to see why it is broken.
    if choice.run.is_none() {
        lane.verify_for_shell(&config)?;
    }
    // This restarts its idle time.
    let _ = lane.join(&config);
    let StandingLane { folder, record, .. } = lane;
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
