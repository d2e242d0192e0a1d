//! The one procedure that removes a sandbox, for the guard, the watchdog and the sweep alike.
//!
//! A delete's status and text prove nothing, so it ends by seeing that both the gateway's record
//! and the Sandbox resource are gone.

use std::time::{Duration, Instant};

use crate::cleanup::backends::Backends;
use crate::model::claim::{Claim, Proof};
use crate::model::leak::{Leak, Trouble};
use crate::model::object::Object;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::process::shell_line;
use crate::{Error, Result};

/// How long after its CLI has gone a create may still land.
const SETTLE: Duration = Duration::from_secs(2);

/// How a sandbox went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removed {
    Cleanly,
    /// The gateway let go of it and left the resource, which was then deleted by UID.
    Rescued,
}

/// What became of the Sandbox resource.
enum Resource {
    Gone(Removed),
    Held(Box<Object>),
}

pub(crate) struct Removal<'a> {
    backends: &'a Backends,
    cli: RecordingCli,
    claim: &'a mut Claim,
    deadline: Deadline,
    /// The share of the budget for a step that must not starve the next.
    step: Duration,
    create_last_seen: Instant,
    record_is_gone: bool,
}

impl<'a> Removal<'a> {
    pub(crate) fn new(backends: &'a Backends, cli: &RecordingCli, claim: &'a mut Claim, deadline: Deadline) -> Self {
        let step = backends.settings.step_timeout().min(deadline.budget() / 4);
        let cli = cli.in_workspace(&claim.workspace);
        Self { backends, cli, claim, deadline, step, create_last_seen: Instant::now(), record_is_gone: false }
    }

    pub(crate) fn run(mut self) -> Result<Removed, Box<Leak>> {
        let asked = self.ask_gateway();
        let resource = self.clear_resource(asked.is_ok());
        let record = asked.and_then(|()| self.await_record_gone(self.deadline));
        match (resource, record) {
            (Ok(Resource::Gone(removed)), Ok(())) => Ok(removed),
            (resource, record) => Err(Box::new(self.explain(resource, record))),
        }
    }

    /// Ends once the gateway has accepted a delete or has no record of ours. A refusal is retried.
    fn ask_gateway(&mut self) -> Result<()> {
        // What is held back is for deleting the resource, should the gateway hang.
        let deadline = self.deadline.less(self.step);
        let cli = self.cli.by(deadline);
        let mut surely_ours = self.name_is_surely_ours();
        deadline.retry("the create in flight to land or fail", || {
            let may_still_land = self.create_may_still_land();
            if !std::mem::take(&mut surely_ours) {
                if cli.record(self.claim)?.is_none() {
                    self.record_is_gone = self.claim.id.is_some() || !may_still_land;
                    return Ok(self.record_is_gone.then_some(()));
                }
                // The gateway writes the record first. Deleting it now would orphan the resource.
                if may_still_land && deadline.remaining() > self.step && self.resource_is_missing() {
                    return Ok(None);
                }
            }
            cli.run(["sandbox", "delete", &self.claim.name]).map(|_| Some(()))
        })
    }

    /// Saves a CLI call: while our resource lives, no other sandbox can have its generated name.
    fn name_is_surely_ours(&mut self) -> bool {
        self.claim.proof == Proof::Generated
            && self.claim.resource.is_some()
            && matches!(self.resource(), Ok(Some(resource)) if !resource.is_terminating())
    }

    fn create_may_still_land(&mut self) -> bool {
        if self.backends.ledgers.is_creating(self.claim) {
            self.create_last_seen = Instant::now();
        }
        self.claim.creating && self.create_last_seen.elapsed() < SETTLE.min(self.step)
    }

    fn resource_is_missing(&mut self) -> bool {
        self.backends.cluster.is_some() && matches!(self.resource(), Ok(None))
    }

    fn resource(&mut self) -> Result<Option<Object>> {
        self.backends.resource(self.claim, self.deadline.step(self.step))
    }

    /// Sees the resource go, deleting it by UID if the gateway will not.
    fn clear_resource(&mut self, gateway_agreed: bool) -> Result<Resource> {
        let Some(cluster) = &self.backends.cluster else { return Ok(Resource::Gone(Removed::Cleanly)) };
        let (deadline, mut removed) = (self.deadline, Removed::Cleanly);
        // A little is held back for asking the gateway, should Kubernetes hang.
        let patience = deadline.less(self.step / 2);
        patience.retry("the Sandbox resource to go", || {
            let mut resource = self.backends.resource(self.claim, patience)?;
            if gateway_agreed && resource.as_ref().is_some_and(|resource| !resource.is_terminating()) {
                // Since 0.1 a delete may still be under way. It is over once the record has gone.
                let _ = self.await_record_gone(patience.step(self.step));
                resource = self.backends.resource(self.claim, patience)?;
            }
            let Some(resource) = resource else { return Ok(Some(Resource::Gone(removed))) };
            if !resource.is_terminating() {
                cluster.by(patience).delete_by_uid(&resource)?;
                removed = Removed::Rescued;
            }
            let held = cluster.await_gone(vec![resource], patience)?.pop();
            Ok(Some(held.map_or(Resource::Gone(removed), |held| Resource::Held(Box::new(held)))))
        })
    }

    fn await_record_gone(&mut self, deadline: Deadline) -> Result<()> {
        let cli = self.cli.by(deadline);
        deadline.retry("the gateway to drop its record", || {
            self.record_is_gone = self.record_is_gone || cli.record(self.claim)?.is_none();
            Ok(self.record_is_gone.then_some(()))
        })
    }

    fn explain(&self, resource: Result<Resource>, record: Result<()>) -> Leak {
        let (claim, budget) = (&*self.claim, self.deadline.budget());
        let unconfirmed = |what: &str, error: Error| format!("could not confirm that {what} is gone: {error}");
        let mut reasons: Vec<_> =
            record.err().map(|error| unconfirmed("the gateway's record", error)).into_iter().collect();
        match (resource, &self.backends.cluster) {
            // A held resource is why the record stays, so that needs no line of its own.
            (Ok(Resource::Held(held)), Some(cluster)) => {
                return claim.leak(
                    Trouble::Survived(budget),
                    vec![held.why_it_remains()],
                    cluster.kubectl("describe", &held),
                );
            }
            (Ok(Resource::Gone(Removed::Rescued)), _) => reasons.push("its Sandbox resource was deleted by UID".into()),
            (Err(error), _) => reasons.push(unconfirmed("its Sandbox resource", error)),
            _ => {}
        }
        let inspect = shell_line(["openshell", "--workspace", &claim.workspace, "sandbox", "get", &claim.name]);
        claim.leak(Trouble::Unconfirmed(budget), reasons, inspect)
    }
}
