//! `sandbox-e2e down`, and the two hidden commands behind a lane: its supervisor and its reaper.

use std::path::Path;

use anyhow::Result;
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::state::LaneFolder;
use sandbox_e2e_lane::takedown::{self, Manner};
use sandbox_e2e_lane::{Choice, Config, StandingLane, supervisor};
use sandbox_harness_core::clients::environment::Environment;

use crate::run::report_unfinished;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Take down every lane that is up
    #[arg(long, conflicts_with_all = ["lane", "run"])]
    all: bool,
    /// Take it down even if somebody is using it
    #[arg(long)]
    force: bool,
}

pub fn main(Arguments { choice, all, force }: Arguments) -> Result<u8> {
    let config = Config::read(Environment::default())?;
    let environment = &config.environment;
    let standing = if all { StandingLane::list(environment)? } else { Vec::from_iter(choice.find(&config)?) };
    let mut lanes: Vec<_> = standing.into_iter().map(|lane| (lane.folder, lane.record)).collect();
    if all || lanes.is_empty() {
        // Those whose supervisor has died, or whose teardown failed.
        for (folder, record) in LaneFolder::list(environment)? {
            if !folder.has_owner() && (all || choice.admits(&record, &config)?) {
                lanes.push((folder, record));
            }
        }
    }
    if lanes.is_empty() {
        ui::say(Choice::explain_absence(environment)?);
    }

    let mut status = status::CLEAN;
    for (folder, record) in lanes {
        match takedown::stop(folder, if force { Manner::Forced } else { Manner::UnlessUsed }, &config) {
            Ok(unfinished) if unfinished.errors.is_empty() => {
                unfinished.warnings.iter().for_each(ui::warn);
                ui::say(format_args!("{} {}", record.describe(), ui::good("is down")));
            }
            Ok(unfinished) => status = status.max(report_unfinished(&unfinished)),
            Err(error) => {
                ui::error(&error);
                status = status::UNKNOWN;
            }
        }
    }
    Ok(status)
}

pub fn supervise(folder: &Path) -> Result<u8> {
    supervisor::main(folder, &Config::read(Environment::default())?).map(|()| status::CLEAN)
}

pub fn reap(folder: &Path) -> Result<u8> {
    Ok(report_unfinished(&takedown::reap(folder, &Config::read(Environment::default())?)?))
}
