//! The ways in which a test comes to own a sandbox: by creating it, or by adopting it.

use std::sync::Arc;

use super::adoption::claim_to;
use crate::attempt::faults::explored;
use crate::attempt::sandbox::TrackedSandbox;
use crate::attempt::sandbox::shared_ledger::SharedLedger;
use crate::attempt::{Attempt, process_state};
use crate::model::claim::{Claim, Proof};
use crate::model::faults::exploring::Report;
use crate::model::names::{self, RunId};
use crate::store::ledger::{LedgerContents, Line, await_unlocked};
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Record, Result};

impl Attempt {
    /// Claims a sandbox that is about to be created, under the `chosen` name or a generated one.
    pub fn claim_new(&self, chosen: Option<&str>, workspace: &str) -> Result<Arc<TrackedSandbox>> {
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

    /// Claims a shared sandbox that is about to be created. The claim goes into the ledger of `share`.
    pub fn claim_shared(&self, share: Arc<SharedLedger>, workspace: &str) -> Result<Arc<TrackedSandbox>> {
        self.context.process.check_can_be_audited()?;
        let run = process_state::run();
        let claim = Claim::new(&run.new_name(), workspace, Proof::Generated);
        let claim =
            Claim { token: run.new_token(), test: share.owner(), attempt: self.id.clone(), creating: true, ..claim };
        remember_name(&claim.name);
        self.context.observer.expect(&claim);
        share.ledger.append(&Line::Claim(claim.clone()))?;
        self.hold(claim, Some(share))
    }

    /// Claims a sandbox that the test has created by other means, or with `takes_over` an older one too.
    pub fn adopt(&self, name: &str, takes_over: bool) -> Result<Arc<TrackedSandbox>> {
        self.adopt_record(&self.adoptable(name, takes_over)?.ok_or_else(|| Error::NotFound(name.into()))?)
    }

    /// Claims the sandbox of this name that the test has created, or else the next one to get that name.
    pub fn adopt_now_or_later(&self, name: &str) -> Result<Arc<TrackedSandbox>> {
        match self.adoptable(name, false)? {
            Some(record) => self.adopt_record(&record),
            None => {
                self.track(Claim { creating: true, ..Claim::new(name, &self.settings().workspace, Proof::Vouched) })
            }
        }
    }

    /// The record that has this name, unless the test may not have that sandbox or that name.
    fn adoptable(&self, name: &str, takes_over: bool) -> Result<Option<Record>> {
        names::check(name)?;
        remember_name(name);
        let workspace = &self.settings().workspace;
        self.await_name(name, workspace)?;
        let record = self.cli().by(Deadline::after(self.settings().delete_timeout)).get(name)?;
        match self.context.objection_to_adopting(name, workspace, record.as_ref(), takes_over)? {
            Some(objection) => Err(Error::Invalid(format!("sandbox {name} {objection}"))),
            None => Ok(record),
        }
    }

    fn adopt_record(&self, record: &Record) -> Result<Arc<TrackedSandbox>> {
        let sandbox = self.track(claim_to(record))?;
        sandbox.locate(&record.id).inspect_err(|_| sandbox.guard_dropped().unwrap_or_else(warn))?;
        self.context.backends().mark(&sandbox.claim());
        Ok(sandbox)
    }

    /// Waits while the watchdog of a dead test may still delete a sandbox with this name.
    fn await_name(&self, name: &str, workspace: &str) -> Result<()> {
        if RunId::of(name).is_some() {
            self.context.spare_shared("claim", |claim| claim.name == name)?;
        }
        let has_name = |claim: &Claim| claim.is_open() && claim.name == name && claim.workspace == workspace;
        self.await_watchdogs(&format!("sandbox {name}"), |ledger| ledger.sandboxes().any(has_name))
    }

    /// Waits for the watchdogs of dead tests whose ledgers are `relevant`, because they may still
    /// delete `what`, which the caller is about to create.
    pub(crate) fn await_watchdogs(&self, what: &str, relevant: impl Fn(&LedgerContents) -> bool) -> Result<()> {
        let (process, deadline) = (&self.context.process, Deadline::after(self.settings().delete_timeout * 2));
        process.ledger.restore_if_deleted()?;
        let mut others = process.backends.ledgers.read_open(Some(&process.ledger.path))?;
        others.retain(|other| relevant(other) && other.is_orphaned);
        if others.iter().all(|other| await_unlocked(&other.path, deadline)) {
            return Ok(());
        }
        Err(deadline.missed(format!("an earlier attempt's watchdog to remove {what}")).into())
    }

    fn track(&self, claim: Claim) -> Result<Arc<TrackedSandbox>> {
        self.context.process.check_can_be_audited()?;
        self.context.observer.expect(&claim);
        self.hold(self.record_claim(claim)?, None)
    }

    /// Makes `claim` this test's, and writes it to the ledger. From here on the thing is removed, however the process ends.
    pub(crate) fn record_claim(&self, claim: Claim) -> Result<Claim> {
        let token = process_state::run().new_token();
        let claim = Claim { token, test: self.test.clone(), attempt: self.id.clone(), ..claim };
        self.context.process.prepare_to_own()?;
        claim.item().inspect(|item| remember_name(&item.name));
        self.context.cleaner().save(&claim).map(|()| claim)
    }

    /// Adds a sandbox to those that the end of the test sees to.
    pub(crate) fn hold(&self, claim: Claim, share: Option<Arc<SharedLedger>>) -> Result<Arc<TrackedSandbox>> {
        if let Some(share) = &share {
            let uses = Line::Uses { attempt: self.id.clone(), ledger: share.ledger.path.clone() };
            self.context.process.ledger.append(&uses)?;
        }
        let (context, mut tracked) = (Arc::clone(&self.context), lock(&self.tracked));
        let (is_generated, is_own) = (claim.proof == Proof::Generated, share.is_none());
        let sandbox =
            TrackedSandbox::new(context, &self.test, claim, share, tracked.has_fixture, explored::before_removal);
        let sandbox = Arc::new(sandbox);
        // A fault in a shared sandbox would reach the other tests.
        if is_own {
            self.context.tell_explorer(&Report::Claimed { sandbox: sandbox.key(), is_generated });
        }
        tracked.sandboxes.push(Arc::clone(&sandbox));
        Ok(sandbox)
    }
}
