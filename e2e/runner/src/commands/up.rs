//! `sandbox-e2e up`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;

use crate::run::{report_unfinished, set_up};
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::state::Turn;
use sandbox_e2e_lane::{LaneFlags, Plan, StandingLane, Variables, holder};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    /// Go down after this long without use, such as 30m [default: SANDBOX_E2E_IDLE, or 2h]
    #[arg(long, value_name = "DURATION", value_parser = idle_time)]
    idle: Option<Duration>,
}

pub fn main(Arguments { target, idle }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let plan = Plan::asked_for(target, &environment)?;
    plan.check_confinement()?;
    // `--idle` and its variable also apply to a lane that is up already.
    let idle = idle.or(environment.text("SANDBOX_E2E_IDLE").map(|_| holder::default_idle(&environment)).transpose()?);
    let _turn = Turn::take(&plan, &environment)?;
    if let Some(mut lane) = StandingLane::begin_use(&plan, &environment)? {
        lane.record.idle = idle.or(lane.record.idle);
        lane.folder.save(&lane.record)?;
        return announce(&lane, "is already up");
    }
    StandingLane::refuse_second(&plan, &environment)?;

    let idle = idle.map_or_else(|| holder::default_idle(&environment), Ok)?;
    set_up::prepare(&plan, &environment)?;
    let mut lane = set_up::begin(&plan, RunId::random(), environment.clone())?;
    let held = plan.set_up(&mut lane).and_then(|()| lane.start_holder(idle)).and_then(|()| Ok(interrupt::check()?));
    if let Err(error) = held {
        interrupt::shield();
        let mut unfinished = lane.tear_down();
        unfinished.errors.splice(..0, Some(error).filter(|error| !error.is::<Interrupted>()));
        report_unfinished(&unfinished);
        let by_signal = matches!(interrupt::reason(), Some(Interrupted::By(_)));
        return Ok(if by_signal { status::INTERRUPTED } else { status::UNKNOWN });
    }
    let run = lane.run.clone();
    lane.let_go();
    announce(&StandingLane::of(&run, &environment)?.context("the lane went down at once")?, "is up")
}

fn announce(lane: &StandingLane, state: &str) -> Result<u8> {
    let file = Variables::of(&lane.folder, &lane.record)?.write_file(&lane.folder, &lane.record)?;
    ui::say(format_args!("{} {}\n{}", lane.record.describe(), ui::good(state), lane.instructions()));
    ui::say(format_args!("  for an IDE {}", file.display()));
    Ok(status::CLEAN)
}

fn idle_time(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(&text.trim().to_lowercase())?;
    ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}
