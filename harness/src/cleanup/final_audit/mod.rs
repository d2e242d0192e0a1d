//! The audit of a whole run, once its command has ended. It removes what the tests and their
//! watchdogs could not, and reports what is left.

mod findings;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use tempfile::NamedTempFile;

pub use self::findings::RunFindings;
use super::dependents::{self, Lineage};
use super::inventory::{Inventory, Listing, Sandbox};
use super::policy::ownership::OwnerStatus;
use super::policy::sweep::claim_for;
use super::recovery::recover;
use super::snapshot;
use crate::clients::settings::Scope;
use crate::model::claim::{Claim, State};
use crate::model::names::RunId;
use crate::model::object::Object;
use crate::store::lease::Lease;
use crate::store::ledger::{Ledger, LedgerContents};
use crate::util::deadline::{Deadline, brief};
use crate::util::threads::parallel;
use crate::{Error, Result};

/// Begins before a run's command, and finishes after it.
pub struct FinalAudit<'a> {
    inventory: &'a Inventory,
    run: RunId,
    /// The UIDs of the Sandboxes that were there first.
    baseline: HashSet<String>,
    marker: NamedTempFile,
    /// By attempt, the folder of its evidence.
    evidence: HashMap<String, PathBuf>,
    findings: RunFindings,
}

impl<'a> FinalAudit<'a> {
    /// Notes which Sandboxes exist already.
    pub fn begin(inventory: &'a Inventory, run: &RunId) -> Result<Self> {
        Ok(Self {
            inventory,
            run: run.clone(),
            baseline: inventory.resources()?.0.into_iter().map(|resource| resource.uid).collect(),
            marker: inventory.backends.ledgers.place_marker()?,
            evidence: HashMap::new(),
            findings: RunFindings::default(),
        })
    }

    /// Audits the run. A step that fails is noted in the findings, and the next still runs.
    pub fn finish(&mut self) -> &RunFindings {
        if !self.marker.path().exists() {
            self.findings.errors.push(Error::Failed(format!(
                "the state folder {} (SANDBOX_E2E_STATE_DIR) was emptied during the run, so ledgers may have been lost",
                self.inventory.settings().state_dir.display()
            )));
        }
        for step in [Self::finish_ledgers, Self::check_gateway_and_cluster] {
            let result = step(self);
            self.findings.errors.extend(result.err());
        }
        self.report_claims();
        &self.findings
    }

    /// Waits for the watchdogs, which outlive the test runner, and does the work of any that died.
    fn finish_ledgers(&mut self) -> Result<()> {
        let backends = &self.inventory.backends;
        backends.ledgers.restore()?;
        // A watchdog works for at most twice the delete timeout.
        let deadline = Deadline::after(backends.settings.delete_timeout * 2 + Duration::from_secs(5));
        if !self.inventory.await_watchdogs(&self.run, deadline)? {
            let outlived = "a test process has outlived the command, and may still create sandboxes";
            self.findings.errors.push(Error::Failed(outlived.into()));
        }
        let open = backends.ledgers.read_all(Some(&self.run))?.into_iter().filter(LedgerContents::has_open_entries);
        let recovered = parallel(open, |open| recover(backends, &Ledger::resume(&backends.ledgers, &open.path)?));
        self.findings.errors.extend(recovered.into_iter().filter_map(Result::err));

        for ledger in backends.ledgers.read_all(Some(&self.run))? {
            self.evidence.extend(ledger.attempts.into_iter().filter_map(|(id, attempt)| Some((id, attempt.evidence?))));
            self.findings.claims.extend(ledger.claims);
            ledger.undos.iter().for_each(|undo| self.report_undo(undo));
        }
        backends.ledgers.prune()
    }

    /// Looks for what no ledger shows: sandboxes without a claim, and dependents that stayed.
    fn check_gateway_and_cluster(&mut self) -> Result<()> {
        // Without the Leases, another run's sandbox may be taken for a stray, but no leak is hidden.
        let Listing { mut sandboxes, unchecked } = self.inventory.list(&mut self.inventory.runs()?)?;
        self.findings.errors.extend(unchecked.lines().cloned().map(Error::Failed));

        sandboxes.retain(|found| !self.is_claimed(&found.resource));
        let (ours, others): (Vec<_>, Vec<_>) =
            sandboxes.into_iter().partition(|found| found.owner.run.as_ref() == Some(&self.run));
        self.remove_unclaimed(&ours);
        self.check_dependents()?;
        if self.inventory.settings().scope == Scope::Namespace { self.check_for_strays(others) } else { Ok(()) }
    }

    /// Whether one of the run's claims covers `resource`, and so will be reported for it.
    fn is_claimed(&mut self, resource: &Object) -> bool {
        let covers = |claim: &&mut Claim| match claim.state {
            State::Kept => claim.accounts_for(resource, false),
            _ => claim.is_open() && claim.matches(resource),
        };
        let Some(claim) = self.findings.claims.iter_mut().find(covers) else { return false };
        // A test can keep a sandbox before that exists.
        if claim.state == State::Kept && !resource.uid.is_empty() {
            claim.place(resource);
        }
        true
    }

    /// Removes this run's sandboxes that no ledger here has open, unless the Lease lists them as kept.
    fn remove_unclaimed(&mut self, sandboxes: &[Sandbox]) {
        let claims = parallel(sandboxes, |found| {
            let mut claim = claim_for(&found.resource, &found.owner)?;
            if found.owner.status != OwnerStatus::Kept {
                self.save_stray(&found.resource);
                // A failure stays in the claim, and is reported with the others.
                let _ = self.inventory.remove(&mut claim);
            }
            Some(claim)
        });
        for claim in claims.into_iter().flatten() {
            if claim.is_gone() && claim.id.is_some() {
                let why = format!(
                    "sandbox {} is this run's, but no guard held it, so it stayed until the run ended",
                    claim.name
                );
                self.report_stray(&claim.name, why);
            }
            self.findings.claims.push(claim);
        }
    }

    fn check_dependents(&mut self) -> Result<()> {
        let (cluster, settings) = (&self.inventory.cluster, self.inventory.settings());
        let removed = self.findings.claims.iter().filter(|claim| claim.is_gone());
        let removed: Vec<_> = removed.filter_map(|claim| Lineage::of(claim, &[])).collect();
        for survivors in
            dependents::await_gone(cluster, &removed, settings.audit_timeout, &mut self.findings.not_permitted)?
        {
            let Claim { attempt, name, .. } = &survivors.claim;
            if let Some(cli) = self.evidence.get(attempt).and_then(|folder| self.recording_to(folder)) {
                snapshot::save_survivors(&cluster.by(Deadline::after(settings.step_timeout())), &cli, &survivors);
            }
            self.report_leak(attempt, Some(name), survivors.leak.to_string());
            self.findings.other_leaks += 1;
        }
        Ok(())
    }

    fn check_for_strays(&mut self, mut sandboxes: Vec<Sandbox>) -> Result<()> {
        let (cluster, settings) = (&self.inventory.cluster, self.inventory.settings());
        // Only resources are in the baseline, so a bare record cannot be shown to be new.
        sandboxes.retain(|found| !found.resource.uid.is_empty());
        let (before, new): (Vec<_>, Vec<_>) =
            sandboxes.into_iter().partition(|found| self.baseline.contains(&found.resource.uid));
        let ownerless =
            before.iter().filter(|found| !matches!(found.owner.status, OwnerStatus::Live | OwnerStatus::Undecided));
        self.findings.there_before = ownerless.map(|found| found.resource.sandbox_name().into()).collect();

        let strays =
            new.into_iter().filter(|found| found.owner.is_unproven(&found.resource)).map(|found| found.resource);
        let (going, staying) = strays.partition::<Vec<_>, _>(Object::is_terminating);
        // One that is being deleted gets its time. Another run may also have just removed its own, and its claim.
        let going = cluster.await_gone(going, Deadline::after(settings.audit_timeout))?;
        let staying = cluster.await_gone(staying, Deadline::after(Duration::from_secs(1)))?;
        for stray in going.iter().chain(&staying) {
            let (name, age, inspect) = (stray.sandbox_name(), brief(stray.age()), cluster.kubectl("describe", stray));
            let why =
                format!("sandbox {name} appeared during the run and is nobody's (age {age}), so it was not removed");
            self.save_stray(stray);
            self.report_stray(name, format!("{why}\n  inspect: {inspect}"));
            self.findings.other_leaks += 1;
        }
        Ok(())
    }

    /// Deletes the run's Lease if the run is known to leave nothing. Otherwise the Lease stays,
    /// released, to tell the next sweep what is kept and what to try again.
    pub fn close_lease(&self, lease: &Lease) -> Result<()> {
        let (cluster, namespace) = (&self.inventory.cluster, &self.inventory.settings().namespace);
        let left: Vec<_> = self
            .findings
            .claims
            .iter()
            .filter(|claim| claim.is_open() || claim.state == State::Kept && claim.id.is_some())
            .collect();
        // A test may have failed to list what it kept. No Lease at all is safer than one without that.
        match left.iter().try_for_each(|claim| Lease::publish(cluster, namespace, &self.run, claim)) {
            Ok(()) if !self.findings.errors.is_empty() || !left.is_empty() => {
                lease.renew(cluster)?.release(cluster).map(drop)
            }
            listed => cluster.delete(&lease.object).and(listed),
        }
    }
}
