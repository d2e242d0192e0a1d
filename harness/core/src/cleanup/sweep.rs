//! The sweep removes what dead runs have left, and nothing else.

use std::collections::HashSet;

use crate::cleanup::abandoned;
use crate::cleanup::runs::Runs;
use crate::model::claim::{Claim, Proof};
use crate::model::item::Noun;
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::policy::owners::OwnerStatus;
use crate::policy::ownership::Provenance;
use crate::policy::sweep::{claim_of, reason_to_sweep};
use crate::store::lease::Lease;
use crate::util::threads::parallel;
use crate::{Error, Result};

use super::inventory::{Found, Inventory, Listing};
use super::row::{Row, RowVerdict};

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
        let mut rows = parallel(&sandboxes, |found| self.sweep_one(found, &[]));
        for noun in [Noun::Provider, Noun::Profile, Noun::Workspace] {
            let staying = Vec::from_iter(
                rows.iter().filter(|row| matches!(row.verdict, RowVerdict::Spared | RowVerdict::Failed)),
            );
            let theirs = others.iter().filter(|found| found.item.noun == noun && found.owner.run.is_some());
            let needed = theirs.clone().filter(|found| user_of(found, &staying).is_some());
            unfinished.extend(needed.flat_map(|found| found.owner.run.clone()));
            let swept = parallel(theirs, |found| self.sweep_one(found, &staying));
            rows.extend(swept);
        }
        let (also_removed, mut also_left) = self.finish_ledgers(&rows)?;
        also_left.extend(not_permitted.lines().filter(|_| !dead.is_empty()).cloned());
        let is_left = |row: &&Row| row.verdict == RowVerdict::Failed || row.standing == OwnerStatus::Kept;
        unfinished.extend(rows.iter().filter(is_left).flat_map(|row| row.run.clone()));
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

    /// Removes every sandbox that the gateway of `lane` has a record of, kept ones too, because that
    /// gateway is about to be uninstalled. It refuses any gateway but the one that the lane registered.
    pub fn empty_gateway(inventory: &Inventory, lane: &RunId) -> Result<()> {
        let own = lane.resource_name();
        if inventory.settings().gateway.get().is_none_or(|gateway| gateway.name.as_ref() != Some(&own)) {
            return Err(Error::Invalid(format!(
                "the gateway in use is not {own}, so its sandboxes are not the lane's"
            )));
        }
        let Listing { sandboxes, unchecked, .. } = inventory.list(&mut inventory.runs()?)?;
        let cleaner = inventory.cleaner(lane, Provenance::Gateway)?;
        let results = parallel(&sandboxes, |found| {
            let mut claim = Claim::new(&found.item.name, &found.item.workspace, Proof::Vouched);
            found.prove(&cleaner, &mut claim)?.map_or(Ok(()), |()| found.remove(&cleaner, &mut claim))
        });
        let unchecked = unchecked.lines().cloned().map(Error::Failed);
        Error::none_of(results.into_iter().filter_map(Result::err).chain(unchecked).collect())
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

    /// `staying` is what has had its turn and is still there.
    fn sweep_one(&self, found: &Found, staying: &[&Row]) -> Row {
        let (verdict, why) = match (reason_to_sweep(&found.owner, self.only), &found.owner.run, user_of(found, staying))
        {
            (Ok(_), run, _) if *run == self.inventory.settings().leased_run => {
                (RowVerdict::Spared, OwnerStatus::Live.to_string())
            }
            (Ok(_), _, Some(user)) => {
                (RowVerdict::Spared, format!("{} {} stays, and may need it", user.kind, user.name))
            }
            (Ok(why), Some(run), None) => {
                self.remove(found, run, why).unwrap_or_else(|error| (RowVerdict::Failed, error.to_string()))
            }
            (Ok(why) | Err(why), ..) => (RowVerdict::Spared, why),
        };
        Row::new(found, verdict, why)
    }

    fn remove(&self, found: &Found, run: &RunId, why: String) -> Result<(RowVerdict, String)> {
        let (mut claim, source) =
            claim_of(&found.owner, &found.item, &self.inventory.settings().namespace, self.only.is_some());
        let cleaner = self.inventory.cleaner(run, source)?;
        match found.prove(&cleaner, &mut claim)? {
            Err(refusal) => Ok((RowVerdict::Spared, format!("{why}, but {refusal}"))),
            Ok(()) if self.dry_run => Ok((RowVerdict::WouldRemove, why)),
            Ok(()) => found.remove(&cleaner, &mut claim).map(|()| (RowVerdict::Removed, why)),
        }
    }
}

/// One of those `staying` that may need the provider or workspace that was `found`.
fn user_of<'a>(found: &Found, staying: &[&'a Row]) -> Option<&'a Row> {
    let is_workspace = found.item.noun == Noun::Workspace;
    staying
        .iter()
        .copied()
        .find(|row| row.workspace == found.item.workspace && (is_workspace || row.run == found.owner.run))
}
