//! `sandbox-e2e down`, and the two hidden commands behind a lane: its holder and its helper.

use std::path::Path;

use anyhow::Result;
use sandbox_harness::tooling::clients::Environment;

use crate::lane::state::LaneFolder;
use crate::lane::{Lane, StandingLane, holder};
use crate::run::{report_unfinished, takedown};
use crate::sys::{interrupt, status, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which lane, if several are up
    #[arg(long, ignore_case = true)]
    lane: Option<Lane>,
    /// Every lane that is up
    #[arg(long, conflicts_with = "lane")]
    all: bool,
}

pub fn main(Arguments { lane, all }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let standing =
        if all { StandingLane::list(&environment)? } else { Vec::from_iter(StandingLane::choose(lane, &environment)?) };
    let mut lanes: Vec<_> = standing.into_iter().map(|lane| (lane.folder, lane.record)).collect();
    if all || lanes.is_empty() {
        // Those whose holder has died, or whose teardown failed.
        let mut dead = LaneFolder::list(&environment)?;
        dead.retain(|(folder, record)| !folder.has_owner() && lane.is_none_or(|lane| lane == record.plan.lane));
        lanes.extend(dead);
    }
    if lanes.is_empty() {
        ui::say("no lane is up");
    }

    let mut status = status::CLEAN;
    for (folder, record) in lanes {
        let unfinished = takedown::on_this_machine(folder, &environment)?;
        if unfinished.errors.is_empty() {
            ui::say(format_args!("{} {}", record.describe(), ui::good("is down")));
        }
        status = status.max(report_unfinished(&unfinished));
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
