//! The decisions within the removal of one sandbox.

use crate::Error;
use crate::model::look::Look;
use crate::model::object::Object;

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
}
