//! What a test cleans up besides its sandboxes: workspaces, providers and deferred commands.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use super::deferred::Deferred;
use super::raw_call::note_after;
use super::shared::TestContext;
use super::{Attempt, process_state};
use crate::model::claim::{Claim, State, until};
use crate::model::undo::{Action, Undo};
use crate::store::ledger::LedgerContents;
use crate::util::deadline::Deadline;
use crate::util::redact::remember_name;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

/// One step that follows the removal of a test's sandboxes.
pub(super) enum Cleanup {
    Future(Deferred),
    Stored(Arc<Mutex<Undo>>),
}

/// An undo of a running test.
pub struct TrackedUndo {
    pub shared: Arc<TestContext>,
    undo: Arc<Mutex<Undo>>,
}

impl TrackedUndo {
    /// Carries it out now. After success, further calls do nothing.
    pub fn carry_out(&self, deadline: Deadline) -> Result<()> {
        let undo = &mut lock(&self.undo);
        if undo.is_open() { self.shared.cleaner().carry_out(undo, deadline) } else { Ok(()) }
    }
}

impl Attempt {
    /// Stores `action`, and then runs the CLI with `arguments` to create what that deletes. Its name
    /// must be a generated one, which is what shows that it is the test's.
    pub fn create_with_undo(&self, action: Action, arguments: Vec<OsString>) -> Result<TrackedUndo> {
        let item = action.target().ok_or_else(|| Error::Invalid(format!("{action} deletes nothing")))?;
        let tracked = self.store_undo(action, true)?;
        let mut undo = lock(&tracked.undo);
        if !undo.is_open() {
            return Err(Error::Invalid(format!("the test ended before {item} could be created")));
        }
        let reply = self.cli().around(&item).call(arguments)?;
        // If the gateway cannot be asked, the removal will ask again.
        self.shared.look_for(&item).into_iter().for_each(|found| note_after(&mut undo, found, &reply));
        self.shared.cleaner().save_undo(&undo)?;
        drop(undo);
        reply.checked().map(|_| tracked)
    }

    /// Stores a CLI command to run when the test ends, however it ends.
    pub fn defer_command(&self, arguments: Vec<String>) -> Result<()> {
        let actions = Action::parse(arguments, &self.settings().workspace)?;
        let deletes = || actions.iter().filter(|action| action.target().is_some());
        for action in deletes() {
            self.await_watchdogs(&action.to_string(), |ledger| self.rival_in(ledger, action).is_some())?;
        }
        let (ledgers, deadline) = (&self.shared.backends().ledgers, Deadline::after(self.settings().delete_timeout));
        ledgers.one_at_a_time(deadline, || {
            deletes().try_for_each(|action| self.check_is_free(action))?;
            actions.iter().try_for_each(|action| self.store_undo(action.clone(), false).map(drop))
        })
    }

    /// The name of another test in `ledger` that has yet to carry out `action`.
    fn rival_in<'a>(&self, ledger: &'a LedgerContents, action: &Action) -> Option<&'a str> {
        let is_rival = |undo: &&Undo| undo.is_open() && undo.action == *action && undo.attempt != self.id;
        ledger.undos.iter().find(is_rival).map(|undo| undo.test.as_str())
    }

    /// A chosen name becomes the test's only if nothing has it yet, and no other test is about to take it.
    fn check_is_free(&self, action: &Action) -> Result<()> {
        let refuse = |why: String| Err(Error::Invalid(format!("cannot defer the delete of {action}: {why}")));
        for ledger in self.shared.backends().ledgers.read_open(None)?.iter().filter(|ledger| ledger.locked) {
            if let Some(test) = self.rival_in(ledger, action) {
                return refuse(format!("test {test} of run {} is using that name", ledger.run));
            }
        }
        match action.target().map_or(Ok(None), |item| self.shared.look_for(&item))? {
            Some(_) => {
                refuse("it exists already, so it may be somebody else's; defer the delete before the create".into())
            }
            None => Ok(()),
        }
    }

    fn store_undo(&self, action: Action, creating: bool) -> Result<TrackedUndo> {
        self.shared.process.prepare_to_own()?;
        action.target().inspect(|item| remember_name(&item.name));
        let (token, test, attempt) = (process_state::run().new_token(), self.test.clone(), self.id.clone());
        let undo = Undo { token, test, attempt, creating, ..Undo::new(action) };
        self.shared.cleaner().save_undo(&undo)?;
        let (undo, mut undos) = (Arc::new(Mutex::new(undo)), lock(&self.shared.undos));
        lock(&self.tracked).cleanups.push(Cleanup::Stored(Arc::clone(&undo)));
        undos.push(Arc::clone(&undo));
        Ok(TrackedUndo { shared: Arc::clone(&self.shared), undo })
    }

    /// Runs `cleanups`, latest first. `claims` are the test's sandboxes. It returns the failures of the
    /// test's own futures, and then the leaks.
    pub(super) fn run_cleanups(&self, cleanups: Vec<Cleanup>, claims: &[Claim], keep_failed: bool) -> [Vec<Error>; 2] {
        let [mut failures, mut leaks] = [Vec::new(), Vec::new()];
        for cleanup in cleanups.into_iter().rev() {
            let deadline = Deadline::after(self.settings().delete_timeout);
            match cleanup {
                Cleanup::Future(future) if keep_failed => {
                    warn(format_args!("did not {}, as the failed test's sandboxes are kept", future.what));
                }
                Cleanup::Future(future) => failures.extend(future.run(deadline).err()),
                Cleanup::Stored(undo) => leaks.extend(self.conclude(&undo, claims, keep_failed, deadline).err()),
            }
        }
        lock(&self.shared.undos).clear();
        if !keep_failed {
            leaks.extend(self.shared.unguarded_leaks(&self.test));
        }
        [failures, leaks]
    }

    fn conclude(&self, undo: &Mutex<Undo>, claims: &[Claim], keep_failed: bool, deadline: Deadline) -> Result<()> {
        let slots = lock(&self.shared.undos).clone();
        let undos: Vec<_> = slots.iter().map(|undo| lock(undo).clone()).collect();
        let mut undo = lock(undo);
        let result = self.shared.cleaner().conclude(&mut undo, &undos, claims, keep_failed, deadline);
        if undo.state == State::Kept {
            let expiry = until(undo.expires.filter(|_| undo.action.target().is_some()));
            warn(format_args!("kept{expiry}; once you are done with it, run: {}", undo.action.command_line()));
        }
        result
    }
}
