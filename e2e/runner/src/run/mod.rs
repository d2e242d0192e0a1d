//! `sandbox-e2e run`: set up, run the command, audit, tear down, report.

mod command;
mod heartbeat;
mod logs;
mod reckoning;
mod sweeper;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use sandbox_harness::tooling::{Environment, RunId, redact, redact_arguments, shell_line};

use self::heartbeat::Heartbeat;
pub use self::heartbeat::duration as lease_duration;
use self::reckoning::Reckoning;
use self::sweeper::Sweeper;
use crate::arguments::Target;
use crate::interrupt::{self, Interrupted};
use crate::lane::{GatewaySource, Plan, Stage, Teardown};
use crate::summary::{self, Summary};
use crate::survey::Surveyor;
use crate::{doctor, report, status, ui};

const MOST_LISTED: usize = 10;

pub fn main(target: Target, command: Vec<OsString>) -> Result<u8> {
    let (run, teardown, mut environment) = (RunId::random(), Teardown::default(), Environment::default());
    environment.set("SANDBOX_E2E_RUN", run.to_string());
    let plan = Plan::new(target, &environment)?;
    doctor::preflight(&plan, &environment)?;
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

    let mut stage = Stage::new(run, environment, teardown.clone())?;
    interrupt::listen(give_up(&plan, &stage))?;
    {
        // Also after a panic.
        let _undo = scopeguard::guard_on_unwind((), |()| drop(teardown.unwind()));
        let result = plan.set_up(&mut stage).and_then(|()| perform(&mut stage, &command, &folder, &mut summary));
        summary
            .errors
            .extend(result.err().filter(|error| !error.is::<Interrupted>()).map(|error| redact(&format!("{error:#}"))));
        logs::save_servers(&stage, &folder, &mut summary);
    }
    let stays = !summary.kept.is_empty() && keep_standing(&plan, &stage, &summary);
    summary.errors.extend(teardown.unwind().iter().map(|error| redact(&format!("{error:#}"))));
    let way_back = std::mem::take(&mut stage.way_back);
    drop(stage);

    conclude(&folder, summary).inspect(|_| {
        list("The lane stays up for the kept sandboxes. To reach it:", if stays { &way_back } else { &[] });
        list("To remove what is left:", &teardown.by_hand());
    })
}

/// Runs the command under a Lease, and then sees to its sandboxes while the gateway is still there.
fn perform(stage: &mut Stage, command: &[OsString], folder: &Path, summary: &mut Summary) -> Result<()> {
    let settings = stage.settings()?;
    stage.environment.set("SANDBOX_E2E_STATE_DIR", &settings.state_dir);
    stage.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &settings.namespace);
    stage.environment.set("OPENSHELL_BIN", settings.cli()?);
    let surveyor = Surveyor::new(stage.environment.clone())?;
    let mut reckoning = Reckoning::begin(&surveyor, &stage.run)?;
    let heartbeat = Heartbeat::start(&surveyor, &stage.run)?;
    let sweeper = Sweeper::start(&surveyor);

    let ran = command::run(stage, command);
    interrupt::shield();
    summary.command_status = ran.as_ref().ok().copied();
    let audited = ui::step("audit the run's sandboxes", || reckoning.settle(summary));
    logs::save_cluster(&surveyor, folder, summary);
    sweeper.finish(summary);
    heartbeat.finish(&reckoning.left, audited.is_ok(), summary);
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

/// What a second Ctrl-C does. Lifelines see to the processes and the scratch folder.
fn give_up(plan: &Plan, stage: &Stage) -> impl Fn() + Send + use<> {
    let teardown = stage.teardown.clone();
    let sweep = (matches!(plan.cluster, crate::lane::ClusterSource::Context(_)))
        .then(|| format!("sandbox-e2e sweep --run {}  # remove the run's sandboxes", stage.run));
    move || {
        ui::say("sandbox-e2e: not waiting any longer");
        list("To remove what is left:", &[Vec::from_iter(sweep.clone()), teardown.by_hand()].concat());
        std::process::exit(status::INTERRUPTED.into());
    }
}

/// Leaves the lane up for its kept sandboxes, as far as it can be, and says whether it outlives the run.
fn keep_standing(plan: &Plan, stage: &Stage, summary: &Summary) -> bool {
    if plan.gateway != GatewaySource::Simulator {
        stage.teardown.abandon();
        return true;
    }
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() || interrupt::reason().is_some() {
        ui::warn(
            "the local lane cannot outlive its run, so the kept sandboxes go with it; on a terminal it waits for Ctrl-C",
        );
        return false;
    }
    let names = [
        "KUBECONFIG",
        "OPENSHELL_BIN",
        "OPENSHELL_GATEWAY_ENDPOINT",
        "SANDBOX_SIM_TOKEN",
        "SANDBOX_SIM_NAMESPACE",
        "PATH",
    ];
    let export = |name: &str| format!("export {name}={}\n", shell_line(stage.environment.text(name)));
    match stage.write("environment", names.map(export).concat()) {
        Ok(file) => {
            list("Kept:", &summary.kept);
            ui::say(format_args!(
                "The lane stays up until Ctrl-C. To reach it from another shell:\n  . {}",
                shell_line([file])
            ));
            interrupt::await_signal(Duration::from_secs(24 * 60 * 60));
        }
        Err(error) => ui::error(&error),
    }
    false
}

fn conclude(folder: &Path, mut summary: Summary) -> Result<u8> {
    if let Some(Interrupted::Because(why)) = interrupt::reason() {
        summary.errors.insert(0, format!("the run was stopped: {why}"));
    }
    let status = match (interrupt::reason(), summary.command_status) {
        (Some(Interrupted::By(_)), _) => status::INTERRUPTED,
        (Some(Interrupted::Because(_)), _) => status::UNKNOWN,
        (None, Some(failed @ 1..)) => failed,
        _ if !summary.leaks.is_empty() => status::FINDING,
        _ if !summary.errors.is_empty() => status::UNKNOWN,
        _ => status::CLEAN,
    };
    (summary.status, summary.ended) = (Some(status), Some(SystemTime::now()));
    let page = report::conclude(folder, &mut summary).inspect_err(ui::error).unwrap_or(folder.into());

    summary.warnings.iter().for_each(ui::warn);
    summary.leaks.iter().for_each(|leak| ui::say(format_args!("{} {leak}", ui::bad("leak:"))));
    summary.errors.iter().for_each(|error| ui::say(format_args!("{} {error}", ui::bad("error:"))));
    let verdict = if status == status::CLEAN { ui::good(summary.verdict()) } else { ui::bad(summary.verdict()) };
    ui::say(format_args!("\nrun {} on {} {verdict}", summary.run, summary.place()));
    if summary.command_status.is_some() {
        ui::say(format_args!("  tests      {}\n  sandboxes  {}", summary.tests, summary.sandboxes));
    }
    for (label, names) in [("kept", &summary.kept), ("swept", &summary.swept), ("not ours", &summary.there_before)] {
        let more = (names.len() > MOST_LISTED).then(|| format!("and {} more", names.len() - MOST_LISTED));
        names.iter().take(MOST_LISTED).chain(&more).for_each(|name| ui::say(format_args!("  {label:11}{name}")));
    }
    ui::say(format_args!("  report     {}", page.display()));
    Ok(status)
}

fn list(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        ui::say(format_args!("{title}\n  {}", lines.join("\n  ")));
    }
}
