//! `sandbox-e2e run`: bring a lane up, run the command, audit, take the lane down, report.

mod command;
mod ending;
mod final_audit;
mod folder;
mod lease;
mod logs;
mod options;
mod relay;
pub mod set_up;
mod supervised;
mod sweeper;
mod width;

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::ui;
use sandbox_e2e_lane::{Config, DEFAULT_IDLE, GatewaySource, Lane, LaneFlags, Plan, StandingLane, Unfinished};
use sandbox_e2e_report::rerun::Invocation;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::DISPOSABLE_VARIABLE;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;

use self::ending::{list_by_hand, report_and_summarise};
use self::lease::RunLease;
use self::relay::Relay;
use self::supervised::Supervised;
use self::sweeper::Sweeper;
use self::width::Load;
use crate::audit::FinalAudit;

pub use self::ending::report_unfinished;
pub use self::options::RunOptions;
pub use self::width::WIDEST;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The idle time of a lane that stays up only because other runs have attached to it.
const AFTER_OTHER_RUNS: Duration = Duration::from_secs(5);

/// Whose tests a run's command runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tests {
    BuiltIn,
    Users,
}

pub fn main(
    environment: Environment,
    target: LaneFlags,
    command: Vec<OsString>,
    tests: Tests,
    options: RunOptions,
) -> Result<u8> {
    with_folder(environment, target, command, tests, options).map(|(status, _)| status)
}

/// Like [`main`], and also returns the folder of the run's evidence.
pub fn with_folder(
    mut environment: Environment,
    target: LaneFlags,
    command: Vec<OsString>,
    tests: Tests,
    options: RunOptions,
) -> Result<(u8, PathBuf)> {
    let id = RunId::random();
    environment.set("SANDBOX_E2E_RUN", id.to_string());
    let plan = Plan::asked_for(target, &environment)?;
    check_program(&command[0], plan.lane)?;
    if tests == Tests::Users {
        plan.check_confinement()?;
    }
    let mut config = Config::read(environment)?;
    let standing = StandingLane::begin_use(&plan, &config)?;
    if standing.is_none() {
        set_up::prepare(&plan, &config)?;
    }
    if standing.is_some() || !plan.owns_gateway() {
        config.environment.unset(DISPOSABLE_VARIABLE);
    }
    let folder = folder::claim(&config.environment, &id)?;
    config.environment.set("SANDBOX_E2E_ARTIFACTS", &folder);
    let summary = Summary {
        run: id.to_string(),
        lane: plan.lane.to_string(),
        lane_flags: standing.as_ref().map_or(&plan, |lane| &lane.record.plan).flags(),
        run_flags: options.flags(),
        simulated: plan.gateway == GatewaySource::Simulator,
        command: shell_line(redact_arguments(command.iter())),
        invocation: Invocation::of_this_process(|name| {
            standing.as_ref().is_some_and(|lane| lane.record.provides(name))
        }),
        ..Summary::new()
    };
    summary.save(&folder)?;

    let run = Run { id, command, options, config, folder: folder.clone(), summary };
    let status = match standing {
        Some(lane) => run.on_standing_lane(&lane)?,
        None => run.on_new_lane(&plan)?,
    };
    Ok((status, folder))
}

pub fn check_program(program: &OsStr, lane: Lane) -> Result<()> {
    // That lane puts the simulator's CLI on the command's PATH.
    if lane == Lane::Local && program == "openshell" {
        return Ok(());
    }
    which::which(program)
        .map(drop)
        .ok()
        .with_context(|| format!("`{}` is not a program that can be run", program.display()))
}

struct Run {
    id: RunId,
    command: Vec<OsString>,
    options: RunOptions,
    config: Config,
    /// The run's evidence.
    folder: PathBuf,
    summary: Summary,
}

impl Run {
    fn on_standing_lane(mut self, lane: &StandingLane) -> Result<u8> {
        ui::say(format_args!("sandbox-e2e: {} is up, so this run uses it and leaves it up", lane.record.describe()));
        set_up::listen(Vec::new)?;
        let result = self.perform(lane);
        self.note(result);
        logs::save_servers(&lane.record.local.logs, &self.folder);
        report_and_summarise(&self.folder, self.summary)
    }

    fn on_new_lane(mut self, plan: &Plan) -> Result<u8> {
        let mut lane = set_up::begin(plan, self.id.clone(), &self.config)?;
        let result = lane.await_set_up(&self.config).and_then(|()| self.perform(&lane));
        self.note(result);
        interrupt::shield();
        logs::save_servers(&lane.record.local.logs, &self.folder);
        let kept_up = self.keep_up(&mut lane);
        if let Ok(Some(reason)) = kept_up {
            let status = report_and_summarise(&self.folder, self.summary)?;
            ui::say(format_args!("The lane stays up for {reason}.\n{}", lane.instructions()));
            return Ok(status);
        }
        self.note(kept_up.map(drop).context("could not keep the lane up"));
        let unfinished = lane.take_down(&self.config).unwrap_or_else(Unfinished::from);
        self.summary.errors.extend(unfinished.errors.iter().map(ui::describe));
        self.summary.warnings.extend(unfinished.warnings);
        let status = report_and_summarise(&self.folder, self.summary)?;
        list_by_hand(&unfinished.by_hand);
        Ok(status)
    }

    /// Runs the command under a Lease, and then audits its sandboxes while the gateway is still there.
    fn perform(&mut self, lane: &StandingLane) -> Result<()> {
        let (summary, began, config) = (&mut self.summary, SystemTime::now(), lane.record.applied_to(&self.config)?);
        let inventory = Inventory::new(config.settings.clone())?;
        let mut audit = FinalAudit::begin(&inventory, &self.id)?;
        let relay = Relay::start(&inventory.private_folder()).context("could not listen to the tests")?;
        let lease = RunLease::start(&inventory, &self.id, config.lease_duration)?;
        let sweeper = Sweeper::start(&inventory);

        let mut supervised = Supervised::begin(lane, &self.id, &config, &self.options, summary)?;
        audit.ignore_strays_if(supervised.has_only_colleagues_strays);

        let (mut checked, environment) = (Instant::now(), supervised.environment.clone());
        let check_lane = || match checked.elapsed() >= CHECK_INTERVAL {
            true => supervised.check().map(|()| checked = Instant::now()),
            false => Ok(()),
        };
        let run = |_running| command::run(&environment, &self.command, &relay, check_lane);
        let load = Load::now();
        let ran = relay.mark_running().and_then(run);
        summary
            .warnings
            .extend(load.and_then(|load| load.advice(&self.folder, &self.command, supervised.has_waited())));
        interrupt::shield();
        summary.failure_lists = relay.catch_up();
        summary.command_status = ran.as_ref().ok().copied();

        let rolled_back = if lane.check().is_ok() { lane.await_rollback(&config) } else { Ok(()) };
        let audited = ui::step("audit the run's sandboxes", || {
            supervised.end(summary);
            final_audit::finish(&mut audit, summary)
        });
        // The watchdogs may have had more to tell, and the logs must be masked with all of it.
        relay.catch_up();
        logs::save_cluster(&inventory, &self.folder, summary);
        logs::save_replaced(&config.environment, began, &self.folder);
        sweeper.finish(summary);
        lease.finish(&audit, summary);
        ran.and(audited).and(rolled_back)
    }

    /// Leaves the lane up if kept sandboxes or other runs need it, and says which do.
    fn keep_up(&self, lane: &mut StandingLane) -> Result<Option<String>> {
        let gateway = lane.record.plan.gateway;
        let has_run = self.summary.command_status.is_some() || !self.summary.kept.is_empty();
        if !has_run || gateway == GatewaySource::Running || lane.check().is_err() {
            return Ok(None);
        }
        if self.summary.kept.is_empty() {
            let Some(user) = lane.other_runs(&self.config)?.pop() else { return Ok(None) };
            return lane.stay_up(AFTER_OTHER_RUNS).map(|()| Some(user));
        }
        // A stray `keep()` must not leave a control plane running on a CI machine.
        let is_wanted = self.config.settings.keep_failed || std::io::stderr().is_terminal();
        if gateway == GatewaySource::Simulator && (!is_wanted || interrupt::reason().is_some()) {
            ui::warn("the kept sandboxes go with the local lane; to look at them, run `sandbox-e2e up` first");
            return Ok(None);
        }
        lane.stay_up(self.config.idle.unwrap_or(DEFAULT_IDLE)).map(|()| Some("the kept sandboxes".into()))
    }

    /// Records an error, unless it only says that the run was interrupted.
    fn note(&mut self, result: Result<()>) {
        self.summary.errors.extend(result.err().filter(|error| !error.is::<Interrupted>()).as_ref().map(ui::describe));
    }
}
