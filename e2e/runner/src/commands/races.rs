//! `sandbox-e2e races`, and the hunt that it runs on its lane.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::explore::{self, duration};
use crate::run::RunOptions;
use crate::run::Tests;
use sandbox_e2e_explore::{Hunt, Task};
use sandbox_e2e_host::tool::own_command;
use sandbox_e2e_lane::{Lane, LaneFlags};

/// The simulator's reconciler ticks twice a second.
const SIMULATED_ROUNDS: u32 = 60;

/// Five passes of the real gateway's reconciler, which runs once a minute.
const REAL_DURATION: Duration = Duration::from_secs(5 * 60);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Args)]
struct Flags {
    /// The seed of the random pauses, to repeat an earlier search [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Stop after this many stops and starts [default on local: 60]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Stop after this long, such as 90s [default on other lanes: 5m]
    #[arg(long, value_parser = duration)]
    duration: Option<Duration>,
    /// How many sandboxes are stopped and started at the same time
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u8).range(1..=64))]
    sandboxes: u8,
    /// How long a wrong state must last to be a finding [default: 125s, or 10s on local]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    settle: Option<Duration>,
}

/// The arguments of the process that `races` runs on its lane.
#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    flags: Flags,
    #[arg(long)]
    simulated: bool,
}

pub fn main(Arguments { target, flags }: Arguments) -> Result<u8> {
    crate::run::main(
        explore::environment(),
        target,
        own_command(flags.for_lane(target.lane()?))?,
        Tests::BuiltIn,
        RunOptions { is_exploring: true, ..RunOptions::default() },
    )
}

pub fn hunt(Options { flags, simulated }: Options) -> Result<u8> {
    let Flags { seed, rounds, duration, sandboxes, settle } = flags;
    let hunt = Hunt { sandboxes: sandboxes.into(), rounds: rounds.map(|rounds| rounds as usize), duration };
    explore::perform(explore::on_lane(Task::Hunt(hunt), seed, settle, simulated)?, false)
}

impl Flags {
    /// The arguments of `hunt`. They fix the seed and the limit, so that the run's summary has them.
    fn for_lane(mut self, lane: Lane) -> Vec<String> {
        match (self.rounds, self.duration, lane) {
            (None, None, Lane::Local) => self.rounds = Some(SIMULATED_ROUNDS),
            (None, None, _) => self.duration = Some(REAL_DURATION),
            _ => {}
        }
        let flags = [
            Some("hunt".into()),
            Some(format!("--seed={}", self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)))),
            Some(format!("--sandboxes={}", self.sandboxes)),
            self.rounds.map(|rounds| format!("--rounds={rounds}")),
            self.duration.map(|duration| format!("--duration={}", humantime::format_duration(duration))),
            self.settle.map(|settle| format!("--settle={}", humantime::format_duration(settle))),
            (lane == Lane::Local).then(|| "--simulated".into()),
        ];
        flags.into_iter().flatten().collect()
    }
}
