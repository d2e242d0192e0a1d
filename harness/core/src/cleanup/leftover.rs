//! Removing what a listing has found, for runs that are over. A sweep, a run's final audit and a lane's teardown do this.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::cleaner::execute;
use super::inventory::{Found, Inventory};
use crate::cleanup::cleaner::Cleaner;
use crate::model::claim::{Claim, State};
use crate::model::item::{Item, Noun};
use crate::model::names::RunId;
use crate::policy::Refusal;
use crate::policy::ownership::{Ownership, Provenance};
use crate::policy::plan::{Asker, Entry, Step};
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::{Error, Result};

/// The grounds on which something that was found is to be removed.
pub struct Grounds {
    pub run: RunId,
    pub claim: Claim,
    pub provenance: Provenance,
}

/// What became of it.
#[derive(Debug)]
pub enum Fate {
    /// Or, in a dry run, it would have been.
    Removed,
    /// There were no grounds, or it is kept.
    Left,
    /// The thing itself does not bear its grounds out.
    Refused(Refusal),
    /// This other thing stays, and may need it.
    Needed(String),
    Failed(Error),
}

impl Inventory {
    /// Removes each of `found` that has `grounds` and bears them out. Returns each one's claim and fate, in their order.
    pub fn remove(
        &self,
        found: &[&Found],
        grounds: impl Fn(&Found) -> Option<Grounds> + Sync,
        dry_run: bool,
    ) -> Vec<(Claim, Fate)> {
        let mut proved = parallel(found.iter().enumerate(), |(position, found)| {
            let stays = Entry { claim: Claim::to(&found.item), run: found.owner.run.clone(), asker: None };
            match grounds(found).map(|grounds| self.prove(found, grounds)) {
                Some(Ok(entry)) => (entry, (position, None)),
                Some(Err(fate)) => (stays, (position, Some(fate))),
                None => (stays, (position, Some(Fate::Left))),
            }
        });
        // A listing has no history, so each kind is taken to be older than those that may need it.
        proved.sort_by_key(|(entry, _)| Reverse(entry.claim.noun()));
        let (mut entries, known): (Vec<_>, Vec<_>) = proved.into_iter().unzip();

        let outcomes =
            execute(&mut entries, |Entry { claim, run, asker }, step| match run.as_ref().zip(asker.as_ref()) {
                Some((run, asker)) if !dry_run => self.cleaner(run, asker.provenance())?.carry_out(claim, step),
                _ => {
                    claim.state = State::gone();
                    Ok(())
                }
            });
        let mut fates = BTreeMap::new();
        for ((Entry { claim, .. }, (position, known)), outcome) in entries.into_iter().zip(known).zip(outcomes) {
            let fate = known.unwrap_or(match outcome {
                // Under SANDBOX_E2E_STRICT a rescue is an error, but the sandbox has gone all the same.
                _ if claim.is_gone() => Fate::Removed,
                (_, Err(error)) => Fate::Failed(error),
                (Step::LeaveFor(user), _) => Fate::Needed(user),
                _ => Fate::Left,
            });
            fates.insert(position, (claim, fate));
        }
        fates.into_values().collect()
    }

    /// Checks that `found` bears its claim out. If so, the claim learns its id and place.
    fn prove(&self, found: &Found, Grounds { run, mut claim, provenance }: Grounds) -> Result<Entry, Fate> {
        let (ownership, has_resource) = (Ownership::new(&run, &provenance, &claim), !found.resource.uid.is_empty());
        let mut proof = match has_resource {
            true => ownership.for_resource(&found.resource, None).map(drop),
            false => ownership.for_item(found.item.clone()).map(drop),
        };
        // A chosen name has its label on the gateway's record.
        if proof.is_err() && found.item.noun == Noun::Sandbox {
            let cli = self.cli.clone().map_err(Fate::Failed)?.by(Deadline::after(self.settings().delete_timeout));
            let mut same = Claim { id: Some(found.item.id.clone()), ..claim.clone() };
            if let Some(record) = cli.record(&mut same).map_err(Fate::Failed)? {
                proof = ownership.for_item(Item::from(&record)).map(drop);
            }
        }
        proof.map_err(Fate::Refused)?;
        if claim.is_gone() {
            claim.state = State::Open;
        }
        match has_resource {
            true => claim.place(&found.resource),
            false => claim.id = Some(found.item.id.clone()),
        }
        Ok(Entry::new(claim, &run, Asker::Sweep(provenance)))
    }

    /// A cleaner for things of `run` that are in no ledger of this process.
    fn cleaner(&self, run: &RunId, source: Provenance) -> Result<Cleaner<'_>> {
        Ok(Cleaner { backends: &self.backends, cli: self.cli.clone()?, ledger: None, run: run.clone(), source })
    }
}
