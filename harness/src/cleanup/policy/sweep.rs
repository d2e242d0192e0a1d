//! Which sandboxes a sweep removes, and which an audit counts as leaks.

use super::ownership::{Owner, OwnerStatus};
use crate::clients::settings::Scope;
use crate::model::claim::{Claim, Proof};
use crate::model::names::RunId;
use crate::model::object::Object;

/// The reason for sparing a sandbox whose name a dead run had claimed.
pub(crate) const ONLY_THE_NAME: &str = "a run that is over claimed this name, but not this sandbox";

#[derive(Debug)]
pub(crate) enum Decision {
    /// Remove it under this claim. If the claim has no id, the sandbox's label must first match it.
    Remove {
        claim: Box<Claim>,
        why: String,
    },
    Spare {
        why: String,
    },
}

/// What a sweep does with one sandbox. `only` is the run that `--run` names.
pub(crate) fn decide(resource: &Object, owner: &Owner, only: Option<&RunId>) -> Decision {
    let is_named = only.is_some() && only == owner.run.as_ref();
    let spare = |why: String| Decision::Spare { why };
    let why = match (owner.status, &owner.run) {
        (OwnerStatus::Kept, _) | (_, None) => return spare(owner.status.to_string()),
        _ if only.is_some() && !is_named => return spare("--run names another run".into()),
        (OwnerStatus::Dead, _) => owner.status.to_string(),
        (OwnerStatus::NoLease | OwnerStatus::Abandoned, _) if is_named => "--run names its run".into(),
        (OwnerStatus::NoLease | OwnerStatus::Abandoned, Some(run)) => {
            return spare(format!("its run has no Lease; if that is over, use `sweep --run {run}`"));
        }
        _ => return spare(owner.status.to_string()),
    };
    match claim_for(resource, owner) {
        Some(claim) => Decision::Remove { claim: Box::new(claim), why },
        None => spare(ONLY_THE_NAME.into()),
    }
}

/// The claim under which the sandbox of a run that is over can be removed, if it can be shown to be that run's.
pub(crate) fn claim_for(resource: &Object, owner: &Owner) -> Option<Claim> {
    let name = resource.sandbox_name();
    let generated = || RunId::suggested_by(name).map(|_| Claim::new(name, resource.workspace(), Proof::Generated));
    let mut claim = Claim { creating: false, ..owner.claim.clone().or_else(generated)? };
    match (claim.proof, &claim.id) {
        // Only the label on the gateway's record can show that it is the claim's.
        (Proof::Labelled, None) => {}
        // The test vouched for the name while it ran. Whoever has the name now may be somebody else.
        (Proof::Vouched, None) => return None,
        _ if resource.uid.is_empty() => claim.id = resource.sandbox_id().map(String::from),
        _ => claim.place(resource),
    }
    Some(claim)
}

/// In a shared namespace, only a sandbox that is known to be a finished run's is a leak.
pub(crate) fn is_leak(status: OwnerStatus, scope: Scope) -> bool {
    use OwnerStatus::*;
    match status {
        Dead | Abandoned => true,
        Nobodys | NoLease => scope == Scope::Namespace,
        Kept | Live | Undecided | UnreadableLease | Unknown => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::ownership::tests::{OLD_NAME, owner, resource};
    use super::*;

    #[test]
    fn only_a_run_that_is_over_or_named_is_swept() {
        let [a, b]: [RunId; 2] = ["aaaaaa", "bbbbbb"].map(|run| run.parse().unwrap());
        // Whether it is removed by `sweep`, by `sweep --run aaaaaa`, and by `sweep --run bbbbbb`.
        for (name, facts, expected) in [
            (OLD_NAME, "a:lease=Dead", [true, true, false]),
            ("db", "a:lease=Dead a:claim=id", [true, true, false]),
            (OLD_NAME, "", [false, true, false]),
            ("db", "a:ledger=dead a:claim=id", [false, true, false]),
            (OLD_NAME, "a:lease=Live", [false; 3]),
            (OLD_NAME, "a:ledger=alive", [false; 3]),
            (OLD_NAME, "forbidden", [false; 3]),
            (OLD_NAME, "a:ledger=dead a:claim=id forbidden", [false; 3]),
            (OLD_NAME, "a:lease=Dead a:claim=kept", [false; 3]),
            ("db", "a:lease=Dead a:claim=earlier", [false; 3]),
            ("db", "a:lease=Dead a:claim=id b:lease=Live b:claim=id", [false; 3]),
            ("db", "", [false; 3]),
        ] {
            let decide = |only| decide(&resource(name), &owner(name, facts), only);
            let removed = [None, Some(&a), Some(&b)].map(|only| matches!(decide(only), Decision::Remove { .. }));
            assert_eq!(removed, expected, "{name} with {facts}");
        }
    }

    #[test]
    fn a_claim_to_a_name_does_not_take_the_id_of_whatever_has_that_name() {
        let mut owner = owner("db", "a:lease=Dead a:claim=name");
        assert_eq!(claim_for(&resource("db"), &owner).unwrap().id, None);
        owner.claim.as_mut().unwrap().proof = Proof::Vouched;
        assert_eq!(claim_for(&resource("db"), &owner), None);
    }
}
