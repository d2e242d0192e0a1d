//! `sandbox-e2e run`: set up, run the command, audit, tear down, report.

mod command;
mod ending;
mod final_audit;
mod folder;
mod heartbeat;
mod logs;
mod relay;
pub mod set_up;
mod sweeper;

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::ui;
use sandbox_e2e_lane::{GatewaySource, LaneFlags, LaneHandle, Plan, StandingLane, control, holder, other_runs};
use sandbox_e2e_report::rerun::Invocation;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::{DISPOSABLE_VARIABLE, Settings};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;

use self::ending::{list_by_hand, report_and_summarise};
use self::heartbeat::Heartbeat;
use self::relay::Relay;
use self::sweeper::Sweeper;
use crate::audit::FinalAudit;

pub use self::ending::report_unfinished;

/// The idle time of a lane that stays up only because other runs have attached to it.
const AFTER_OTHER_RUNS: Duration = Duration::from_secs(5);

/// Whose tests a run's command runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tests {
    BuiltIn,
    Users,
}

pub fn main(mut environment: Environment, target: LaneFlags, command: Vec<OsString>, tests: Tests) -> Result<u8> {
    let id = RunId::random();
    environment.set("SANDBOX_E2E_RUN", id.to_string());
    let plan = Plan::asked_for(target, &environment)?;
    check_program(&command[0])?;
    if tests == Tests::Users {
        plan.check_confinement()?;
    }
    let standing = StandingLane::begin_use(&plan, &environment)?;
    if standing.is_none() {
        set_up::prepare(&plan, &environment)?;
    }
    if standing.is_some() || plan.gateway == GatewaySource::Running {
        environment.unset(DISPOSABLE_VARIABLE);
    }

    let folder = folder::claim(&environment, &id)?;
    environment.set("SANDBOX_E2E_ARTIFACTS", &folder);
    let summary = Summary {
        run: id.to_string(),
        lane: plan.lane.to_string(),
        lane_flags: standing.as_ref().map_or(&plan, |lane| &lane.record.plan).flags(),
        simulated: plan.gateway == GatewaySource::Simulator,
        command: shell_line(redact_arguments(command.iter())),
        invocation: Invocation::of_this_process(|name| {
            standing.as_ref().is_some_and(|lane| lane.record.provides(name))
        }),
        ..Summary::new()
    };
    summary.save(&folder)?;

    let run = Run { id, command, folder, summary };
    match standing {
        Some(lane) => run.on_standing_lane(&lane, environment),
        None => run.on_new_lane(&plan, environment),
    }
}

pub fn check_program(program: &OsStr) -> Result<()> {
    which::which(program)
        .map(drop)
        .ok()
        .with_context(|| format!("`{}` is not a program that can be run", program.display()))
}

struct Run {
    id: RunId,
    command: Vec<OsString>,
    /// The run's evidence.
    folder: PathBuf,
    summary: Summary,
}

impl Run {
    fn on_standing_lane(mut self, lane: &StandingLane, mut environment: Environment) -> Result<u8> {
        ui::say(format_args!("sandbox-e2e: {} is up, so this run uses it and leaves it up", lane.record.describe()));
        lane.record.apply_variables(&mut environment)?;
        set_up::listen(Vec::new)?;
        let result = self.perform(&environment, || lane.check());
        self.note(result);
        logs::save_servers(&lane.record.local.logs, &self.folder);
        let _ = lane.folder.note_use();
        report_and_summarise(&self.folder, self.summary)
    }

    fn on_new_lane(mut self, plan: &Plan, environment: Environment) -> Result<u8> {
        let mut lane = set_up::begin(plan, self.id.clone(), environment.clone())?;
        let result =
            plan.set_up(&mut lane).and_then(|()| self.perform(&lane.environment.clone(), || lane.check_servers()));
        self.note(result);
        interrupt::shield();
        logs::save_servers(lane.servers.iter().map(|server| &server.log), &self.folder);

        let kept_up = self.keep_up(plan, &mut lane);
        let (standing, by_hand) = if let Ok(Some(reason)) = kept_up {
            lane.let_go();
            (StandingLane::of(&self.id, &environment)?.map(|lane| (lane, reason)), Vec::new())
        } else {
            self.note(kept_up.map(drop).context("could not keep the lane up"));
            let unfinished = lane.tear_down();
            self.summary.errors.extend(unfinished.errors.iter().map(ui::describe));
            self.summary.warnings.extend(unfinished.warnings);
            (None, unfinished.by_hand)
        };
        let status = report_and_summarise(&self.folder, self.summary)?;
        if let Some((lane, reason)) = standing {
            ui::say(format_args!("The lane stays up for {reason}.\n{}", lane.instructions()));
        }
        list_by_hand(&by_hand);
        Ok(status)
    }

    /// Runs the command under a Lease, and then audits its sandboxes while the gateway is still there.
    fn perform(&mut self, environment: &Environment, check_lane: impl FnMut() -> Result<()>) -> Result<()> {
        let (summary, began) = (&mut self.summary, SystemTime::now());
        let inventory = Inventory::new(Settings::read(environment.clone())?)?;
        let mut audit = FinalAudit::begin(&inventory, &self.id)?;
        let relay = Relay::start(&inventory.private_folder()).context("could not listen to the tests")?;
        let heartbeat = Heartbeat::start(&inventory, &self.id)?;
        let sweeper = Sweeper::start(&inventory);

        let ran =
            relay.mark_running().and_then(|_running| command::run(environment, &self.command, &relay, check_lane));
        interrupt::shield();
        summary.failure_lists = relay.catch_up();
        summary.command_status = ran.as_ref().ok().copied();
        let rolled_back = control::await_rollback(environment);
        let audited = ui::step("audit the run's sandboxes", || final_audit::finish(&mut audit, summary));
        // The watchdogs may have had more to tell, and the logs must be masked with all of it.
        relay.catch_up();
        logs::save_cluster(&inventory, &self.folder, summary);
        logs::save_replaced(environment, began, &self.folder);
        sweeper.finish(summary);
        heartbeat.finish(&audit, summary);
        ran.and(audited).and(rolled_back)
    }

    /// Hands the lane to a holder if kept sandboxes or other runs need it, and says which do.
    fn keep_up(&self, plan: &Plan, lane: &mut LaneHandle) -> Result<Option<String>> {
        if self.summary.command_status.is_none() && self.summary.kept.is_empty()
            || plan.gateway == GatewaySource::Running
        {
            return Ok(None);
        }
        if self.summary.kept.is_empty() {
            let Some(user) = other_runs(lane, true)?.pop() else { return Ok(None) };
            return lane.start_holder(AFTER_OTHER_RUNS).map(|()| Some(user));
        }
        // A stray `keep()` must not leave a control plane running on a CI machine.
        let is_wanted = lane.settings()?.keep_failed || std::io::stderr().is_terminal();
        if plan.gateway == GatewaySource::Simulator && (!is_wanted || interrupt::reason().is_some()) {
            ui::warn("the kept sandboxes go with the local lane; to look at them, run `sandbox-e2e up` first");
            return Ok(None);
        }
        lane.start_holder(holder::default_idle(&lane.environment)?).map(|()| Some("the kept sandboxes".into()))
    }

    /// Records an error, unless it only says that the run was interrupted.
    fn note(&mut self, result: Result<()>) {
        self.summary.errors.extend(result.err().filter(|error| !error.is::<Interrupted>()).as_ref().map(ui::describe));
    }
}
