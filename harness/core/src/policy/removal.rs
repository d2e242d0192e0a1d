//! The decisions in the removal of one claimed sandbox, and in what follows a test's death.

use crate::Error;
use crate::model::claim::{Claim, State};
use crate::model::command_line::CommandLine;
use crate::model::item::Noun;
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
        State::Stuck { .. } => RecoveryStep::TryAgain,
        State::Kept | State::Gone { .. } => RecoveryStep::Leave,
    }
}

/// The kept sandboxes that cannot do without what `undo` deletes.
pub(crate) fn needed_by<'a>(undo: &'a Undo, claims: &'a [Claim]) -> impl Iterator<Item = &'a Claim> {
    let kept = claims.iter().filter(|claim| claim.state == State::Kept && claim.workspace == undo.action.workspace());
    kept.filter(|claim| match undo.action {
        Action::DeleteWorkspace { .. } => true,
        Action::DeleteProvider { .. } | Action::DeleteProfile { .. } => claim.attempt == undo.attempt,
        Action::Run { .. } => false,
    })
}

/// Whether the deferred command `undo` names something of its test's that has gone. It must not run
/// then, because that name may be somebody else's by now.
pub(crate) fn subject_has_gone(undo: &Undo, claims: &[Claim], undos: &[Undo]) -> bool {
    let Action::Run { arguments, workspace, .. } = &undo.action else { return false };
    let line = CommandLine::parse(arguments);
    let noun = match line.subject() {
        Some((_, "create" | "import", _)) => return false,
        Some((noun, ..)) => noun,
        // Commands such as `service`, `policy` and `forward` take a sandbox's name.
        None => Noun::Sandbox,
    };
    let sandboxes = claims.iter().map(|claim| (Noun::Sandbox, claim.clone()));
    let others = undos.iter().filter_map(|undo| Some((undo.action.target()?.noun, undo.as_claim()?)));
    sandboxes.chain(others).filter(|(_, claim)| claim.attempt == undo.attempt && claim.is_gone()).any(
        |(kind, claim)| {
            let is_in_it = claim.workspace == *workspace;
            kind == noun && line.mentions(&claim.name) && (is_in_it || kind == Noun::Workspace)
                || kind == Noun::Workspace && is_in_it
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::claim::Proof;

    fn undo(line: &str, attempt: &str) -> Undo {
        let action = Action::parse(line.split(' ').map(String::from).collect(), "team").unwrap().remove(0);
        Undo { attempt: attempt.into(), ..Undo::new(action) }
    }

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
    fn a_dead_tests_claim_is_acted_on_only_while_it_is_open() {
        use RecoveryStep::*;
        let stuck = || State::Stuck { why: String::new() };
        for (proof, id, state, keep_failed, expected) in [
            (Proof::Vouched, None, State::Open, false, Remove),
            (Proof::Generated, None, State::Open, true, Keep),
            (Proof::Generated, None, stuck(), true, TryAgain),
            (Proof::Vouched, Some("1"), stuck(), false, TryAgain),
            (Proof::Labelled, Some("1"), State::Kept, false, Leave),
        ] {
            let claim = Claim { id: id.map(String::from), state, ..Claim::new("db", "default", proof) };
            assert_eq!(recovery_step(&claim, keep_failed), expected, "{claim:?}");
        }
    }

    #[test]
    fn a_kept_sandbox_keeps_its_workspace_and_its_tests_providers() {
        let kept = [Claim { state: State::Kept, attempt: "a".into(), ..Claim::new("db", "team", Proof::Labelled) }];
        for (line, attempt, expected) in [
            ("workspace delete team", "b", 1),
            ("workspace delete other", "a", 0),
            ("provider delete p", "a", 1),
            ("provider delete p", "b", 0),
            ("settings delete", "a", 0),
        ] {
            assert_eq!(needed_by(&undo(line, attempt), &kept).count(), expected, "{line} of attempt {attempt}");
        }
    }

    #[test]
    fn a_deferred_command_about_something_that_has_gone_is_not_run() {
        let state = State::Gone { at: std::time::UNIX_EPOCH, rescued: false };
        let undos = [Undo { state: state.clone(), ..undo("provider delete p", "a") }, undo("provider delete q", "a")];
        let claims = [Claim { state, attempt: "a".into(), ..Claim::new("db", "team", Proof::Labelled) }];
        for (line, expected) in [
            ("sandbox stop db", true),
            ("service delete db web", true),
            ("sandbox exec --name db -- true", true),
            ("provider refresh delete p", true),
            ("provider refresh delete q", false),
            ("provider create --name p", false),
            ("--workspace other service delete db", false),
        ] {
            assert_eq!(subject_has_gone(&undo(line, "a"), &claims, &undos), expected, "{line}");
        }
    }
}
