//! The audit of a whole run, once its command has ended. It removes what the tests and their
//! watchdogs could not, and reports what is left.

mod result;
mod strays;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use sandbox_harness::{Error, Result};
use sandbox_harness_core::cleanup::dependents::{self, Lineage};
use sandbox_harness_core::cleanup::inventory::{Found, Inventory, Listing};
use sandbox_harness_core::cleanup::leftover::{Fate, Grounds};
use sandbox_harness_core::cleanup::recovery::recover;
use sandbox_harness_core::cleanup::{snapshot, volumes};
use sandbox_harness_core::model::claim::{Claim, Proof, State};
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::model::look::Unchecked;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Object;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::policy::ownership::Provenance;
use sandbox_harness_core::policy::sweep::{Scope, claim_of};
use sandbox_harness_core::store::lease::Lease;
use sandbox_harness_core::store::ledger::{Ledger, LedgerContents, LedgerFolder};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::{both, parallel};
use tempfile::NamedTempFile;

use self::result::AuditResult;

/// Begins before a run's command, and finishes after it.
pub struct FinalAudit<'a> {
    inventory: &'a Inventory,
    run: RunId,
    /// The UIDs of the Sandboxes that were there first.
    baseline: HashSet<String>,
    /// The ids of the records that were there first, if the gateway answered.
    first_records: Option<HashSet<String>>,
    /// The same for providers and workspaces.
    first_others: Option<HashSet<String>>,
    /// The run's claims to anything but a sandbox, in their last state.
    others: Vec<Claim>,
    /// Whether what appears during the run, and is nobody's, counts as a leak.
    reports_strays: bool,
    marker: NamedTempFile,
    /// By attempt, the folder of its evidence.
    evidence: HashMap<String, PathBuf>,
    result: AuditResult,
}

impl<'a> FinalAudit<'a> {
    /// Notes which sandboxes exist already.
    pub fn begin(inventory: &'a Inventory, run: &RunId) -> Result<Self> {
        let workspaces = [inventory.settings().workspace.clone()].into();
        let others = || inventory.others(&workspaces, false, &mut Unchecked::default()).ok();
        let (others, records) = both(others, || inventory.records(&workspaces));
        Ok(Self {
            inventory,
            run: run.clone(),
            baseline: inventory.resources()?.0.into_iter().map(|resource| resource.uid).collect(),
            first_records: records.ok().map(|records| records.into_iter().map(|record| record.id).collect()),
            first_others: others.map(|others| others.into_iter().map(|item| item.id).collect()),
            others: Vec::new(),
            reports_strays: true,
            marker: inventory.backends.ledgers.place_marker(run)?,
            evidence: HashMap::new(),
            result: AuditResult::default(),
        })
    }

    /// For a run whose gateway proxy has seen all that it has created, on a gateway that others use too.
    pub fn ignore_strays_if(&mut self, they_are_others: bool) {
        self.reports_strays = !they_are_others;
    }

    /// Audits the run. A step that fails is noted in the result, and the next still runs.
    pub fn finish(&mut self) -> &AuditResult {
        if !self.marker.path().exists() {
            self.result.errors.push(Error::Failed(format!(
                "the state folder {} (SANDBOX_E2E_STATE_DIR) was emptied during the run, so ledgers may have been lost",
                self.inventory.settings().state_dir.display()
            )));
        }
        for step in [Self::finish_ledgers, Self::check_other_clusters, Self::check_gateway_and_cluster] {
            let failure = step(self).err();
            self.result.errors.extend(failure);
        }
        self.report_claims(self.result.claims.clone());
        &self.result
    }

    /// Waits for the watchdogs, which outlive the test runner, and does the work of any that died.
    fn finish_ledgers(&mut self) -> Result<()> {
        let backends = &self.inventory.backends;
        backends.ledgers.restore()?;
        self.await_watchdogs(&backends.ledgers)?;
        let open = backends.ledgers.read_all(Some(&self.run))?.into_iter().filter(LedgerContents::has_open_entries);
        let recovered = parallel(open, |open| recover(backends, &Ledger::resume(&backends.ledgers, &open.path)?));
        self.result.errors.extend(recovered.into_iter().filter_map(Result::err));

        for ledger in backends.ledgers.read_all(Some(&self.run))? {
            let claims = self.take_in(ledger);
            self.result.claims.extend(claims);
        }
        // A sandbox that the proxy saw made, and that a test then put under a guard, counts once.
        let guarded = self.result.claims.iter().filter(|claim| claim.proof != Proof::Witnessed);
        let guarded = HashSet::<_>::from_iter(guarded.filter_map(|claim| claim.id.clone()));
        self.result.claims.retain(|claim| {
            claim.proof != Proof::Witnessed || claim.id.as_ref().is_none_or(|id| !guarded.contains(id))
        });
        backends.ledgers.prune();
        Ok(())
    }

    /// Reports what was left by tests that chose another cluster. Only their watchdogs could reach it.
    fn check_other_clusters(&mut self) -> Result<()> {
        for folder in self.inventory.backends.ledgers.of_other_clusters()? {
            self.await_watchdogs(&folder)?;
            for ledger in folder.read_all(Some(&self.run))? {
                let claims = self.take_in(ledger);
                self.result.other_leaks += claims.iter().filter(|claim| claim.is_open()).count();
                self.report_claims(claims);
            }
        }
        Ok(())
    }

    fn await_watchdogs(&mut self, folder: &LedgerFolder) -> Result<()> {
        // A watchdog works for at most twice the delete timeout.
        let deadline = Deadline::after(self.inventory.settings().delete_timeout * 2 + Duration::from_secs(5));
        if !folder.await_run(&self.run, deadline)? {
            let outlived = "a test process has outlived the command, and may still create sandboxes";
            self.result.errors.push(Error::Failed(outlived.into()));
        }
        Ok(())
    }

    /// Notes where the ledger's evidence is, reports its other claims, and returns those to sandboxes.
    fn take_in(&mut self, ledger: LedgerContents) -> Vec<Claim> {
        self.evidence.extend(ledger.attempts.into_iter().filter_map(|(id, attempt)| Some((id, attempt.evidence?))));
        let (sandboxes, others): (_, Vec<_>) = ledger.claims.into_iter().partition(|claim| claim.kind.is_sandbox());
        others.iter().for_each(|claim| self.report_other(claim));
        self.others.extend(others);
        sandboxes
    }

    /// Looks for what no ledger shows: sandboxes without a claim, and dependents that stayed.
    fn check_gateway_and_cluster(&mut self) -> Result<()> {
        // Without the Leases, another run's sandbox may be taken for a stray, but no leak is hidden.
        let Listing { mut sandboxes, mut others, unchecked, not_permitted } =
            self.inventory.list(&mut self.inventory.runs()?)?;
        self.result.errors.extend(unchecked.lines().cloned().map(Error::Failed));
        self.result.not_permitted = not_permitted;
        sandboxes.retain(|found| !self.is_claimed(&found.resource));
        if self.inventory.settings().records_are_disposable {
            sandboxes.retain(|found| !found.resource.uid.is_empty());
        }
        others.retain(|found| found.owner.claim.is_none() || found.owner.is_unproven(&found.resource));

        let is_ours = |found: &mut Found| found.owner.run.as_ref() == Some(&self.run);
        let ours: Vec<_> = sandboxes.extract_if(.., is_ours).chain(others.extract_if(.., is_ours)).collect();
        self.remove_unclaimed(&ours);
        self.check_dependents()?;
        self.check_volumes();
        if self.inventory.settings().scope == Scope::Owned {
            return Ok(());
        }
        if !self.reports_strays {
            others.clear();
            sandboxes.retain(|found| self.baseline.contains(&found.resource.uid));
        }
        self.check_for_other_strays(&others);
        self.check_for_strays(sandboxes)
    }

    /// Whether one of the run's claims covers `resource`, and so will be reported for it.
    fn is_claimed(&mut self, resource: &Object) -> bool {
        let covers = |claim: &&mut Claim| match claim.state {
            State::Kept => claim.accounts_for(resource, false),
            _ => claim.is_open() && claim.matches(resource),
        };
        let Some(claim) = self.result.claims.iter_mut().find(covers) else { return false };
        // A test can keep a sandbox before that exists.
        if claim.state == State::Kept && !resource.uid.is_empty() {
            claim.place(resource);
        }
        true
    }

    /// Removes this run's things that no ledger here has open, unless the Lease lists them as kept.
    fn remove_unclaimed(&mut self, unclaimed: &[Found]) {
        let grounds = |found: &Found| {
            let (claim, provenance) = claim_of(&found.owner, &found.item, &self.inventory.settings().namespace, true);
            if found.item.noun == Noun::Sandbox && found.owner.status != OwnerStatus::Kept {
                self.save_stray(&found.resource);
            }
            // A name that this very run generated is its own in any namespace.
            let is_generated = RunId::of(&found.item.name).as_ref() == Some(&self.run);
            let provenance = if is_generated { Provenance::Run } else { provenance };
            Some(Grounds { run: self.run.clone(), claim, provenance })
        };
        let fates = self.inventory.remove(&Vec::from_iter(unclaimed), grounds, false);
        for (Found { item, owner, .. }, (claim, fate)) in unclaimed.iter().zip(fates) {
            let trouble = match fate {
                _ if owner.status == OwnerStatus::Kept => None,
                Fate::Removed => Some("it stayed until the run ended".into()),
                Fate::Left => None,
                Fate::Refused(refusal) => Some(format!("it was left alone, because {refusal}")),
                Fate::Needed(user) => Some(format!("it stays with {user}")),
                // That failure is in the claim, and is reported with the others.
                Fate::Failed(_) if item.noun == Noun::Sandbox => None,
                Fate::Failed(error) => Some(error.to_string()),
            };
            if let Some(trouble) = &trouble {
                self.report_stray(&item.name, format!("{item} is this run's, but no guard held it, so {trouble}"));
            }
            match item.noun == Noun::Sandbox && (claim.is_gone() || trouble.is_none()) {
                true => self.result.claims.push(claim),
                false => self.result.other_leaks += usize::from(trouble.is_some()),
            }
        }
    }

    fn check_dependents(&mut self) -> Result<()> {
        let (cluster, settings) = (&self.inventory.cluster, self.inventory.settings());
        let removed = self.result.claims.iter().filter(|claim| claim.is_gone());
        let removed: Vec<_> = removed.filter_map(|claim| Lineage::of(claim, &[])).collect();
        for survivors in
            dependents::await_gone(cluster, &removed, settings.audit_timeout, &mut self.result.not_permitted)?
        {
            let Claim { attempt, name, .. } = &survivors.claim;
            if let Some(cli) = self.evidence.get(attempt).and_then(|folder| self.recording_to(folder)) {
                snapshot::save_survivors(&cluster.by(Deadline::after(settings.step_timeout())), &cli, &survivors);
            }
            self.report_leak(attempt, Some(name), survivors.leak.to_string());
            self.result.other_leaks += 1;
        }
        Ok(())
    }

    /// A sandbox's volume claim is named `TEMPLATE-RESOURCE`. The volume of an earlier one of that name counts too.
    fn check_volumes(&mut self) {
        let removed = self.result.claims.iter().filter(|claim| claim.is_gone());
        let places =
            removed.filter_map(|claim| claim.resource.as_ref().map(|place| ((&*place.namespace, &*place.name), claim)));
        let places = HashMap::<_, _>::from_iter(places);
        let whose = |volume_claim: &Object| {
            let (namespace, name) = (volume_claim.namespace.as_deref()?, volume_claim.name.as_str());
            let claim = name.match_indices('-').find_map(|(at, _)| places.get(&(namespace, &name[at + 1..])))?;
            Some(format!("sandbox {} (test {})", claim.name, claim.test))
        };
        if !places.is_empty() {
            self.result.retained = volumes::retained(&self.inventory.cluster, whose);
        }
    }

    /// Deletes the run's Lease if the run is known to leave nothing. Otherwise the Lease stays,
    /// released, to tell the next sweep what is kept and what to try again.
    pub fn close_lease(&self, lease: &Lease) -> Result<()> {
        let (cluster, namespace) = (&self.inventory.cluster, &self.inventory.settings().namespace);
        let remains = |claim: &&Claim| claim.is_open() || claim.state == State::Kept && claim.id.is_some();
        let others = self.others.iter().filter(|claim| claim.noun().is_some() && !claim.is_gone());
        let left: Vec<_> = self.result.claims.iter().filter(remains).chain(others).collect();
        // A test may have failed to list what it kept. No Lease at all is safer than one without that.
        match left.iter().try_for_each(|claim| Lease::publish(cluster, namespace, &self.run, claim)) {
            Ok(()) if !self.result.errors.is_empty() || !left.is_empty() => {
                lease.renew(cluster)?.release(cluster).map(drop)
            }
            listed => lease.delete(cluster).and(listed),
        }
    }
}
