//! `sandbox-e2e down`, and the two hidden commands behind a lane: its holder and its helper.

use std::path::Path;

use anyhow::Result;
use sandbox_e2e_host::{interrupt, status, ui};
use sandbox_e2e_lane::state::LaneFolder;
use sandbox_e2e_lane::{Choice, StandingLane, holder, refuse_if_used, takedown};
use sandbox_harness_core::clients::environment::Environment;

use crate::run::report_unfinished;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Every lane that is up
    #[arg(long, conflicts_with_all = ["lane", "run"])]
    all: bool,
    /// Even if somebody is using it
    #[arg(long)]
    force: bool,
}

pub fn main(Arguments { choice, all, force }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let standing = if all { StandingLane::list(&environment)? } else { Vec::from_iter(choice.find(&environment)?) };
    let mut lanes: Vec<_> = standing.into_iter().map(|lane| (lane.folder, lane.record)).collect();
    if all || lanes.is_empty() {
        // Those whose holder has died, or whose teardown failed.
        for (folder, record) in LaneFolder::list(&environment)? {
            if !folder.has_owner() && (all || choice.admits(&record, &environment)?) {
                lanes.push((folder, record));
            }
        }
    }
    if lanes.is_empty() {
        ui::say(Choice::explain_absence(&environment)?);
    }

    let mut status = status::CLEAN;
    for (folder, record) in lanes {
        let is_free = if force || !folder.has_owner() { Ok(()) } else { refuse_if_used(&record, &environment) };
        match is_free.and_then(|()| takedown::stop(folder, force, &environment)) {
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

pub fn hold(folder: &Path) -> Result<u8> {
    interrupt::listen(|_| (), || ())?;
    holder::hold(folder).map(|()| status::CLEAN)
}

pub fn undo(folder: &Path) -> Result<u8> {
    Ok(report_unfinished(&takedown::after_owner(folder)?))
}
