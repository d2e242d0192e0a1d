//! The beginning of a new lane, which `run` and `up` share.

use anyhow::Result;
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::state::LaneFolder;
use sandbox_e2e_lane::{Config, Plan, StandingLane, checks, dead_lanes};
use sandbox_harness_core::model::names::RunId;

use super::ending::list_by_hand;

/// Checks that the lane can be set up, after removing any dead lane that is in its way.
pub fn prepare(plan: &Plan, config: &Config) -> Result<()> {
    checks::preflight(plan, config)?;
    dead_lanes::clear_way(plan, config)?;
    checks::refuse_existing_release(plan, config)
}

/// Starts the lane's supervisor, and from then on turns signals into a cleanup.
pub fn begin(plan: &Plan, run: RunId, config: &Config) -> Result<StandingLane> {
    let lane = StandingLane::start(plan, run, config)?;
    let folder = LaneFolder::open(&lane.folder.path)?;
    listen(move || folder.read().ok().flatten().map(|record| record.remaining_steps()).unwrap_or_default())?;
    Ok(lane)
}

/// The first signal stops the run. The second exits at once, and prints `remaining_steps`.
pub fn listen(remaining_steps: impl Fn() -> Vec<String> + Send + 'static) -> Result<()> {
    let announce = |reason: &Interrupted| {
        ui::say(format_args!("\nsandbox-e2e: {reason}; cleaning up (Ctrl-C again to stop waiting for that)"));
    };
    interrupt::listen(announce, move || {
        ui::say("sandbox-e2e: not waiting any longer; the cleanup goes on in the background");
        list_by_hand(&remaining_steps());
        std::process::exit(status::INTERRUPTED.into());
    })
}
