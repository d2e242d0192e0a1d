//! `sandbox-e2e explore`, and the search that it runs on its lane.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sandbox_e2e_explore::{self, KnownFindings, Only, Replay, Task};
use sandbox_e2e_host::tool::own_command;
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::{Lane, LaneFlags};
use sandbox_e2e_report::findings::Findings;
use sandbox_harness::timeline::Timeline;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::DISPOSABLE_VARIABLE;

use crate::run::RunOptions;
use crate::run::Tests;

/// Two passes of the real gateway's reconciler, which runs once a minute.
const REAL_SETTLE: Duration = Duration::from_secs(125);

/// The simulator's runs twice a second.
const SIMULATED_SETTLE: Duration = Duration::from_secs(10);

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: LaneFlags,
    /// Have at most this many sandboxes at once [default: as many as the quotas allow]
    #[arg(long, value_name = "COUNT")]
    max_sandboxes: Option<NonZeroUsize>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Options {
    /// The seed of the random cases that --duration adds, to repeat an earlier search [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Afterwards, try random cases with overlapping calls and several faults for this long, such as 10m
    #[arg(long, value_parser = duration, conflicts_with = "replay")]
    duration: Option<Duration>,
    /// How long a wrong state must last to be a finding [default: 125s, or 10s on local]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    settle: Option<Duration>,
    /// An earlier findings.json: fail only on other findings, and say which of these no longer occur
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
    /// Try only the cases whose ids begin with this, such as delete or stop.conflict; put commas between several
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["replay", "duration"])]
    only: Option<Only>,
    /// Rerun only the finding in this file, from the findings folder of an earlier run
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// Print findings.json
    #[arg(long)]
    json: bool,
    /// Explore your own tests, which this command runs, such as `cargo test` or `cargo nextest run`
    #[arg(last = true, conflicts_with = "duration")]
    command: Vec<OsString>,
}

/// The arguments of the process that `explore` runs on its lane.
#[derive(Args)]
pub struct SearchArguments {
    #[command(flatten)]
    options: Options,
    #[arg(long)]
    simulated: bool,
}

pub fn main(Arguments { mut target, max_sandboxes, options }: Arguments) -> Result<u8> {
    let lane = target.lane()?;
    // A bad file is refused before the lane is set up.
    let (_, replay) = options.files()?;
    options.command.iter().take(1).try_for_each(|program| crate::run::check_program(program, lane))?;
    ensure!(
        options.command.is_empty() || replay.as_ref().is_none_or(Replay::is_of_users_test),
        "--replay: that finding is from none of your tests, so it takes no command"
    );
    let is_users = !options.command.is_empty() || replay.as_ref().is_some_and(Replay::is_of_users_test);
    let tests = if is_users { Tests::Users } else { Tests::BuiltIn };
    target.replicas = target.replicas.or(replay.as_ref().and_then(Replay::replicas));
    let has_faults = replay.is_none_or(|replay| replay.has_faults());
    target.faults |= has_faults || lane != Lane::Attach;

    let mut environment = environment();
    if has_faults {
        // The simulator slows its steps down so that `races` can hit them. Here the faults do that.
        environment.set("SANDBOX_SIM_SLOW_STEP", "0s");
    }
    crate::run::main(
        environment,
        target,
        own_command(options.for_lane(lane))?,
        tests,
        RunOptions { max_sandboxes, is_exploring: true, ..RunOptions::default() },
    )
}

/// Every case's sandbox goes, and a resource that the gateway lost or a record that it keeps is a finding, not a failed removal.
pub fn environment() -> Environment {
    let mut environment = Environment::default();
    environment.unset("SANDBOX_E2E_KEEP");
    environment.unset("SANDBOX_E2E_STRICT");
    environment.set(DISPOSABLE_VARIABLE, "1");
    environment
}

pub fn search(SearchArguments { options, simulated }: SearchArguments) -> Result<u8> {
    let (known, replay) = options.files()?;
    let task = replay.map_or(Task::Search(options.duration), Task::Replay);
    let (only, command) = (options.only.unwrap_or_default(), options.command);
    let on_lane = on_lane(task, options.seed, options.settle, simulated)?;
    perform(sandbox_e2e_explore::Options { known, only, command, ..on_lane }, options.json)
}

pub fn on_lane(
    task: Task,
    seed: Option<u64>,
    settle: Option<Duration>,
    simulated: bool,
) -> Result<sandbox_e2e_explore::Options> {
    Ok(sandbox_e2e_explore::Options {
        task,
        seed: seed.unwrap_or_default(),
        settle: settle.unwrap_or(if simulated { SIMULATED_SETTLE } else { REAL_SETTLE }),
        folder: Environment::default().path("SANDBOX_E2E_ARTIFACTS").context("this runs only on a lane")?,
        known: KnownFindings::default(),
        only: Only::default(),
        command: Vec::new(),
        simulated,
    })
}

/// Runs the explorer, prints its result, and returns the exit status.
pub fn perform(options: sandbox_e2e_explore::Options, json: bool) -> Result<u8> {
    let findings = sandbox_e2e_explore::run(options, |findings| match json {
        true => ui::result(serde_json::to_string_pretty(findings).unwrap_or_default()),
        false => ui::result(describe(findings)),
    })?;
    Ok(match findings.new_findings() {
        0 if findings.complete && findings.errors.is_empty() => status::CLEAN,
        0 => status::UNKNOWN,
        _ => status::FINDING,
    })
}

impl Options {
    fn files(&self) -> Result<(KnownFindings, Option<Replay>)> {
        let known = self.known.as_deref().map(KnownFindings::read).transpose().context("--known")?;
        Ok((known.unwrap_or_default(), self.replay.as_deref().map(Replay::read).transpose().context("--replay")?))
    }

    /// The arguments of `search`. They fix the seed, so that the run's summary has it.
    fn for_lane(self, lane: Lane) -> Vec<OsString> {
        let flag = |name: &str, value: OsString| [OsString::from(format!("--{name}=")), value].into_iter().collect();
        let time = |time: Duration| humantime::format_duration(time).to_string().into();
        let flags = [
            Some("search".into()),
            Some(flag("seed", self.seed.unwrap_or_else(|| fastrand::u64(..1_000_000)).to_string().into())),
            self.duration.map(|duration| flag("duration", time(duration))),
            self.settle.map(|settle| flag("settle", time(settle))),
            self.known.map(|path| flag("known", path.into())),
            self.only.map(|only| flag("only", only.0.into())),
            self.replay.map(|path| flag("replay", path.into())),
            self.json.then(|| "--json".into()),
            (lane == Lane::Local).then(|| "--simulated".into()),
            (!self.command.is_empty()).then(|| "--".into()),
        ];
        flags.into_iter().flatten().chain(self.command).collect()
    }
}

pub fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(&text.trim().to_lowercase())?;
    ensure!(!duration.is_zero() && duration <= LONGEST, "it must be above zero and at most 24h");
    Ok(duration)
}

fn describe(findings: &Findings) -> String {
    let mut lines = Vec::new();
    for finding in &findings.findings {
        let known = if finding.known { " (known)" } else { "" };
        lines.push(format!("{}{known}\n  {}\n", finding.id, finding.describe()));
        // A race may not show again, so its events are the evidence.
        if findings.rounds.is_some() {
            let events = Timeline::from_iter(finding.timeline.iter().cloned());
            lines.push(format!("what led to it in sandbox {}:\n{events}", finding.sandbox));
        }
    }
    lines.extend(findings.remarks());
    lines.extend(findings.errors.iter().map(|error| format!("error: {error}")));
    let place = if findings.simulated { ", on the simulated gateway" } else { "" };
    lines.push(findings.headline() + place);
    lines.join("\n")
}
