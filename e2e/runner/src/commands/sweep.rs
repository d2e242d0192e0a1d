//! `sandbox-e2e sweep`.

use anyhow::Result;
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::dead_lanes::{LaneRow, LaneSweep};
use sandbox_e2e_lane::{Config, leftovers};
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::cleanup::row::RowVerdict;
use sandbox_harness_core::cleanup::sweep::{Sweep, Swept};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::owners::OwnerStatus;
use serde_json::json;

use super::sandbox_table;

#[derive(clap::Args)]
pub struct Arguments {
    /// Say what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Remove only what this run has left, even if the cluster has no record (Lease) of the run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { dry_run, run: only, json }: Arguments) -> Result<u8> {
    let config = Config::read(Environment::default())?;
    let settings = &config.settings;
    let lanes = LaneSweep { config: &config, dry_run, only: only.as_ref() }.run()?;
    // A dead lane takes its gateway and its run's sandboxes with it, which usually leaves nothing to sweep.
    let is_done = match config.cluster()? {
        Some(cluster) => {
            lanes.iter().any(|lane| lane.takes_gateway_of(&settings.namespace))
                && (dry_run || leftovers::sandboxes(&cluster, &Select::within(&settings.namespace))?.is_empty())
        }
        None => !lanes.is_empty(),
    };
    if !json && !lanes.is_empty() {
        ui::result(LaneRow::table(&lanes));
    }
    let Swept { rows, also_removed, also_left, unchecked } =
        if is_done { Swept::default() } else { sweep_sandboxes(settings, dry_run, only.as_ref())? };

    let verdicts = rows.iter().map(|row| row.verdict).chain(lanes.iter().map(|lane| lane.verdict));
    let count = |wanted| verdicts.clone().filter(|verdict| *verdict == wanted).count();
    let caveat = sandbox_table::print_unchecked(&unchecked);
    also_left.iter().for_each(ui::warn);
    also_removed.iter().for_each(|name| ui::say(format_args!("sandbox-e2e: removed {name}, which a ledger listed")));
    if json {
        let (sandboxes, others) = sandbox_table::split(&rows);
        let document = json!({
            "format": 1, "dry_run": dry_run,
            "sandboxes": sandboxes, "others": others, "lanes": lanes, "not_audited": unchecked,
        });
        ui::result(format_args!("{document:#}"));
    } else {
        sandbox_table::print(&rows);
        let removed = match dry_run {
            true => format!("{} would be removed", count(RowVerdict::WouldRemove)),
            false => format!("{} removed", count(RowVerdict::Removed)),
        };
        let (spared, failed) = (count(RowVerdict::Spared), count(RowVerdict::Failed));
        ui::result(format_args!("{removed}, {spared} spared, {failed} failed{caveat}"));
    }
    Ok(match count(RowVerdict::Failed) {
        _ if !unchecked.is_empty() => status::UNKNOWN,
        0 => status::CLEAN,
        _ => status::FINDING,
    })
}

fn sweep_sandboxes(settings: &Settings, dry_run: bool, only: Option<&RunId>) -> Result<Swept> {
    let inventory = Inventory::new(settings.clone())?;
    inventory.cluster().sandbox_kind()?;
    inventory.check_namespace()?;
    let mut runs = inventory.runs()?;
    let undecided = runs.with_status(OwnerStatus::Undecided).filter(|run| only.is_none_or(|only| only == *run));
    let undecided = undecided.cloned().collect();
    sandbox_table::watch(&mut runs, &undecided)?;
    Ok(Sweep { inventory: &inventory, dry_run, only }.run(runs)?)
}
