//! The options of `sandbox-e2e races`, and the hunt that it runs on its lane.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use sandbox_harness::invariants::Verdict;
use sandbox_scenarios::races::{self, Plan};

use crate::lane::{Lane, Target};
use crate::sys::tool::own_command;
use crate::sys::{status, ui};

/// The simulator's reconciler ticks twice a second.
const SIMULATED_ROUNDS: u64 = 60;

/// Five passes of the real gateway's reconciler, which runs once a minute.
const REAL_DURATION: Duration = Duration::from_secs(5 * 60);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    options: Options,
}

pub fn main(Arguments { target, options }: Arguments) -> Result<u8> {
    crate::run::main(target, own_command(options.for_lane(target.lane()?))?)
}

#[derive(Args, Clone, Copy)]
pub struct Options {
    /// Fixes the pauses between steps [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Stop after this many stops and starts [default on local: 60]
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    rounds: Option<u64>,
    /// Stop after this long, such as 90s [default on other lanes: 5m]
    #[arg(long, value_parser = positive_duration)]
    duration: Option<Duration>,
    /// How many sandboxes loop at once
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u8).range(1..=64))]
    sandboxes: u8,
}

impl Options {
    /// The arguments of `hunt`, with every default filled in, so that a rerun repeats them.
    pub fn for_lane(mut self, lane: Lane) -> Vec<String> {
        match (self.rounds, self.duration, lane) {
            (None, None, Lane::Local) => self.rounds = Some(SIMULATED_ROUNDS),
            (None, None, _) => self.duration = Some(REAL_DURATION),
            _ => {}
        }
        let flags = [
            Some(format!("--seed={}", self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)))),
            Some(format!("--sandboxes={}", self.sandboxes)),
            self.rounds.map(|rounds| format!("--rounds={rounds}")),
            self.duration.map(|duration| format!("--duration={}", humantime::format_duration(duration))),
        ];
        ["hunt".to_owned()].into_iter().chain(flags.into_iter().flatten()).collect()
    }
}

fn positive_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(!duration.is_zero(), "it must be above zero");
    Ok(duration)
}

pub fn hunt(Options { seed, rounds, duration, sandboxes }: Options) -> Result<u8> {
    let plan = Plan { seed: seed.unwrap_or_default(), sandboxes: sandboxes.into(), rounds, duration };
    ui::say(format_args!(
        "sandbox-e2e: hunt for races with seed {} and {}",
        plan.seed,
        ui::count(plan.sandboxes, "sandbox")
    ));
    let hunt = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(races::hunt(plan))?;
    ui::result(&hunt);
    Ok(match hunt.verdict {
        Verdict::Holds => status::CLEAN,
        Verdict::Violated(_) => status::FINDING,
        _ => status::UNKNOWN,
    })
}
