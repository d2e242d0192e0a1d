//! Removing something that a listing found, for a run that is over. The sweep and the final audit do this.

use sandbox_harness::Result;
use sandbox_harness_core::cleanup::cleaner::Cleaner;
use sandbox_harness_core::model::claim::Claim;
use sandbox_harness_core::model::item::{Item, Noun};
use sandbox_harness_core::policy::Refusal;
use sandbox_harness_core::util::deadline::Deadline;

use super::inventory::Found;

impl Found {
    /// Checks that it bears `claim` out. If so, `claim` learns its id and place.
    pub(super) fn prove(&self, cleaner: &Cleaner<'_>, claim: &mut Claim) -> Result<Result<(), Refusal>> {
        let (warrant, has_resource) = (cleaner.warrant(claim), !self.resource.uid.is_empty());
        let mut proof = match has_resource {
            true => warrant.for_resource(&self.resource, None).map(drop),
            false => warrant.for_item(self.item.clone()).map(drop),
        };
        // A chosen name has its label on the gateway's record.
        if proof.is_err() && self.item.noun == Noun::Sandbox {
            let cli = cleaner.cli.by(Deadline::after(cleaner.backends.settings.delete_timeout));
            let mut same = Claim { id: Some(self.item.id.clone()), ..claim.clone() };
            if let Some(record) = cli.record(&mut same)? {
                proof = warrant.for_item(Item::from(&record)).map(drop);
            }
        }
        match proof {
            Ok(()) if has_resource => claim.place(&self.resource),
            Ok(()) => claim.id = Some(self.item.id.clone()),
            Err(_) => {}
        }
        Ok(proof)
    }

    /// Removes it, under a `claim` that has been [proved](Self::prove).
    pub(super) fn remove(&self, cleaner: &Cleaner<'_>, claim: &mut Claim) -> Result<()> {
        let deadline = Deadline::after(cleaner.backends.settings.delete_timeout);
        match self.item.noun {
            // Under SANDBOX_E2E_STRICT a rescue is an error, but the sandbox has gone all the same.
            Noun::Sandbox => {
                cleaner.remove(claim, deadline).or_else(|error| if claim.is_gone() { Ok(()) } else { Err(error) })
            }
            _ => cleaner.delete(&self.item, claim, &mut claim.id.clone(), deadline),
        }
    }
}
