//! The one procedure that removes a sandbox, for the guard, the watchdog and the sweep alike.
//!
//! A delete's exit status and text prove nothing. So a removal succeeds only once it has seen that
//! the gateway's record and the Sandbox resource are both gone.

use std::time::{Duration, Instant};

use super::backends::Backends;
use crate::model::claim::{Claim, Proof};
use crate::model::error::Complaint;
use crate::model::item::Item;
use crate::model::leak::{Leak, Trouble};
use crate::model::look::Look;
use crate::model::object::Object;
use crate::policy::ownership::Ownership;
use crate::policy::removal::{GatewayFacts, GatewayStep, ResourceStep, gateway_step, resource_step};
use crate::policy::{Permit, Refusal};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::process::shell_line;
use crate::{Error, Result};

/// How long after its CLI has exited a create may still take effect.
pub(super) const SETTLE: Duration = Duration::from_secs(2);

const PENDING: &str = "if the gateway was killed during that operation, no call removes the record: it goes only with the gateway's database";

/// How a sandbox went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removed {
    Cleanly,
    /// The gateway left the resource, which was then deleted by UID.
    Rescued,
}

/// What became of the Sandbox resource.
enum Resource {
    Gone(Removed),
    /// It was deleted, and is still there at the deadline.
    Stuck(Box<Object>),
}

pub(crate) struct Removal<'a> {
    backends: &'a Backends,
    cli: RecordingCli,
    /// The claim as it was before this removal learnt anything from what it found.
    ownership: Ownership,
    /// For the record as it was last seen.
    permit: Option<Permit<Item>>,
    claim: &'a mut Claim,
    deadline: Deadline,
    /// The most that one step may take, so that the next still gets its turn.
    step: Duration,
    create_last_seen: Instant,
    record_is_gone: bool,
}

impl<'a> Removal<'a> {
    pub(crate) fn new(
        backends: &'a Backends,
        cli: &RecordingCli,
        ownership: Ownership,
        claim: &'a mut Claim,
        deadline: Deadline,
    ) -> Self {
        let step = backends.settings.step_timeout().min(deadline.budget() / 4);
        let cli = cli.in_workspace(&claim.workspace);
        Self {
            backends,
            cli,
            ownership,
            permit: None,
            claim,
            deadline,
            step,
            create_last_seen: Instant::now(),
            record_is_gone: false,
        }
    }

    pub(crate) fn run(mut self) -> Result<Removed, Box<Leak>> {
        let asked = self.ask_gateway();
        let resource =
            self.clear_resource(asked.is_ok()).and_then(|resource| self.check_name_is_clear().map(|()| resource));
        let record = asked.and_then(|()| self.await_record_gone(self.deadline));
        match (resource, record) {
            (Ok(Resource::Gone(removed)), Ok(())) => Ok(removed),
            (Ok(Resource::Gone(removed)), Err(_)) if self.backends.settings.records_are_disposable => Ok(removed),
            (resource, record) => Err(Box::new(self.explain(resource, record))),
        }
    }

    /// A record that goes with its gateway anyway gets only `time`, and any other all until `deadline`.
    fn for_the_record(&self, deadline: Deadline, time: Duration) -> Deadline {
        if self.backends.settings.records_are_disposable { deadline.step(time) } else { deadline }
    }

    /// Returns once the gateway has accepted a delete, or has no record of ours. A refusal is retried.
    fn ask_gateway(&mut self) -> Result<()> {
        // If the gateway hangs, one step's time is still left for deleting the resource.
        let deadline = self.for_the_record(self.deadline.less(self.step), self.step);
        let cli = self.cli.by(deadline);
        let mut skip_check = self.name_is_surely_ours();
        deadline.retry("the create in flight to land or fail", || {
            let step =
                if std::mem::take(&mut skip_check) { GatewayStep::Delete } else { self.check_gateway(&cli, deadline)? };
            self.record_is_gone = step == GatewayStep::NothingToDelete;
            match (step, &self.permit) {
                (GatewayStep::Delete, Some(permit)) => cli.delete(permit).map(Some),
                (GatewayStep::WaitForCreate, _) => Ok(None),
                _ => Ok(Some(())),
            }
        })
    }

    /// Saves a CLI call: while our resource exists, no other sandbox can have its generated name.
    fn name_is_surely_ours(&mut self) -> bool {
        if self.claim.proof == Proof::Generated {
            self.permit = self.permit_from_resource();
        }
        self.permit.is_some()
    }

    fn permit_from_resource(&mut self) -> Option<Permit<Item>> {
        self.claim.resource.as_ref()?;
        let resource = self.resource(self.deadline.step(self.step)).known().ok()??;
        Some(self.ownership.for_resource(&resource, None).ok().filter(|_| !resource.is_terminating())?.for_its_record())
    }

    fn check_gateway(&mut self, cli: &RecordingCli, deadline: Deadline) -> Result<GatewayStep> {
        if self.backends.ledgers.is_creating(self.claim) {
            self.create_last_seen = Instant::now();
        }
        // Judged before the record is read, so that a create cannot finish unseen between the two.
        let create_is_in_flight = self.claim.creating && self.create_last_seen.elapsed() < SETTLE.min(self.step);
        let mut seen = self.claim.clone();
        let has_record = match cli.record(&mut seen)? {
            Some(record) => {
                let permit = self.ownership.for_item(Item::from(&record));
                let permit = permit.or_else(|refusal| {
                    self.permit_from_resource().filter(|permit| permit.id == record.id).ok_or(refusal)
                });
                self.permit = Some(permit.map_err(spared)?);
                self.claim.id = seen.id;
                true
            }
            None => false,
        };
        // The audit needs the resource's UID to find its dependents, so it is looked up before it goes.
        let resource_is_missing = has_record
            && self.backends.cluster.is_some()
            && self.claim.resource.is_none()
            && !matches!(self.resource(deadline.step(self.step)), Look::There(_));
        let (was_recorded, can_wait) = (self.claim.id.is_some(), deadline.remaining() > self.step);
        Ok(gateway_step(GatewayFacts { has_record, was_recorded, create_is_in_flight, resource_is_missing, can_wait }))
    }

    fn resource(&mut self, deadline: Deadline) -> Look<Object> {
        self.backends.resource(self.claim, deadline)
    }

    /// Waits for the resource to go, and deletes it by UID if the gateway has not.
    fn clear_resource(&mut self, gateway_agreed: bool) -> Result<Resource> {
        let Some(cluster) = &self.backends.cluster else { return Ok(Resource::Gone(Removed::Cleanly)) };
        let mut removed = Removed::Cleanly;
        // If Kubernetes hangs, a little time is still left for asking the gateway about its record.
        let deadline = self.deadline.less(self.step / 2);
        let next_step = |this: &mut Self| resource_step(this.resource(deadline), this.claim.id.is_some());
        let outcome = deadline.retry("the Sandbox resource to go", || {
            let mut step = next_step(self);
            if gateway_agreed && matches!(step, ResourceStep::DeleteByUid(_)) {
                // Since 0.1 an accepted delete may still be under way. It is over once the record has gone.
                let _ = self.await_record_gone(deadline.step(self.step));
                step = next_step(self);
            }
            let resource = match step {
                ResourceStep::Gone => return Ok(Some(Ok(Resource::Gone(removed)))),
                ResourceStep::CouldNotTell(error) if error.is_forbidden() => return Ok(Some(Err(error))),
                ResourceStep::CouldNotTell(error) => return Err(error),
                ResourceStep::Wait(resource) => resource,
                ResourceStep::DeleteByUid(resource) => {
                    match self.ownership.for_resource(&resource, self.permit.as_ref()) {
                        Ok(permit) => cluster.by(deadline).delete(&permit)?,
                        Err(refusal) => return Ok(Some(Err(spared(refusal)))),
                    }
                    removed = Removed::Rescued;
                    resource
                }
            };
            let left = cluster.await_gone(vec![resource], deadline)?.pop();
            Ok(Some(Ok(left.map_or(Resource::Gone(removed), |left| Resource::Stuck(Box::new(left))))))
        });
        outcome.flatten()
    }

    /// Only a record ties a resource to a chosen name. If ours went before it was ever seen, the
    /// resource that it left cannot be shown to be ours, so it is reported and not deleted.
    fn check_name_is_clear(&self) -> Result<()> {
        if self.claim.id.is_some() || self.claim.proof == Proof::Generated || !self.record_is_gone {
            return Ok(());
        }
        let namesake = || self.backends.namesake(self.claim, self.deadline);
        let Some(resource) = namesake()? else { return Ok(()) };
        let record = self.cli.by(self.deadline).get(&self.claim.name)?;
        // The second look rules out somebody else's sandbox that was deleted in between.
        if record.is_some_and(|record| resource.sandbox_id() == Some(&record.id)) || namesake()?.is_none() {
            return Ok(());
        }
        Err(Error::Failed(format!("{resource} has that name and no record; it may not be this test's, so it stays")))
    }

    fn await_record_gone(&mut self, deadline: Deadline) -> Result<()> {
        let deadline = self.for_the_record(deadline, SETTLE);
        let cli = self.cli.by(deadline);
        deadline.retry("the gateway to drop its record", || {
            self.record_is_gone = self.record_is_gone || cli.record(self.claim)?.is_none();
            Ok(self.record_is_gone.then_some(()))
        })
    }

    fn explain(&self, resource: Result<Resource>, record: Result<()>) -> Leak {
        let (claim, budget) = (&*self.claim, self.deadline.budget());
        let unconfirmed = |what: &str, error: Error| format!("could not confirm that {what} is gone: {error}");
        let mut reasons = Vec::new();
        if let Err(error) = record {
            let advice = error.is(Complaint::OperationPending).then(|| PENDING.into());
            reasons.extend([unconfirmed("the gateway's record", error)].into_iter().chain(advice));
        }
        match (resource, &self.backends.cluster) {
            // The record stays because the resource does, so it needs no line of its own.
            (Ok(Resource::Stuck(held)), Some(cluster)) => {
                return claim.leak(
                    Trouble::Survived(budget),
                    [vec![held.why_it_remains()], cluster.why_not_gone(&held)].concat(),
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

fn spared(refusal: Refusal) -> Error {
    Error::Failed(format!("it was left alone, because {refusal}"))
}
