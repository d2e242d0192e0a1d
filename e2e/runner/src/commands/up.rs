//! `sandbox-e2e up`.

use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::state::UpLock;
use sandbox_e2e_lane::{Config, DEFAULT_IDLE, LaneFlags, Plan, StandingLane, Unfinished, Variables};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;

use crate::run::{report_unfinished, set_up};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    /// Take the lane down after this long without use, such as 30m [default: SANDBOX_E2E_IDLE, or 2h]
    #[arg(long, value_name = "DURATION", value_parser = idle_time)]
    idle: Option<Duration>,
}

pub fn main(Arguments { target, idle }: Arguments) -> Result<u8> {
    let environment = Environment::default();
    let plan = Plan::asked_for(target, &environment)?;
    plan.check_confinement()?;
    let config = Config::read(environment)?;
    // `--idle` and its variable also apply to a lane that is up already.
    let idle = idle.or(config.idle);
    let _one_at_a_time = UpLock::take(&plan, &config)?;
    if let Some(mut lane) = StandingLane::begin_use(&plan, &config)? {
        idle.map_or(Ok(()), |idle| lane.stay_up(idle))?;
        return announce(&lane, "is already up");
    }
    StandingLane::refuse_second(&plan, &config)?;
    set_up::prepare(&plan, &config)?;
    let mut lane = set_up::begin(&plan, RunId::random(), &config)?;
    let Err(error) = lane.await_set_up(&config).and_then(|()| lane.stay_up(idle.unwrap_or(DEFAULT_IDLE))) else {
        return announce(&lane, "is up");
    };
    interrupt::shield();
    let mut unfinished = lane.take_down(&config).unwrap_or_else(Unfinished::from);
    unfinished.errors.splice(..0, Some(error).filter(|error| !error.is::<Interrupted>()));
    report_unfinished(&unfinished);
    let by_signal = matches!(interrupt::reason(), Some(Interrupted::By(_)));
    Ok(if by_signal { status::INTERRUPTED } else { status::UNKNOWN })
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
