//! The audit of a whole run, once its command has ended.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::tooling::cleanup::{Claim, Cleaner, Dependents, Lineage, State, recover};
use sandbox_harness::tooling::clients::Scope;
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::{Deadline, brief, parallel};

use crate::report::summary::{Sandboxes, Summary};
use crate::run::survey::{Sighting, Standing, Surveyor};

pub struct FinalAudit<'a> {
    surveyor: &'a Surveyor,
    run: RunId,
    /// The UIDs of the Sandboxes that were there first.
    baseline: HashSet<String>,
    /// The claims that are kept or still open, once the run is settled.
    pub left: Vec<Claim>,
}

impl<'a> FinalAudit<'a> {
    pub fn begin(surveyor: &'a Surveyor, run: &RunId) -> Result<Self> {
        let baseline = surveyor.resources()?.into_iter().map(|resource| resource.uid).collect();
        Ok(Self { surveyor, run: run.clone(), baseline, left: Vec::new() })
    }

    /// Removes what tests and watchdogs could not, and records what is left. The counts are filled
    /// in even if the cluster then cannot be read.
    pub fn settle(&mut self, summary: &mut Summary) -> Result<()> {
        let (mut claims, all_ended) = self.close_ledgers()?;
        let looked = self.look_around(&mut claims, summary);

        summary.sandboxes = Sandboxes::count(&claims);
        let settings = &self.surveyor.backends.settings;
        for claim in &claims {
            match &claim.state {
                State::Kept if claim.id.is_some() => summary.kept.push(format!("{} (test {})", claim.name, claim.test)),
                State::Stuck { why } => summary.leaks.push(why.clone()),
                State::Open => {
                    summary.leaks.push(format!("sandbox {} was not removed (test {})", claim.name, claim.test))
                }
                State::Gone { rescued: true, .. } if settings.strict => summary.leaks.push(format!(
                    "the gateway lost the resource of sandbox {} (test {}), and SANDBOX_E2E_STRICT is set",
                    claim.name, claim.test
                )),
                State::Gone { .. } | State::Kept => {}
            }
        }
        self.left =
            claims.into_iter().filter(|claim| claim.is_open() || !claim.is_gone() && claim.id.is_some()).collect();
        summary.sandboxes.leaked += looked?;
        ensure!(all_ended, "a test process has outlived the command, and may still create sandboxes");
        Ok(())
    }

    /// Waits for the watchdogs, which outlive the test runner, and stands in for any that died. Also
    /// says whether every process of the run has ended.
    fn close_ledgers(&self) -> Result<(Vec<Claim>, bool)> {
        let (backends, cli) = (&self.surveyor.backends, self.surveyor.cli.clone()?);
        let patience = backends.settings.delete_timeout * 2 + Duration::from_secs(5);
        let all_ended = backends.ledgers.await_run(&self.run, Deadline::after(patience))?;
        let mut books = backends.ledgers.read_all(Some(&self.run))?;
        books.retain(|book| book.claims.iter().any(Claim::is_open));
        parallel(books, |book| recover(backends, &cli, book)).into_iter().collect::<Result<(), _>>()?;
        backends.ledgers.prune()?;
        Ok((backends.ledgers.read_all(Some(&self.run))?.into_iter().flat_map(|book| book.claims).collect(), all_ended))
    }

    /// Looks for what no ledger has, and returns how many sandboxes leaked that way.
    fn look_around(&self, claims: &mut Vec<Claim>, summary: &mut Summary) -> Result<usize> {
        let Surveyor { backends, cluster, .. } = self.surveyor;
        let settings = &backends.settings;
        let resources = self.surveyor.resources()?;
        let mut sightings = self.surveyor.attribute(resources, &self.surveyor.runs()?)?;
        sightings.retain(|found| {
            let claim = claims.iter_mut().find(|claim| !claim.is_gone() && claim.explains(&found.resource));
            let Some(claim) = claim else { return true };
            // A test can keep a sandbox that it never looked at.
            if claim.state == State::Kept {
                claim.place(&found.resource);
            }
            false
        });

        let (ours, others): (Vec<_>, Vec<_>) =
            sightings.into_iter().partition(|found| found.run.as_ref() == Some(&self.run));
        for (claim, note) in parallel(&ours, |found| self.remove_unclaimed(found)).into_iter().flatten() {
            summary.leaks.extend(note);
            claims.push(claim);
        }

        let lineages: Vec<_> = claims.iter().filter_map(|claim| Lineage::of(claim, &[])).collect();
        let dependents = Dependents::await_gone(cluster, &lineages, settings.audit_timeout)?;
        summary.warnings.extend(dependents.not_audited);
        summary.leaks.extend(dependents.leaks.iter().map(ToString::to_string));
        if settings.scope == Scope::Owned {
            return Ok(dependents.leaks.len());
        }

        let (before, new): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|found| self.baseline.contains(&found.resource.uid));
        let ownerless = before.iter().filter(|found| !matches!(found.standing, Standing::Live | Standing::Undecided));
        summary.there_before = ownerless.map(|found| found.resource.sandbox_name().into()).collect();
        let strays = new.into_iter().filter(|found| found.standing == Standing::Nobodys).map(|found| found.resource);
        // One that is on its way out gets its time. A neighbour's may have gone with its claim just now.
        let (going, staying) = strays.partition::<Vec<_>, _>(|resource| resource.is_terminating());
        let strays = [
            cluster.await_gone(going, Deadline::after(settings.audit_timeout))?,
            cluster.await_gone(staying, Deadline::after(Duration::from_secs(1)))?,
        ]
        .concat();
        summary.leaks.extend(strays.iter().map(|stray| {
            let (name, age, inspect) = (stray.sandbox_name(), brief(stray.age()), cluster.kubectl("describe", stray));
            format!(
                "sandbox {name} appeared during the run and is nobody's (age {age}), so it was not removed\n  \
                 inspect: {inspect}"
            )
        }));
        Ok(dependents.leaks.len() + strays.len())
    }

    /// Removes a sandbox of this run that no ledger here has open, unless the Lease lists it as kept.
    fn remove_unclaimed(&self, found: &Sighting) -> Option<(Claim, Option<String>)> {
        let (mut claim, cli) = (found.removable()?, self.surveyor.cli.as_ref().ok()?);
        if found.standing == Standing::Kept {
            return Some((claim, None));
        }
        let backends = &self.surveyor.backends;
        let removed = Cleaner::without_ledger(backends, cli)
            .remove(&mut claim, Deadline::after(backends.settings.delete_timeout));
        let note =
            format!("sandbox {} is this run's, but no guard held it, so it stayed until the run ended", claim.name);
        Some((claim, removed.is_ok().then_some(note)))
    }
}
