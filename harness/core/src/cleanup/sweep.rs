//! The sweep removes what dead runs have left, and nothing else.

use std::collections::HashSet;

use super::inventory::{Found, Inventory, Listing};
use super::leftover::{Fate, Grounds};
use super::row::{Row, RowVerdict};
use crate::cleanup::abandoned;
use crate::cleanup::runs::Runs;
use crate::model::claim::Claim;
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::policy::Permit;
use crate::policy::lane::OwnGateway;
use crate::policy::owners::OwnerStatus;
use crate::policy::ownership::Provenance;
use crate::policy::sweep::{claim_of, reason_to_sweep};
use crate::store::lease::Lease;
use crate::{Error, Result};

/// A request to sweep.
pub struct Sweep<'a> {
    /// Where to sweep.
    pub inventory: &'a Inventory,
    /// Whether to change nothing, and only say what would be removed.
    pub dry_run: bool,
    /// The one run to sweep, which then needs no Lease.
    pub only: Option<&'a RunId>,
}

/// What a sweep did.
#[derive(Default)]
pub struct Swept {
    /// One for each sandbox, and for each provider and workspace that is some run's.
    pub rows: Vec<Row>,
    /// What the ledgers of earlier runs on this machine listed besides, and it removed.
    pub also_removed: Vec<String>,
    /// What they listed and it did not remove, or what it may not list, with the reason.
    pub also_left: Vec<String>,
    /// What it could not see, and so may have left.
    pub unchecked: Unchecked,
}

impl Sweep<'_> {
    /// Sweeps. A run counts as dead only if `runs` has been [watched](Runs::watch) for long enough.
    pub fn run(&self, mut runs: Runs) -> Result<Swept> {
        if !self.dry_run {
            self.inventory.cli.clone()?;
        }
        if let Some(run) = self.only.filter(|run| runs.status(run) == OwnerStatus::NoLease) {
            self.check_has_no_lease(run)?;
        }
        let cluster = &self.inventory.cluster;
        let dead: Vec<_> =
            runs.with_status(OwnerStatus::Dead).filter(|run| self.acts_on(run, OwnerStatus::Dead)).cloned().collect();
        dead.iter().try_for_each(|run| runs.release(run))?;
        let Listing { sandboxes, others, mut unchecked, not_permitted } = self.inventory.list(&mut runs)?;
        // A Lease stays for as long as a later sweep may need it to know what is whose.
        let mut unfinished = HashSet::new();
        runs.note_if_forbidden(&mut unchecked);
        let theirs = others.iter().filter(|found| found.owner.run.is_some());
        let found = Vec::from_iter(sandboxes.iter().chain(theirs));
        let fates = self.inventory.remove(&found, |found| self.grounds(found), self.dry_run);
        let mut rows = Vec::new();
        for (found, (_, fate)) in found.into_iter().zip(fates) {
            if matches!(fate, Fate::Needed(_) | Fate::Failed(_)) || found.owner.status == OwnerStatus::Kept {
                unfinished.extend(found.owner.run.clone());
            }
            rows.push(self.row(found, fate));
        }
        let (also_removed, mut also_left) = self.finish_ledgers(&rows)?;
        also_left.extend(not_permitted.lines().filter(|_| !dead.is_empty()).cloned());
        for (run, (lease, status)) in &runs.leases {
            if self.acts_on(run, *status) && unchecked.is_empty() && !unfinished.contains(run) {
                lease.delete(cluster)?;
            }
        }
        Ok(Swept { rows, also_removed, also_left, unchecked })
    }

    /// Brings the ledgers of dead runs up to date, which also removes what no listing shows.
    fn finish_ledgers(&self, rows: &[Row]) -> Result<(Vec<String>, Vec<String>)> {
        // What failed just now would only fail again.
        if self.dry_run || rows.iter().any(|row| row.verdict == RowVerdict::Failed) {
            return Ok(Default::default());
        }
        let (cli, own_run) = (self.inventory.cli.clone()?, self.inventory.settings().leased_run.as_ref());
        let (mut removed, mut left) = (Vec::new(), Vec::new());
        for outcome in abandoned::finish(&self.inventory.backends, &cli, own_run, self.only)? {
            match outcome {
                Ok(name) => removed.push(name),
                Err(error) => left.push(error.to_string()),
            }
        }
        Ok((removed, left))
    }

    /// Removes every sandbox that the gateway of `lane` has a record of, kept ones too, because that gateway is about to
    /// be uninstalled.
    pub fn empty_gateway(inventory: &Inventory, lane: &RunId, permit: &Permit<OwnGateway>) -> Result<()> {
        let Listing { sandboxes, unchecked, .. } = inventory.list(&mut inventory.runs()?)?;
        let grounds = |found: &Found| {
            let provenance = Provenance::Gateway(permit.clone());
            Some(Grounds { run: lane.clone(), claim: Claim::to(&found.item), provenance })
        };
        let fates = inventory.remove(&Vec::from_iter(&sandboxes), grounds, false).into_iter();
        let failures = fates.filter_map(|(_, fate)| if let Fate::Failed(error) = fate { Some(error) } else { None });
        Error::none_of(failures.chain(unchecked.lines().cloned().map(Error::Failed)).collect())
    }

    /// A run whose Lease is in another namespace would look as if it had none, and be swept alive.
    fn check_has_no_lease(&self, run: &RunId) -> Result<()> {
        match Lease::namespace_of(&self.inventory.cluster, run) {
            Ok(Some(namespace)) => Err(Error::setting(
                "OPENSHELL_E2E_SANDBOX_NAMESPACE",
                format!("run {run} has its Lease in namespace {namespace}; set this to that namespace"),
            )),
            // The Role for shared namespaces shows neither the Leases of other namespaces nor their sandboxes.
            Err(error) if !error.is_forbidden() => Err(error),
            _ => Ok(()),
        }
    }

    fn acts_on(&self, run: &RunId, status: OwnerStatus) -> bool {
        !self.dry_run && status == OwnerStatus::Dead && self.only.is_none_or(|only| only == run)
    }

    /// Why `found` is to be removed, or else why it is spared.
    fn reason(&self, found: &Found) -> Result<String, String> {
        let reason = reason_to_sweep(&found.owner, self.only)?;
        let is_this_runs = found.owner.run == self.inventory.settings().leased_run;
        if is_this_runs { Err(OwnerStatus::Live.to_string()) } else { Ok(reason) }
    }

    fn grounds(&self, found: &Found) -> Option<Grounds> {
        self.reason(found).ok()?;
        let namespace = &self.inventory.settings().namespace;
        let (claim, provenance) = claim_of(&found.owner, &found.item, namespace, self.only.is_some());
        Some(Grounds { run: found.owner.run.clone()?, claim, provenance })
    }

    fn row(&self, found: &Found, fate: Fate) -> Row {
        let (Ok(why) | Err(why)) = self.reason(found);
        let (verdict, why) = match fate {
            Fate::Removed if self.dry_run => (RowVerdict::WouldRemove, why),
            Fate::Removed => (RowVerdict::Removed, why),
            Fate::Left => (RowVerdict::Spared, why),
            Fate::Refused(refusal) => (RowVerdict::Spared, format!("{why}, but {refusal}")),
            Fate::Needed(user) => (RowVerdict::Spared, format!("{user} stays, and may need it")),
            Fate::Failed(error) => (RowVerdict::Failed, error.to_string()),
        };
        Row::new(found, verdict, why)
    }
}
