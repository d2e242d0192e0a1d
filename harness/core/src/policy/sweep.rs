//! What a sweep removes, and what an audit counts as a leak.

use super::owners::{Owner, OwnerStatus};
use super::ownership::Provenance;
use crate::model::claim::{Claim, Proof, State, until};
use crate::model::item::Item;
use crate::model::names::RunId;

/// Which sandboxes the audit blames a test for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Scope {
    /// Its own, and any that appear while it runs and are nobody's.
    Namespace,
    /// Its own alone.
    Owned,
}

/// Why a sweep would remove something of `owner`'s, or else why it spares that. `only` is the run that
/// `--run` names. A removal still needs a permit.
pub fn reason_to_sweep(owner: &Owner, only: Option<&RunId>) -> Result<String, String> {
    let is_named = only.is_some() && only == owner.run.as_ref();
    let kept = owner.claim.as_ref().filter(|claim| claim.state == State::Kept);
    let status =
        kept.map_or(owner.status.to_string(), |claim| format!("{}{}", OwnerStatus::Kept, until(claim.expires)));
    match (owner.status, &owner.run) {
        (OwnerStatus::Kept, _) | (_, None) => Err(status),
        _ if only.is_some() && !is_named => Err("--run names another run".into()),
        (OwnerStatus::Dead | OwnerStatus::Abandoned, _) => Ok(status),
        (OwnerStatus::NoLease, _) if is_named => Ok("--run names its run".into()),
        (OwnerStatus::NoLease, Some(run)) => {
            Err(format!("its run has no Lease; if that is over, use `sweep --run {run}`"))
        }
        _ => Err(owner.status.to_string()),
    }
}

/// The claim of `owner` to `item`, and how far it can be believed. A name alone stands for a claim too.
pub fn claim_of(owner: &Owner, item: &Item, namespace: &str, is_named: bool) -> (Claim, Provenance) {
    let claim = owner.claim.clone().unwrap_or_else(|| Claim { proof: Proof::Generated, ..Claim::to(item) });
    let in_cluster = Provenance::Cluster { namespace: namespace.into(), is_named };
    (Claim { creating: false, ..claim }, if owner.is_from_ledger { Provenance::Ledger } else { in_cluster })
}

/// In a shared namespace, only a sandbox that is known to be a finished run's is a leak.
pub fn is_leak(status: OwnerStatus, scope: Scope) -> bool {
    use OwnerStatus::*;
    match status {
        Dead | Abandoned => true,
        Nobodys | NoLease => scope == Scope::Namespace,
        Kept | Live | Undecided | UnreadableLease | Unknown => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::owners::tests::{OLD_NAME, owner};
    use super::*;

    #[test]
    fn only_a_run_that_is_over_or_named_is_swept() {
        let [a, b]: [RunId; 2] = ["aaaaaa", "bbbbbb"].map(|run| run.parse().unwrap());
        // Whether it is removed by `sweep`, by `sweep --run aaaaaa`, and by `sweep --run bbbbbb`.
        for (name, facts, expected) in [
            (OLD_NAME, "a:lease=Dead", [true, true, false]),
            ("db", "a:lease=Dead a:claim=id", [true, true, false]),
            (OLD_NAME, "", [false, true, false]),
            ("db", "a:ledger=dead a:claim=id", [true, true, false]),
            ("db", "a:ledger=dead a:claim=expired", [true, true, false]),
            (OLD_NAME, "a:lease=Dead a:running", [false; 3]),
            (OLD_NAME, "a:lease=Live", [false; 3]),
            (OLD_NAME, "a:ledger=alive", [false; 3]),
            (OLD_NAME, "forbidden", [false; 3]),
            (OLD_NAME, "a:ledger=dead a:claim=id forbidden", [false; 3]),
            (OLD_NAME, "a:lease=Dead a:claim=kept", [false; 3]),
            ("db", "a:lease=Dead a:claim=earlier", [false; 3]),
            ("db", "a:lease=Dead a:claim=id b:lease=Live b:claim=id", [false; 3]),
            ("db", "", [false; 3]),
        ] {
            let removed = [None, Some(&a), Some(&b)].map(|only| reason_to_sweep(&owner(name, facts), only).is_ok());
            assert_eq!(removed, expected, "{name} with {facts}");
        }
    }
}
