//! Removing something that a listing found, for a run that is over. The sweep and the final audit do this.

use crate::Result;
use crate::cleanup::cleaner::Cleaner;
use crate::model::claim::Claim;
use crate::model::item::{Item, Noun};
use crate::policy::Refusal;
use crate::util::deadline::Deadline;

use super::inventory::Found;

impl Found {
    /// Checks that it bears `claim` out. If so, `claim` learns its id and place.
    pub fn prove(&self, cleaner: &Cleaner<'_>, claim: &mut Claim) -> Result<Result<(), Refusal>> {
        let (ownership, has_resource) = (cleaner.ownership(claim), !self.resource.uid.is_empty());
        let mut proof = match has_resource {
            true => ownership.for_resource(&self.resource, None).map(drop),
            false => ownership.for_item(self.item.clone()).map(drop),
        };
        // A chosen name has its label on the gateway's record.
        if proof.is_err() && self.item.noun == Noun::Sandbox {
            let cli = cleaner.cli.by(Deadline::after(cleaner.backends.settings.delete_timeout));
            let mut same = Claim { id: Some(self.item.id.clone()), ..claim.clone() };
            if let Some(record) = cli.record(&mut same)? {
                proof = ownership.for_item(Item::from(&record)).map(drop);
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
    pub fn remove(&self, cleaner: &Cleaner<'_>, claim: &mut Claim) -> Result<()> {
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
