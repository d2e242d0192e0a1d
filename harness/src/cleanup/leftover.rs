//! Removing something that a listing found, for a run that is over. The sweep and the final audit do this.

use super::cleaner::Cleaner;
use super::inventory::Found;
use crate::Result;
use crate::model::claim::Claim;
use crate::model::item::{Item, Noun};
use crate::policy::Refusal;
use crate::util::deadline::Deadline;

impl Cleaner<'_> {
    /// Checks that what was `found` bears `claim` out. If so, `claim` learns its id and place.
    pub(super) fn prove(&self, found: &Found, claim: &mut Claim) -> Result<Result<(), Refusal>> {
        let (warrant, has_resource) = (self.warrant(claim), !found.resource.uid.is_empty());
        let mut proof = match has_resource {
            true => warrant.for_resource(&found.resource, None).map(drop),
            false => warrant.for_item(found.item.clone()).map(drop),
        };
        // A chosen name has its label on the gateway's record.
        if proof.is_err() && found.item.noun == Noun::Sandbox {
            let cli = self.cli.by(Deadline::after(self.backends.settings.delete_timeout));
            let mut same = Claim { id: Some(found.item.id.clone()), ..claim.clone() };
            if let Some(record) = cli.record(&mut same)? {
                proof = warrant.for_item(Item::from(&record)).map(drop);
            }
        }
        match proof {
            Ok(()) if has_resource => claim.place(&found.resource),
            Ok(()) => claim.id = Some(found.item.id.clone()),
            Err(_) => {}
        }
        Ok(proof)
    }

    /// Removes what was `found`, under a `claim` that has been [proved](Self::prove).
    pub(super) fn remove_found(&self, found: &Found, claim: &mut Claim) -> Result<()> {
        let deadline = Deadline::after(self.backends.settings.delete_timeout);
        match found.item.noun {
            // Under SANDBOX_E2E_STRICT a rescue is an error, but the sandbox has gone all the same.
            Noun::Sandbox => {
                self.remove(claim, deadline).or_else(|error| if claim.is_gone() { Ok(()) } else { Err(error) })
            }
            _ => self.delete(&found.item, claim, &mut claim.id.clone(), deadline),
        }
    }
}
