//! Keeping the claims in step with the calls that create and delete.

use std::sync::{Arc, Mutex, PoisonError, RwLockReadGuard};
use std::time::Duration;

use super::{ProxiedRun, TestScope, Thing};
use crate::cleanup::runs::{Runs, owners};
use crate::cleanup::sandbox_log;
use crate::model::claim::{Claim, Proof, State};
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::model::look::Look;
use crate::model::object::Object;
use crate::model::timeline::What;
use crate::store::ledger::Line;
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

/// How long after the gateway's reply its Sandbox resource is looked for.
const RESOURCE_LAG: Duration = Duration::from_secs(2);

/// What came of a create.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Made(Vec<Item>),
    /// The gateway has said that it made nothing.
    Refused,
    /// Nothing tells what it has made.
    Unknown,
}

/// A create that is under way. Its scope is not cleaned up meanwhile.
pub struct Creation<'a> {
    run: &'a ProxiedRun,
    scope: &'a TestScope,
    things: Vec<Thing>,
    _open: RwLockReadGuard<'a, bool>,
}

impl ProxiedRun {
    /// Writes the intent to create `wanted` to the ledger. A name may be empty, for the gateway to choose.
    pub fn begin_create<'a>(&'a self, scope: &'a TestScope, wanted: &[Item]) -> Result<Creation<'a>> {
        let open = scope.is_closed.read().unwrap_or_else(PoisonError::into_inner);
        if *open {
            return Err(Error::Invalid(format!("{} has ended", scope.description.name)));
        }
        let mut creation = Creation { run: self, scope, things: Vec::new(), _open: open };
        for item in wanted {
            self.await_removal(item);
            creation.claim(item)?;
        }
        Ok(creation)
    }

    /// Waits while an earlier test's thing with the name of `item` is being removed.
    fn await_removal(&self, item: &Item) {
        let Some(attempt) = self.named(item).map(|thing| lock(&thing).attempt.clone()) else { return };
        let earlier = lock(&self.scopes).iter().rfind(|scope| scope.id == attempt).cloned();
        let deadline = Deadline::after(self.backends.settings.delete_timeout);
        if let Some(earlier) = earlier {
            deadline.ticks().find(|()| !earlier.is_being_cleaned_up());
        }
    }

    pub(super) fn named(&self, item: &Item) -> Option<Thing> {
        lock(&self.by_name).get(&(item.noun, item.workspace.clone(), item.name.clone())).cloned()
    }

    /// Prepares for a test's delete of the sandbox `item`: saves its evidence, or refuses if it is somebody else's.
    /// On a gateway that `is_the_runs_own`, one that nobody claims may go.
    pub fn begin_delete(&self, scope: &TestScope, item: &Item, is_the_runs_own: bool) -> Result<()> {
        let claim = self.named(item).map(|thing| lock(&thing).clone()).filter(|claim| !claim.is_gone());
        // Somebody may have deleted ours past the proxy, and used the name again.
        let claim = claim.filter(|claim| match self.id_under_name(claim) {
            Look::There(id) => Some(id) == claim.id,
            Look::Gone => true,
            Look::CouldNotTell(_) => false,
        });
        let Some(claim) = claim else { return self.check_is_nobody_elses(item, is_the_runs_own) };
        if let Some(recording) = scope.recording().filter(|_| scope.folder.is_some()) {
            sandbox_log::preserve_with_log(&self.cleaner(recording.cli.clone()), &claim);
        }
        Ok(())
    }

    fn check_is_nobody_elses(&self, item: &Item, is_the_runs_own: bool) -> Result<()> {
        let (backends, deadline) = (&self.backends, Deadline::after(self.backends.settings.step_timeout()));
        let record = self.quiet_cli().in_workspace(&item.workspace).by(deadline).get(&item.name);
        // Where there is nothing to protect, the gateway's own answer is the right one.
        let record = match record {
            Ok(Some(record)) => record,
            Err(error) if !is_the_runs_own && !error.is(Complaint::NoWorkspace) => return Err(error),
            _ => return Ok(()),
        };
        let runs =
            backends.cluster.as_ref().map(|cluster| Runs::read(cluster, &backends.settings.namespace)).transpose()?;
        let ledgers = backends.ledgers.read_open(None)?;
        let owner = owners(Noun::Sandbox, &backends.ledgers, &ledgers, runs.as_ref(), None)?
            .of(&Object::from(&Item::from(&record)));
        let whose = match owner.run.or_else(|| record.claiming_run()) {
            Some(run) if run == self.run => return Ok(()),
            None if is_the_runs_own => return Ok(()),
            Some(run) => format!("belongs to run {run}"),
            None => "was not created by this run".into(),
        };
        Err(Error::Invalid(format!("{item} {whose}, so its delete was not passed on")))
    }

    /// For a delete that the gateway has accepted, of a sandbox of the run's. The result waits until that has gone by
    /// itself, and then closes its claim.
    pub fn deletion_of(&self, item: &Item) -> Option<impl FnOnce() + use<'_>> {
        self.named(item).map(|thing| move || self.await_gone(thing))
    }

    fn await_gone(&self, thing: Thing) {
        let (mut claim, deadline) = (lock(&thing).clone(), Deadline::after(self.backends.settings.delete_timeout));
        let mut is_gone = || -> Result<bool> {
            let resource = self.backends.resource(&mut claim, deadline).known()?;
            let left =
                self.backends.cluster.as_ref().map(|cluster| cluster.await_gone(Vec::from_iter(resource), deadline));
            let is_left = left.transpose()?.is_some_and(|left| !left.is_empty());
            Ok(!is_left && self.quiet_cli().by(deadline).record(&mut claim)?.is_none())
        };
        if !deadline.ticks().any(|()| lock(&thing).is_gone() || is_gone().unwrap_or_default()) {
            return;
        }
        let claim = &mut *lock(&thing);
        if claim.is_open() {
            claim.state = State::gone();
            self.cleaner(self.quiet_cli()).save(claim).unwrap_or_else(warn);
            let scope = lock(&self.scopes).iter().rfind(|scope| scope.id == claim.attempt).cloned();
            scope.inspect(|scope| scope.note(Some(&claim.name), What::Removed { rescued: false }));
        }
    }

    /// A profile is known by its contents, so this must follow a call that has changed any.
    pub fn profiles_changed(&self) {
        let things = Vec::from_iter(
            lock(&self.by_name).iter().filter(|(key, _)| key.0.is_profile()).map(|(_, thing)| Arc::clone(thing)),
        );
        things.iter().for_each(|thing| self.identify_profile(&mut lock(thing)));
    }

    fn identify_profile(&self, claim: &mut Claim) {
        let cli = self.quiet_cli().by(Deadline::after(self.backends.settings.step_timeout()));
        if let Some(Ok(Some(found))) = claim.item().filter(|_| claim.is_open()).map(|item| cli.get_item(&item)) {
            (claim.id, claim.creating) = (Some(found.id), false);
            self.cleaner(cli).save(claim).unwrap_or_else(warn);
        }
    }
}

impl Creation<'_> {
    fn claim(&mut self, item: &Item) -> Result<Thing> {
        let (test, attempt) = (self.scope.description.name.clone(), self.scope.id.clone());
        let claim = Claim {
            token: self.run.run.new_token(),
            test,
            attempt,
            proof: Proof::Witnessed,
            creating: true,
            ..Claim::to(item)
        };
        self.run.ledger.append(&Line::Claim(claim.clone()))?;
        self.follow(&claim);
        let thing = Arc::new(Mutex::new(claim));
        lock(&self.scope.things).push(Arc::clone(&thing));
        self.things.push(Arc::clone(&thing));
        Ok(thing)
    }

    fn follow(&self, claim: &Claim) {
        remember_name(&claim.name);
        if let Some(recording) =
            self.scope.recording().filter(|_| self.scope.folder.is_some() && claim.kind.is_sandbox())
        {
            recording.observer.expect(claim);
        }
    }

    /// Notes the gateway's answer in the ledger. The caller may have it after that.
    pub fn answered(&mut self, answer: &Answer) {
        let made = match answer {
            Answer::Made(made) => made.as_slice(),
            Answer::Refused => &[],
            Answer::Unknown => return,
        };
        let mut open = self.things.clone();
        for item in made {
            let is_its = |thing: &Thing| [&item.name, ""].contains(&lock(thing).name.as_str());
            let Ok(thing) = open.iter().position(is_its).map_or_else(|| self.claim(item), |at| Ok(open.remove(at)))
            else {
                continue;
            };
            let mut claim = lock(&thing);
            (claim.name, claim.workspace) = (item.name.clone(), item.workspace.clone());
            if item.noun.is_profile() {
                self.run.identify_profile(&mut claim);
            } else {
                (claim.id, claim.creating) = (Some(item.id.clone()), false);
                self.run.ledger.append(&Line::Claim(claim.clone())).unwrap_or_else(warn);
            }
            self.follow(&claim);
            drop(claim);
            lock(&self.run.by_name).insert((item.noun, item.workspace.clone(), item.name.clone()), thing);
        }
        for thing in open {
            let mut claim = lock(&thing);
            claim.state = State::gone();
            self.run.ledger.append(&Line::Claim(claim.clone())).unwrap_or_else(warn);
        }
    }

    /// Lets other machines know whose the new things are: by the run's Lease, and by a label on a sandbox's resource.
    pub fn publish(self) {
        let (backends, deadline) = (&self.run.backends, Deadline::after(RESOURCE_LAG));
        for thing in &self.things {
            let mut claim = lock(thing).clone();
            if claim.id.is_none() {
                continue;
            }
            let is_sandbox = claim.kind.is_sandbox() && backends.cluster.is_some();
            let look = |()| match backends.resource(&mut claim, Deadline::after(backends.settings.step_timeout())) {
                Look::There(resource) => Some(resource),
                _ => None,
            };
            if let Some(resource) =
                deadline.ticks().take_while(|()| is_sandbox && !lock(thing).is_gone()).find_map(look)
            {
                backends.mark(&claim);
                self.scope
                    .recording()
                    .filter(|_| self.scope.folder.is_some())
                    .inspect(|recording| recording.observer.found(&resource));
            }
            let current = &mut *lock(thing);
            current.resource = claim.resource;
            self.run.cleaner(self.run.quiet_cli()).save(current).unwrap_or_else(warn);
        }
    }
}
