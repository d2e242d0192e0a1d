//! How a run ends: its status and its last lines.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use sandbox_harness_core::util::notices::losses;

use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::Unfinished;
use sandbox_e2e_report::Report;
use sandbox_e2e_report::summary::Summary;

const MOST_LISTED: usize = 10;

/// Prints what a teardown could not do, and returns the exit status for that.
pub fn report_unfinished(unfinished: &Unfinished) -> u8 {
    unfinished.warnings.iter().for_each(ui::warn);
    unfinished.errors.iter().for_each(ui::error);
    list_by_hand(&unfinished.by_hand);
    if unfinished.errors.is_empty() { status::CLEAN } else { status::UNKNOWN }
}

/// Writes the reports, prints the run's last lines, and returns its exit status.
pub fn report_and_summarise(folder: &Path, mut summary: Summary) -> Result<u8> {
    if let Some(Interrupted::Because(why)) = interrupt::reason() {
        summary.errors.insert(0, format!("the run was stopped: {why}"));
    }
    summary.lost_evidence = !losses().is_empty();
    summary.errors.extend(losses());
    summary.ended = Some(SystemTime::now());
    let report = Report::read(folder, &mut summary);
    summary.status = Some(status_of(&summary));

    let page = report.complete(&mut summary).unwrap_or_else(|error| {
        summary.errors.push(ui::describe(&error));
        summary.status = Some(status_of(&summary));
        // Whichever files can still be written must not say that the run passed.
        let _ = summary.save(folder);
        let _ = report.render(&summary);
        folder.into()
    });
    let status = status_of(&summary);
    report.failures().iter().for_each(ui::say);
    summary.warnings.iter().for_each(ui::warn);
    summary.leaks.iter().for_each(|leak| ui::say(format_args!("{} {leak}", ui::bad("leak:"))));
    summary.errors.iter().for_each(|error| ui::say(format_args!("{} {error}", ui::bad("error:"))));
    let verdict = if status == status::CLEAN { ui::good(summary.verdict()) } else { ui::bad(summary.verdict()) };
    ui::say(format_args!("\nrun {} on {} {verdict}", summary.run, summary.place()));
    if summary.command_status.is_some() {
        ui::say(format_args!("  tests      {}\n  sandboxes  {}", summary.describe_tests(), summary.sandboxes));
    }
    summary.describe_waiting().iter().for_each(|waiting| ui::say(format_args!("  waiting    {waiting}")));
    let flaky =
        summary.flaky.iter().map(|test| format!("{} failed {} of {} attempts", test.name, test.failed, test.attempts));
    for (label, names) in [
        ("flaky", &flaky.collect()),
        ("kept", &summary.kept),
        ("swept", &summary.swept),
        ("not ours", &summary.there_before),
    ] {
        let more = (names.len() > MOST_LISTED).then(|| format!("and {} more", names.len() - MOST_LISTED));
        names.iter().take(MOST_LISTED).chain(&more).for_each(|name| ui::say(format_args!("  {label:11}{name}")));
    }
    ui::say(format_args!("  report     {}", page.display()));
    Ok(status)
}

/// The command's own failure stands. Its success does not, if the harness has seen otherwise.
fn status_of(summary: &Summary) -> u8 {
    match (interrupt::reason(), summary.command_status) {
        (Some(Interrupted::By(_)), _) => status::INTERRUPTED,
        (Some(Interrupted::Because(_)), _) => status::UNKNOWN,
        (None, Some(failed @ 1..)) => failed,
        _ if !summary.leaks.is_empty() || summary.tests.failed > 0 => status::FINDING,
        _ if !summary.errors.is_empty() || summary.tests.passed < summary.tests.total => status::UNKNOWN,
        _ => status::CLEAN,
    }
}

/// Prints the commands that finish a teardown, if there are any.
pub fn list_by_hand(commands: &[String]) {
    if !commands.is_empty() {
        ui::say(format_args!("To remove what is left:\n  {}", commands.join("\n  ")));
    }
}
