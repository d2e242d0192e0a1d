//! How a run ends: its status, its last lines, and what it leaves standing.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use sandbox_harness::tooling::util::shell_line;

use crate::lane::{ClusterSource, GatewaySource, LaneContext, Plan};
use crate::report;
use crate::report::summary::Summary;
use crate::sys::interrupt::{self, Interrupted};
use crate::sys::{status, ui};

const MOST_LISTED: usize = 10;

/// What the first Ctrl-C prints.
pub fn announce_interrupt(reason: &Interrupted) {
    ui::say(format_args!("\nsandbox-e2e: {reason}; cleaning up (Ctrl-C again to skip that)"));
}

/// What a second Ctrl-C does. Reapers see to the processes and the scratch folder.
pub fn give_up(plan: &Plan, lane: &LaneContext) -> impl Fn() + Send + use<> {
    let teardown = lane.teardown.clone();
    let sweep = (matches!(plan.cluster, ClusterSource::Context(_)))
        .then(|| format!("sandbox-e2e sweep --run {}  # remove the run's sandboxes", lane.run));
    move || {
        ui::say("sandbox-e2e: not waiting any longer");
        list("To remove what is left:", &[Vec::from_iter(sweep.clone()), teardown.by_hand()].concat());
        std::process::exit(status::INTERRUPTED.into());
    }
}

/// Leaves the lane up for its kept sandboxes, as far as it can be, and says whether it outlives the run.
pub fn keep_standing(plan: &Plan, lane: &LaneContext, summary: &Summary) -> bool {
    if plan.gateway != GatewaySource::Simulator {
        lane.teardown.abandon();
        return true;
    }
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() || interrupt::reason().is_some() {
        ui::warn(
            "the local lane cannot outlive its run, so the kept sandboxes go with it; on a terminal it waits for \
             Ctrl-C",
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
    let export = |name: &str| format!("export {name}={}\n", shell_line(lane.environment.text(name)));
    match lane.write("environment", names.map(export).concat()) {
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

/// Writes the reports, prints the run's last lines, and returns its exit status.
pub fn report_and_summarise(folder: &Path, mut summary: Summary) -> Result<u8> {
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
    let page = report::complete(folder, &mut summary).inspect_err(ui::error).unwrap_or(folder.into());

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

pub fn list(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        ui::say(format_args!("{title}\n  {}", lines.join("\n  ")));
    }
}
