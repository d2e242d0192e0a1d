//! `sandbox-e2e run`: set up, run the command, audit, tear down, report.

mod command;
mod ending;
mod final_audit;
mod heartbeat;
mod logs;
pub mod survey;
pub mod sweep;
mod sweeper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::{redact_arguments, shell_line};

use self::ending::{announce_interrupt, give_up, keep_standing, list, report_and_summarise};
use self::final_audit::FinalAudit;
use self::heartbeat::Heartbeat;
use self::sweeper::Sweeper;
use crate::lane::{GatewaySource, LaneContext, Plan, Target, Teardown, checks};
use crate::report::summary::{self, Summary};
use crate::run::survey::Surveyor;
use crate::sys::interrupt::{self, Interrupted};
use crate::sys::ui;

pub fn main(target: Target, command: Vec<OsString>) -> Result<u8> {
    let (run, teardown, mut environment) = (RunId::random(), Teardown::default(), Environment::default());
    environment.set("SANDBOX_E2E_RUN", run.to_string());
    let plan = Plan::new(target, &environment)?;
    checks::preflight(&plan, &environment)?;
    which::which(&command[0])
        .ok()
        .with_context(|| format!("`{}` is not a program that can be run", command[0].display()))?;

    let folder = evidence_folder(&environment, &run)?;
    environment.set("SANDBOX_E2E_ARTIFACTS", &folder);
    let mut summary = Summary {
        run: run.to_string(),
        lane: plan.lane.to_string(),
        simulated: plan.gateway == GatewaySource::Simulator,
        command: shell_line(redact_arguments(command.iter())),
        ..Summary::new()
    };
    summary.save(&folder)?;

    let mut lane = LaneContext::new(run, environment, teardown.clone())?;
    interrupt::listen(announce_interrupt, give_up(&plan, &lane))?;
    {
        // Also after a panic.
        let _undo = scopeguard::guard_on_unwind((), |()| drop(teardown.unwind()));
        let result = plan.set_up(&mut lane).and_then(|()| perform(&mut lane, &command, &folder, &mut summary));
        summary.errors.extend(result.err().filter(|error| !error.is::<Interrupted>()).as_ref().map(ui::describe));
        logs::save_servers(&lane, &folder, &mut summary);
    }
    let stays = !summary.kept.is_empty() && keep_standing(&plan, &lane, &summary);
    summary.errors.extend(teardown.unwind().iter().map(ui::describe));
    let way_back = std::mem::take(&mut lane.way_back);
    drop(lane);

    report_and_summarise(&folder, summary).inspect(|_| {
        list("The lane stays up for the kept sandboxes. To reach it:", if stays { &way_back } else { &[] });
        list("To remove what is left:", &teardown.by_hand());
    })
}

/// Runs the command under a Lease, and then sees to its sandboxes while the gateway is still there.
fn perform(lane: &mut LaneContext, command: &[OsString], folder: &Path, summary: &mut Summary) -> Result<()> {
    let settings = lane.settings()?;
    // Tests run in other working folders, so they get every path in full.
    lane.environment.set("SANDBOX_E2E_STATE_DIR", &settings.state_dir);
    lane.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &settings.namespace);
    lane.environment.set("OPENSHELL_BIN", settings.cli()?);
    settings.audit_log.iter().for_each(|path| lane.environment.set("SANDBOX_E2E_AUDIT_LOG", path));
    let surveyor = Surveyor::new(lane.environment.clone())?;
    let mut final_audit = FinalAudit::begin(&surveyor, &lane.run)?;
    let heartbeat = Heartbeat::start(&surveyor, &lane.run)?;
    let sweeper = Sweeper::start(&surveyor);

    let ran = command::run(lane, command);
    interrupt::shield();
    summary.command_status = ran.as_ref().ok().copied();
    let audited = ui::step("audit the run's sandboxes", || final_audit.settle(summary));
    logs::save_cluster(&surveyor, folder, summary);
    sweeper.finish(summary);
    heartbeat.finish(&final_audit.left, audited.is_ok(), summary);
    ran.and(audited)
}

/// `SANDBOX_E2E_ARTIFACTS`, or a folder inside it if an earlier run has used it.
fn evidence_folder(environment: &Environment, run: &RunId) -> Result<PathBuf> {
    let folder = match environment.path("SANDBOX_E2E_ARTIFACTS") {
        Some(folder) if !folder.join(summary::FILE).exists() && !folder.join("tests").exists() => folder,
        Some(used) => used.join(run.to_string()),
        None => std::path::absolute("target/sandbox-e2e")?.join(run.to_string()),
    };
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("SANDBOX_E2E_ARTIFACTS: cannot create {}", folder.display()))?;
    Ok(folder)
}
