//! The ways in which a test comes to own a sandbox: by creating it, or by adopting it.

use std::sync::Arc;

use super::sandbox::TrackedSandbox;
use super::{Attempt, process_state};
use crate::cleanup::policy::adoption::Adoption;
use crate::cleanup::runs::{Runs, owners};
use crate::model::claim::{Claim, Proof};
use crate::model::names;
use crate::model::object::Object;
use crate::store::ledger::LedgerContents;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Record, Result};

impl Attempt {
    /// Claims a sandbox that is about to be created, under the `chosen` name or a generated one.
    pub(crate) fn claim_new(&self, chosen: Option<&str>, workspace: &str) -> Result<Arc<TrackedSandbox>> {
        let claim = match chosen {
            Some(name) => Claim::new(name, workspace, Proof::Labelled),
            None => Claim::new(&process_state::run().new_name(), workspace, Proof::Generated),
        };
        names::check(&claim.name)?;
        if chosen.is_some() {
            self.await_name(&claim.name, workspace)?;
        }
        self.track(Claim { creating: true, ..claim })
    }

    /// Claims a sandbox that the test has created by other means.
    pub(crate) fn adopt(&self, name: &str) -> Result<Arc<TrackedSandbox>> {
        let record = self.adoptable(name, |name| self.cli().get(name))?;
        self.adopt_record(&record.ok_or_else(|| Error::NotFound(name.into()))?)
    }

    /// Claims whichever sandbox has this name now, or else the next one to get it.
    pub(crate) fn adopt_now_or_later(&self, name: &str) -> Result<Arc<TrackedSandbox>> {
        match self.adoptable(name, |name| self.cli().by(Deadline::after(self.settings().delete_timeout)).get(name))? {
            Some(record) => self.adopt_record(&record),
            None => {
                self.track(Claim { creating: true, ..Claim::new(name, &self.settings().workspace, Proof::Vouched) })
            }
        }
    }

    /// The record that `get` finds for `name`, unless another run may own that sandbox or that name.
    fn adoptable(&self, name: &str, get: impl FnOnce(&str) -> Result<Option<Record>>) -> Result<Option<Record>> {
        names::check(name)?;
        let (backends, workspace) = (&self.context.process.backends, &self.settings().workspace);
        self.await_name(name, workspace)?;
        let record = get(name)?;
        let sandbox = record.as_ref().map_or_else(|| Object::standing_for_name(name, workspace), Object::standing_for);

        // A claim is written before its sandbox exists, so the claims are read after the record.
        let ledgers = backends.ledgers.read_open(None)?;
        let runs =
            backends.cluster.as_ref().map(|cluster| Runs::read(cluster, &self.settings().namespace)).transpose()?;
        let adoption = Adoption {
            name,
            own_run: process_state::run(),
            owner: owners(&ledgers, runs.as_ref(), None).of(&sandbox),
            labelled_by: record.as_ref().and_then(Record::claiming_run),
            is_new: record.as_ref().is_none_or(|record| self.context.auditor.is_new(&record.id)),
        };
        match adoption.objection() {
            Some(objection) => Err(Error::Invalid(format!("sandbox {name} {objection}"))),
            None => Ok(record),
        }
    }

    fn adopt_record(&self, record: &Record) -> Result<Arc<TrackedSandbox>> {
        let claim = Claim::new(&record.name, &record.workspace, Proof::Vouched);
        let sandbox = self.track(Claim { id: Some(record.id.clone()), ..claim })?;
        sandbox.locate(record).inspect_err(|_| sandbox.guard_dropped().unwrap_or_else(warn))?;
        Ok(sandbox)
    }

    /// Waits while the watchdog of a dead test may still delete a sandbox with this name.
    fn await_name(&self, name: &str, workspace: &str) -> Result<()> {
        let has_name = |claim: &Claim| claim.is_open() && claim.name == name && claim.workspace == workspace;
        self.await_watchdogs(&format!("sandbox {name}"), |ledger| ledger.claims.iter().any(has_name))
    }

    pub(super) fn await_watchdogs(&self, what: &str, relevant: impl Fn(&LedgerContents) -> bool) -> Result<()> {
        let (process, deadline) = (&self.context.process, Deadline::after(self.settings().delete_timeout * 2));
        process.ledger.restore_if_deleted()?;
        process.backends.ledgers.await_watchdogs(what, relevant, &process.ledger.path, deadline)
    }

    /// Writes `claim` to the ledger. From here on the sandbox is removed, however the process ends.
    fn track(&self, claim: Claim) -> Result<Arc<TrackedSandbox>> {
        let token = process_state::run().new_token();
        let claim = Claim { token, test: self.test.clone(), attempt: self.id.clone(), ..claim };
        self.context.process.prepare_to_own()?;
        self.context.observer.expect(&claim);
        self.context.cleaner().save(&claim)?;
        let mut tracked = lock(&self.tracked);
        let sandbox = Arc::new(TrackedSandbox::new(Arc::clone(&self.context), claim, tracked.has_fixture));
        tracked.sandboxes.push(Arc::clone(&sandbox));
        Ok(sandbox)
    }
}
