//! Takes down a lane that another process set up: for `down`, for the helper of an owner that died,
//! and for a run or a sweep that finds a dead lane.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::{background, ui};
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::cleanup::row::RowVerdict;
use sandbox_harness_core::cleanup::sweep::{Sweep, Swept};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::{DISPOSABLE_VARIABLE, Settings};
use sandbox_harness_core::util::deadline::Deadline;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::helm::Helm;
use crate::leftovers::Spared;
use crate::state::{LaneFolder, LaneRecord, in_cluster};
use crate::{LaneHandle, Unfinished, other_runs, reconnect};

const LONGEST_TEARDOWN: Duration = Duration::from_secs(30 * 60);

/// Longer than a reaper gives a tool.
const PROCESSES_END: Duration = Duration::from_secs(20);

/// What `sandbox-e2e undo` does: it waits for the lane's owner to die, and then takes the lane down.
/// An owner that ends in good order kills it first.
pub fn after_owner(path: &Path) -> Result<Unfinished> {
    background::detach()?;
    // A signal for all of a job's processes must not end the one that cleans up after them.
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let folder = LaneFolder::open(path)?;
    background::report_ready();
    folder.outlive_owner()?;
    stop(folder, false, &Environment::default())
}

/// Stops the lane's holder if it has one, and carries out the remaining undo steps. Only `force` does so
/// while a run is using the lane.
pub fn stop(folder: LaneFolder, force: bool, environment: &Environment) -> Result<Unfinished> {
    if !folder.try_begin_teardown() {
        ui::step("wait for a lane that is being taken down", || {
            until("another process to finish", LONGEST_TEARDOWN, || Ok(folder.try_begin_teardown().then_some(())))
        })?;
    }
    if folder.has_owner() {
        if force {
            folder.force_stop()?;
        } else {
            ensure!(folder.request_stop()?, "a run is using the lane; wait for that run to end, or pass --force");
        }
        until("the lane's holder to exit", PROCESSES_END, || Ok((!folder.has_owner()).then_some(())))?;
    }
    // A Helm or kubectl that is still running could make more. If one will not end, undo what can be.
    let _ = until("the lane's tools to end", PROCESSES_END, || Ok((!folder.has_children()).then_some(())));
    match folder.read()? {
        Some(record) => take_down(record, Some(folder), force, environment),
        None => Ok(Unfinished::default()),
    }
}

/// Removes the sandboxes while their gateway is still there, and then the lane. Without `force`, a lane
/// that another machine has attached to is [`Spared`], and left for a later sweep.
pub fn take_down(
    record: LaneRecord,
    folder: Option<LaneFolder>,
    force: bool,
    environment: &Environment,
) -> Result<Unfinished> {
    let mut lane = LaneHandle::for_teardown(record, folder, environment.clone())?;
    let has_gateway = lane.resume_renewal().and_then(|()| reconnect(&mut lane));
    if !force
        && matches!(has_gateway, Ok(true))
        && let Some(user) = other_runs(&lane, false)?.pop()
    {
        let why = format!("{} is in use by {user}", lane.record().describe());
        lane.close();
        bail!(Spared(why));
    }
    let removed = has_gateway.and_then(|has_gateway| {
        if has_gateway { ui::step("remove the lane's sandboxes", || remove_sandboxes(&lane)) } else { Ok(()) }
    });
    let mut unfinished = lane.tear_down();
    unfinished.errors.splice(..0, removed.err());
    Ok(unfinished)
}

/// A lane that was up loses every sandbox of its gateway. Any other loses only those of its one run. A database of the
/// user's may have records of anybody's, so there a lane that was up loses only what a sweep would remove.
fn remove_sandboxes(lane: &LaneHandle) -> Result<()> {
    let (record, mut environment) = (lane.record(), lane.environment.clone());
    environment.set(DISPOSABLE_VARIABLE, if record.has_users_database { "0" } else { "1" });
    let inventory = Inventory::new(Settings::read(environment)?)?;
    // A create may still be in flight.
    inventory.await_watchdogs(&record.run, Deadline::after(PROCESSES_END))?;
    let only = record.idle.is_none().then_some(&record.run);
    if only.is_none() && !record.has_users_database {
        let (ownership, helm) = (lane.ownership()?, Helm::of(lane, &record.namespace)?);
        let in_use = inventory.settings().gateway.get().and_then(|gateway| gateway.name.as_deref());
        let permit = ownership.for_gateway(&helm.require_own_gateway(&ownership)?, in_use, record.has_users_database);
        Sweep::empty_gateway(&inventory, &record.run, &permit.context("the gateway in use is not the lane's")?)?;
    }

    // The sweep also deletes the Leases of the runs that are over.
    let mut runs = inventory.runs()?;
    runs.release(&record.run)?;
    runs.watch(|run| only.is_none() && Some(run) != in_cluster::lease_id(&record))?;
    let Swept { rows, unchecked, .. } = Sweep { inventory: &inventory, dry_run: false, only }.run(runs)?;
    let failed = rows.into_iter().filter(|row| row.verdict == RowVerdict::Failed).map(|row| row.why);
    let failures: Vec<_> = failed.chain(unchecked.lines().cloned()).collect();
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}
