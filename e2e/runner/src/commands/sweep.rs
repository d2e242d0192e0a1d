//! `sandbox-e2e sweep`.

use anyhow::Result;
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::store::RunId;
use serde_json::json;

use crate::run::survey::{Row, Standing, Surveyor};
use crate::run::sweep::{FAILED, REMOVED, SPARED, Sweep, WOULD_REMOVE};
use crate::sys::{status, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Sweep only this run, even if it has no Lease
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { dry_run, run: only, json: as_json }: Arguments) -> Result<u8> {
    let surveyor = Surveyor::new(Environment::default())?;
    if !dry_run {
        surveyor.cli.clone()?;
    }
    surveyor.cluster.sandbox_kind()?;
    let mut runs = surveyor.runs()?;
    let wanted = |run: &RunId| only.as_ref().is_none_or(|only| only == run);
    let held = runs.0.iter().filter(|(run, (_, standing))| *standing == Standing::Undecided && wanted(run)).count();
    if held > 0 {
        ui::say(format_args!("sandbox-e2e: watch the Leases of {}", ui::count(held, "run")));
    }
    surveyor.decide(&mut runs, wanted)?;
    let rows = Sweep { surveyor: &surveyor, dry_run, only: only.as_ref() }.run(runs)?;

    let tally = |verdict| rows.iter().filter(|row| row.verdict == verdict).count();
    if as_json {
        ui::result(format_args!("{:#}", json!({ "format": 1, "dry_run": dry_run, "sandboxes": rows })));
    } else {
        if !rows.is_empty() {
            ui::result(Row::table(&rows));
        }
        let removed = if dry_run {
            format!("{} would be removed", tally(WOULD_REMOVE))
        } else {
            format!("{} removed", tally(REMOVED))
        };
        ui::result(format_args!("{removed}, {} spared, {} failed", tally(SPARED), tally(FAILED)));
    }
    Ok(if tally(FAILED) == 0 { status::CLEAN } else { status::FINDING })
}
