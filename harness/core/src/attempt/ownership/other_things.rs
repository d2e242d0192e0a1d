//! What a test owns besides its sandboxes: workspaces, providers, profiles and deferred commands.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use super::deferred::Deferred;
use crate::attempt::Attempt;
use crate::attempt::commands::raw_call::note_after;
use crate::attempt::context::TestContext;
use crate::model::claim::{Claim, until};
use crate::model::deferred::parse_deferred;
use crate::model::item::Item;
use crate::policy::plan::Step;
use crate::store::ledger::LedgerContents;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

/// One step that follows the removal of a test's sandboxes.
pub(crate) enum Cleanup {
    Future(Deferred),
    Claimed(Arc<Mutex<Claim>>),
}

/// A workspace, a provider or a profile of a running test.
pub struct TrackedThing {
    context: Arc<TestContext>,
    claim: Arc<Mutex<Claim>>,
}

impl TrackedThing {
    pub fn context(&self) -> &Arc<TestContext> {
        &self.context
    }

    /// Removes it now. After success, further calls do nothing.
    pub fn remove(&self) -> Result<()> {
        let claim = &mut lock(&self.claim);
        if claim.is_open() { self.context.cleaner().carry_out(claim, &Step::Remove) } else { Ok(()) }
    }
}

impl Attempt {
    /// Claims `item`, and then runs the CLI with `arguments` to create it. Its name must be a generated one, which is
    /// what shows that it is the test's.
    pub fn create_thing(&self, item: &Item, arguments: Vec<OsString>) -> Result<TrackedThing> {
        let tracked = self.track_thing(Claim { creating: true, ..Claim::to(item) })?;
        let mut claim = lock(&tracked.claim);
        if !claim.is_open() {
            return Err(Error::Invalid(format!("the test ended before {item} could be created")));
        }
        let reply = self.cli().around(item).call(arguments)?;
        // If the gateway cannot be asked, the removal will ask again.
        self.context.look_for(item).into_iter().for_each(|found| note_after(&mut claim, found, &reply));
        self.context.cleaner().save(&claim)?;
        drop(claim);
        reply.checked().map(|_| tracked)
    }

    /// Stores a CLI command to run when the test ends, however it ends.
    pub fn defer_command(&self, arguments: Vec<String>) -> Result<()> {
        let claims = parse_deferred(arguments, &self.settings().workspace)?;
        let items = Vec::from_iter(claims.iter().filter_map(Claim::item));
        for item in &items {
            self.await_watchdogs(&item.to_string(), |ledger| self.rival_in(ledger, item).is_some())?;
        }
        let (ledgers, deadline) = (&self.context.backends().ledgers, Deadline::after(self.settings().delete_timeout));
        ledgers.one_at_a_time(deadline, || {
            items.iter().try_for_each(|item| self.check_is_free(item))?;
            claims.into_iter().try_for_each(|claim| self.track_thing(claim).map(drop))
        })
    }

    /// The name of another test in `ledger` that has yet to delete `item`.
    fn rival_in<'a>(&self, ledger: &'a LedgerContents, item: &Item) -> Option<&'a str> {
        let is_rival =
            |claim: &&Claim| claim.is_open() && claim.item().as_ref() == Some(item) && claim.attempt != self.id;
        ledger.claims.iter().find(is_rival).map(|claim| claim.test.as_str())
    }

    /// A chosen name becomes the test's only if nothing has it yet, and no other test is about to take it.
    fn check_is_free(&self, item: &Item) -> Result<()> {
        let refuse = |why: String| Err(Error::Invalid(format!("cannot defer the delete of {item}: {why}")));
        for ledger in self.context.backends().ledgers.read_open(None)?.iter().filter(|ledger| ledger.locked) {
            if let Some(test) = self.rival_in(ledger, item) {
                return refuse(format!("test {test} of run {} is using that name", ledger.run));
            }
        }
        match self.context.look_for(item)? {
            Some(_) => {
                refuse("it exists already, so it may be somebody else's; defer the delete before the create".into())
            }
            None => Ok(()),
        }
    }

    fn track_thing(&self, claim: Claim) -> Result<TrackedThing> {
        let (claim, mut others) = (Arc::new(Mutex::new(self.record_claim(claim)?)), lock(&self.context.others));
        lock(&self.tracked).cleanups.push(Cleanup::Claimed(Arc::clone(&claim)));
        others.push(Arc::clone(&claim));
        Ok(TrackedThing { context: Arc::clone(&self.context), claim })
    }

    /// Runs `cleanups`, latest first. It returns the failures of the test's own futures, and then the leaks.
    pub(crate) fn run_cleanups(
        &self,
        cleanups: Vec<Cleanup>,
        sandboxes: &[Claim],
        has_failed: bool,
    ) -> [Vec<Error>; 2] {
        let [mut failures, mut leaks] = [Vec::new(), Vec::new()];
        let keeps = has_failed && self.settings().keep_failed;
        for cleanup in cleanups.into_iter().rev() {
            match cleanup {
                Cleanup::Future(future) if keeps => {
                    warn(format_args!("did not {}, as the failed test's sandboxes are kept", future.what));
                }
                Cleanup::Future(future) => {
                    failures.extend(future.run(Deadline::after(self.settings().delete_timeout)).err());
                }
                Cleanup::Claimed(claim) => leaks.extend(self.conclude(&claim, sandboxes, has_failed).err()),
            }
        }
        lock(&self.context.others).clear();
        if !keeps {
            leaks.extend(self.context.unguarded_leaks(&self.test));
        }
        [failures, leaks]
    }

    fn conclude(&self, claim: &Mutex<Claim>, sandboxes: &[Claim], has_failed: bool) -> Result<()> {
        let others = lock(&self.context.others).clone();
        let all = Vec::from_iter(others.iter().map(|other| lock(other).clone()).chain(sandboxes.iter().cloned()));
        let mut claim = lock(claim);
        let step = self.context.plan(&claim, &all, has_failed);
        if let Step::Keep(expires) = step {
            let expiry = until(expires.filter(|_| claim.noun().is_some()));
            warn(format_args!("kept{expiry}; once you are done with it, run: {}", claim.by_hand()));
        }
        self.context.cleaner().carry_out(&mut claim, &step)
    }
}
