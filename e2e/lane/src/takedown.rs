//! Takes a lane down, whoever asks: the run that started it, `down`, its reaper, or a run or a sweep that finds it dead.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sandbox_e2e_host::reaper::outlive_parent;
use sandbox_e2e_host::tool::{self, until};
use sandbox_e2e_host::ui;
use sandbox_harness_core::Error;
use sandbox_harness_core::cleanup::abandoned;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::cleanup::row::RowVerdict;
use sandbox_harness_core::cleanup::sweep::{Sweep, Swept};
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::util::deadline::Deadline;

use crate::gateway::connect::reconnect;
use crate::leftovers::Spared;
use crate::state::{LaneFolder, LaneRecord, in_cluster};
use crate::users::{other_runs, stop_if_unused};
use crate::{Config, LaneHandle, Unfinished};

const LONGEST_TEARDOWN: Duration = Duration::from_secs(30 * 60);

/// Longer than a reaper gives a tool.
const PROCESSES_END: Duration = Duration::from_secs(20);

/// What a teardown does about the lane's sandboxes, and about its users.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// The run that started the lane has audited its sandboxes, and has seen that it has no other user.
    Audited,
    /// They are removed first. A lane that has a user is left alone.
    UnlessUsed,
    /// They are removed first, whoever is using the lane.
    Forced,
}

/// What `sandbox-e2e reap` does: it waits for the process that has the lane in its care to die, and takes the lane down.
pub fn reap(path: &Path, config: &Config) -> Result<Unfinished> {
    let folder = LaneFolder::open(path)?;
    outlive_parent()?;
    stop(folder, Manner::UnlessUsed, config)
}

/// Stops the lane's supervisor if it has one, and carries out the remaining steps of its teardown.
pub fn stop(folder: LaneFolder, manner: Manner, config: &Config) -> Result<Unfinished> {
    if !folder.try_begin_teardown() {
        ui::step("wait for a lane that is being taken down", || {
            until("another process to finish", LONGEST_TEARDOWN, || Ok(folder.try_begin_teardown().then_some(())))
        })?;
    }
    if folder.has_owner() {
        match folder.read()? {
            Some(record) if manner == Manner::UnlessUsed && record.idle.is_some() => {
                stop_if_unused(&folder, &record, config)?
            }
            _ => folder.mark_stopping()?,
        }
    }
    // Without a folder for its log there is no reaper, and the teardown matters more.
    let _reaper = folder.start_reaper();
    until("the lane's supervisor to exit", PROCESSES_END, || Ok((!folder.has_owner()).then_some(())))?;
    // A Helm or kubectl that is still running could make more. If one will not end, undo what can be.
    let _ = until("the lane's tools to end", PROCESSES_END, || Ok((!folder.has_children()).then_some(())));
    let Some(record) = folder.read()? else { return Ok(Unfinished::default()) };
    tool::give_children(folder.children_lock().ok());
    let unfinished = take_down(record, Some(folder), manner, config);
    tool::give_children(None);
    unfinished
}

/// Removes the sandboxes while their gateway is still there, and then the lane. Unless that is forced, a lane that
/// another machine has attached to is [`Spared`], and left for a later sweep.
pub fn take_down(
    record: LaneRecord,
    folder: Option<LaneFolder>,
    manner: Manner,
    config: &Config,
) -> Result<Unfinished> {
    let mut lane = LaneHandle::for_teardown(record, folder, config)?;
    let has_gateway = lane.resume_renewal().and_then(|()| Ok(manner != Manner::Audited && reconnect(&mut lane)?));
    if manner == Manner::UnlessUsed
        && matches!(has_gateway, Ok(true))
        && let Some(user) = other_runs(&lane, false)?.pop()
    {
        let why = format!("{} is in use by {user}", lane.record().describe());
        lane.close();
        bail!(Spared(why));
    }
    let removed = has_gateway.and_then(|has_gateway| {
        if manner != Manner::Audited && !lane.record().plan.owns_gateway() {
            return finish_ledgers(&lane);
        }
        if has_gateway { ui::step("remove the lane's sandboxes", || remove_sandboxes(&lane)) } else { Ok(()) }
    });
    let mut unfinished = lane.tear_down();
    unfinished.errors.splice(..0, removed.err());
    Ok(unfinished)
}

/// An attached gateway stays, and so does all on it but what the lane's own run has in its ledgers.
fn finish_ledgers(lane: &LaneHandle) -> Result<()> {
    let Ok(Inventory { backends, cli: Ok(cli), .. }) = Inventory::new(lane.settings()) else { return Ok(()) };
    let outcomes = abandoned::finish(&backends, &cli, None, Some(&lane.run))?;
    Ok(Error::none_of(outcomes.into_iter().filter_map(Result::err).collect())?)
}

/// A lane that was up loses every sandbox of its gateway. Any other loses only those of its one run. A database of the
/// user's may have records of anybody's, so there a lane that was up loses only what a sweep would remove.
fn remove_sandboxes(lane: &LaneHandle) -> Result<()> {
    let record = lane.record();
    let inventory = Inventory::new(Settings { records_are_disposable: !record.has_users_database, ..lane.settings() })?;
    // A create may still be in flight.
    inventory.await_watchdogs(&record.run, Deadline::after(PROCESSES_END))?;
    let only = record.idle.is_none().then_some(&record.run);
    if only.is_none() && !record.has_users_database {
        let (ownership, helm) = (lane.ownership()?, lane.helm(&record.namespace)?);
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
