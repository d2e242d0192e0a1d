//! The decisions in the removal of one claimed sandbox, and in what follows a test's death.

use crate::Error;
use crate::model::claim::{Claim, Proof, State};
use crate::model::look::Look;
use crate::model::object::Object;
use crate::model::undo::{Action, Undo};

/// What is known when the gateway has just been asked for the sandbox's record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GatewayFacts {
    /// Whether the gateway has the claimed sandbox now. Another with the same name does not count.
    pub(crate) has_record: bool,
    /// Whether its record has ever been seen.
    pub(crate) was_recorded: bool,
    pub(crate) create_is_in_flight: bool,
    /// Whether there is a cluster, and the Sandbox resource has not been seen in it.
    pub(crate) resource_is_missing: bool,
    /// Whether enough of the deadline is left to wait and still delete.
    pub(crate) can_wait: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum GatewayStep {
    Delete,
    WaitForCreate,
    NothingToDelete,
}

pub(crate) fn gateway_step(facts: GatewayFacts) -> GatewayStep {
    match facts {
        GatewayFacts { has_record: false, was_recorded: false, create_is_in_flight: true, .. } => {
            GatewayStep::WaitForCreate
        }
        GatewayFacts { has_record: false, .. } => GatewayStep::NothingToDelete,
        // The gateway writes the record before the resource. A delete in between would orphan that.
        GatewayFacts { create_is_in_flight: true, resource_is_missing: true, can_wait: true, .. } => {
            GatewayStep::WaitForCreate
        }
        _ => GatewayStep::Delete,
    }
}

#[derive(Debug)]
pub(crate) enum ResourceStep {
    Gone,
    /// Somebody has deleted it already.
    Wait(Object),
    /// The gateway has had its turn and left it.
    DeleteByUid(Object),
    CouldNotTell(Error),
}

/// What to do about the Sandbox resource, once the gateway has been asked to delete it.
pub(crate) fn resource_step(resource: Look<Object>, was_recorded: bool) -> ResourceStep {
    match resource {
        Look::There(resource) if resource.is_terminating() => ResourceStep::Wait(resource),
        Look::There(resource) => ResourceStep::DeleteByUid(resource),
        Look::Gone => ResourceStep::Gone,
        // A sandbox that never had a record has no resource in any namespace, readable or not.
        Look::CouldNotTell(error) if error.is_forbidden() && !was_recorded => ResourceStep::Gone,
        Look::CouldNotTell(error) => ResourceStep::CouldNotTell(error),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum RecoveryStep {
    /// Save its evidence, then remove it.
    Remove,
    /// A removal has used up its time already, so this one gets less.
    TryAgain,
    /// Save its evidence, and leave it.
    Keep,
    Leave,
}

/// What to do with a claim of a dead process. `keep_failed` is whether its test's sandboxes should stay.
pub(crate) fn recovery_step(claim: &Claim, keep_failed: bool) -> RecoveryStep {
    match claim.state {
        State::Open if keep_failed => RecoveryStep::Keep,
        State::Open => RecoveryStep::Remove,
        // The test vouched for the name while it ran. Whoever has the name now may be somebody else.
        State::Stuck { .. } if claim.proof == Proof::Vouched && claim.id.is_none() => RecoveryStep::Leave,
        State::Stuck { .. } => RecoveryStep::TryAgain,
        State::Kept | State::Gone { .. } => RecoveryStep::Leave,
    }
}

/// Whether `undo` must stay undone, because its test's things are kept or a kept sandbox needs it.
pub(crate) fn keeps(undo: &Undo, claims: &[Claim], keep_failed: bool) -> bool {
    let needs_it = |claim: &Claim| claim.state == State::Kept && claim.workspace == undo.action.workspace();
    match undo.action {
        _ if keep_failed && undo.state == State::Open => true,
        Action::DeleteWorkspace { .. } => claims.iter().any(needs_it),
        Action::DeleteProvider { .. } => claims.iter().any(|claim| needs_it(claim) && claim.attempt == undo.attempt),
        Action::Run { .. } => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_asked_to_delete_only_our_record_and_not_in_mid_create() {
        use GatewayStep::*;
        for (holds, expected) in [
            ("", NothingToDelete),
            ("creating", WaitForCreate),
            ("creating seen", NothingToDelete),
            ("record seen", Delete),
            ("record seen missing time", Delete),
            ("record seen creating time", Delete),
            ("record seen creating missing time", WaitForCreate),
            ("record seen creating missing", Delete),
        ] {
            let [has_record, was_recorded, create_is_in_flight, resource_is_missing, can_wait] =
                ["record", "seen", "creating", "missing", "time"].map(|fact| holds.contains(fact));
            let facts = GatewayFacts { has_record, was_recorded, create_is_in_flight, resource_is_missing, can_wait };
            assert_eq!(gateway_step(facts), expected, "{holds}");
        }
    }

    #[test]
    fn a_resource_that_could_not_be_seen_is_neither_gone_nor_deleted() {
        let unseen = |status| {
            Look::CouldNotTell(Error::Kubernetes { action: "".into(), context: "".into(), status, cause: "".into() })
        };
        let terminating = Object { deletion_timestamp: Some(String::new()), ..Object::default() };
        for (look, was_recorded, expected) in [
            (Look::Gone, true, "Gone"),
            (Look::There(Object::default()), true, "DeleteByUid"),
            (Look::There(terminating), true, "Wait"),
            (unseen(Some(403)), true, "CouldNotTell"),
            (unseen(Some(403)), false, "Gone"),
            (unseen(None), false, "CouldNotTell"),
        ] {
            let step = format!("{:?}", resource_step(look, was_recorded));
            assert!(step.starts_with(expected), "{step}, not {expected}");
        }
    }

    #[test]
    fn a_dead_tests_claim_is_acted_on_only_while_it_still_proves_ownership() {
        use RecoveryStep::*;
        let stuck = || State::Stuck { why: String::new() };
        for (proof, id, state, keep_failed, expected) in [
            (Proof::Vouched, None, State::Open, false, Remove),
            (Proof::Generated, None, State::Open, true, Keep),
            (Proof::Generated, None, stuck(), true, TryAgain),
            (Proof::Vouched, Some("1"), stuck(), false, TryAgain),
            (Proof::Vouched, None, stuck(), false, Leave),
            (Proof::Labelled, Some("1"), State::Kept, false, Leave),
        ] {
            let claim = Claim { id: id.map(String::from), state, ..Claim::new("db", "default", proof) };
            assert_eq!(recovery_step(&claim, keep_failed), expected, "{claim:?}");
        }
    }

    #[test]
    fn a_kept_sandbox_keeps_its_workspace_and_its_tests_providers() {
        let kept = [Claim { state: State::Kept, attempt: "a".into(), ..Claim::new("db", "team", Proof::Labelled) }];
        for (line, attempt, keep_failed, expected) in [
            ("workspace delete team", "b", false, true),
            ("workspace delete other", "a", false, false),
            ("provider delete p", "a", false, true),
            ("provider delete p", "b", false, false),
            ("settings delete", "a", false, false),
            ("settings delete", "a", true, true),
        ] {
            let action = Action::parse(line.split(' ').map(String::from).collect(), "team").unwrap().remove(0);
            let (token, test) = Default::default();
            let undo = Undo { token, test, attempt: attempt.into(), action, creating: false, state: State::Open };
            assert_eq!(keeps(&undo, &kept, keep_failed), expected, "{line} of attempt {attempt}");
        }
    }
}
