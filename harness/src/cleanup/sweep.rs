//! The sweep removes what dead runs have left, and nothing else.

use std::collections::HashSet;

use super::inventory::{Inventory, Listing, Sandbox};
use super::policy::ownership::OwnerStatus;
use super::policy::sweep::{Decision, ONLY_THE_NAME, decide};
use super::row::{Row, RowVerdict};
use super::runs::Runs;
use crate::model::claim::{Claim, Proof};
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::store::lease::Lease;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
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
    /// One for each sandbox.
    pub rows: Vec<Row>,
    /// What it could not see, and so may have left.
    pub unchecked: Unchecked,
}

impl Sweep<'_> {
    /// Sweeps. A run counts as dead only if `runs` has been [watched](Runs::watch) for long enough.
    pub fn run(&self, mut runs: Runs) -> Result<Swept> {
        if !self.dry_run {
            self.inventory.cli.clone()?;
        }
        self.only
            .filter(|run| runs.status(run) == OwnerStatus::NoLease)
            .map_or(Ok(()), |run| self.check_has_no_lease(run))?;
        let cluster = &self.inventory.cluster;
        let dead: Vec<_> =
            runs.with_status(OwnerStatus::Dead).filter(|run| self.acts_on(run, OwnerStatus::Dead)).cloned().collect();
        dead.iter().try_for_each(|run| runs.release(run))?;
        let Listing { sandboxes, mut unchecked } = self.inventory.list(&mut runs)?;
        runs.note_if_forbidden(&mut unchecked);
        let rows = parallel(&sandboxes, |sandbox| self.sweep_one(sandbox));

        // A Lease stays for as long as a later sweep may need it to know what is whose.
        let is_left = |row: &&Row| row.verdict == RowVerdict::Failed || row.standing == OwnerStatus::Kept;
        let unfinished: HashSet<_> = rows.iter().filter(is_left).flat_map(|row| &row.run).collect();
        for (run, (lease, status)) in &runs.leases {
            if self.acts_on(run, *status) && unchecked.is_empty() && !unfinished.contains(run) {
                cluster.delete(&lease.object)?;
            }
        }
        Ok(Swept { rows, unchecked })
    }

    /// Removes every sandbox that the gateway of `lane` has a record of, kept ones too, because that
    /// gateway is about to be uninstalled. It refuses any gateway but the one that the lane registered.
    pub fn empty_gateway(inventory: &Inventory, lane: &RunId) -> Result<()> {
        let own = format!("sandbox-e2e-{lane}");
        if inventory.settings().gateway.get().is_none_or(|gateway| gateway.name.as_ref() != Some(&own)) {
            return Err(Error::Invalid(format!(
                "the gateway in use is not {own}, so its sandboxes are not the lane's"
            )));
        }
        let Listing { sandboxes, unchecked } = inventory.list(&mut inventory.runs()?)?;
        let results = parallel(sandboxes, |Sandbox { resource, .. }| {
            let mut claim = Claim::new(resource.sandbox_name(), resource.workspace(), Proof::Vouched);
            let record =
                inventory.cli.clone()?.by(Deadline::after(inventory.settings().delete_timeout)).record(&mut claim)?;
            let is_the_gateways = record.is_some_and(|record| resource.sandbox_id() == Some(&record.id));
            if is_the_gateways { inventory.remove(&mut claim) } else { Ok(()) }
        });
        let unchecked = unchecked.lines().cloned().map(Error::Failed);
        Error::none_of(results.into_iter().filter_map(Result::err).chain(unchecked).collect())
    }

    /// A run whose Lease is in another namespace would look as if it had none, and be swept alive.
    fn check_has_no_lease(&self, run: &RunId) -> Result<()> {
        match Lease::namespace_of(&self.inventory.cluster, run) {
            Ok(Some(namespace)) => Err(Error::Setting {
                name: "OPENSHELL_E2E_SANDBOX_NAMESPACE",
                problem: format!("run {run} has its Lease in namespace {namespace}; set this to that namespace"),
            }),
            // The Role for shared namespaces shows neither the Leases of other namespaces nor their sandboxes.
            Err(error) if !error.is_forbidden() => Err(error),
            _ => Ok(()),
        }
    }

    fn acts_on(&self, run: &RunId, status: OwnerStatus) -> bool {
        !self.dry_run && status == OwnerStatus::Dead && self.only.is_none_or(|only| only == run)
    }

    fn sweep_one(&self, sandbox: &Sandbox) -> Row {
        match decide(&sandbox.resource, &sandbox.owner, self.only) {
            Decision::Spare { why } => Row::new(sandbox, RowVerdict::Spared, why),
            Decision::Remove { mut claim, why } => match self.remove(&mut claim) {
                Ok(RowVerdict::Spared) => Row::new(sandbox, RowVerdict::Spared, ONLY_THE_NAME),
                Ok(verdict) => Row::new(sandbox, verdict, why),
                Err(error) => Row::new(sandbox, RowVerdict::Failed, error),
            },
        }
    }

    fn remove(&self, claim: &mut Claim) -> Result<RowVerdict> {
        if !self.inventory.is_proven(claim)? {
            return Ok(RowVerdict::Spared);
        }
        if self.dry_run {
            return Ok(RowVerdict::WouldRemove);
        }
        match self.inventory.remove(claim) {
            // Under SANDBOX_E2E_STRICT a rescue is an error, but the sandbox has gone all the same.
            Err(error) if !claim.is_gone() => Err(error),
            _ => Ok(RowVerdict::Removed),
        }
    }
}
