//! What a test cleans up besides its sandboxes: workspaces, providers and deferred commands.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use super::context::Context;
use super::deferred::Deferred;
use super::{Attempt, process_state};
use crate::cleanup::policy::removal::keeps;
use crate::model::claim::{Claim, State};
use crate::model::undo::{Action, Undo};
use crate::store::ledger::LedgerContents;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::warn;
use crate::{Error, Result};

/// One step that follows the removal of a test's sandboxes.
pub(super) enum Cleanup {
    Future(Deferred),
    Stored(Arc<TrackedUndo>),
}

/// An undo of a running test.
pub(crate) struct TrackedUndo {
    context: Arc<Context>,
    /// Locked while the thing is being created or removed.
    undo: Mutex<Undo>,
}

impl TrackedUndo {
    /// Carries it out now. After success, further calls do nothing.
    pub(crate) fn carry_out(&self, deadline: Deadline) -> Result<()> {
        let undo = &mut lock(&self.undo);
        if undo.is_open() { self.context.cleaner().carry_out(undo, deadline) } else { Ok(()) }
    }
}

impl Attempt {
    /// Stores `action`, and then runs the CLI with `arguments` to create what that deletes. Its name
    /// must be a generated one, which is what shows that it is the test's.
    pub(crate) fn create_with_undo(&self, action: Action, arguments: Vec<OsString>) -> Result<Arc<TrackedUndo>> {
        let cli = match &action {
            Action::DeleteWorkspace { .. } => self.cli().clone(),
            _ => self.cli().in_workspace(action.workspace()),
        };
        let tracked = self.store_undo(action, true)?;
        let mut undo = lock(&tracked.undo);
        if !undo.is_open() {
            return Err(Error::Invalid(format!("the test ended before {} could be created", undo.action)));
        }
        let reply = cli.call(arguments)?;
        // Only a CLI that lost its connection leaves the create in doubt.
        undo.creating = reply.complains_of(&["transport error"]);
        self.context.cleaner().save_undo(&undo)?;
        drop(undo);
        reply.checked().map(|_| tracked)
    }

    /// Stores a CLI command to run when the test ends, however it ends.
    pub(crate) fn defer_command(&self, arguments: Vec<String>) -> Result<()> {
        let actions = Action::parse(arguments, &self.settings().workspace)?;
        let deletes = || actions.iter().filter(|action| action.target().is_some());
        for action in deletes() {
            self.await_watchdogs(&action.to_string(), |ledger| self.rival_in(ledger, action).is_some())?;
        }
        let (ledgers, deadline) =
            (&self.context.process.backends.ledgers, Deadline::after(self.settings().delete_timeout));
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
        for ledger in self.context.process.backends.ledgers.read_open(None)?.iter().filter(|ledger| ledger.locked) {
            if let Some(test) = self.rival_in(ledger, action) {
                return refuse(format!("test {test} of run {} is using that name", ledger.run));
            }
        }
        match self.context.cleaner().look_for(action, Deadline::after(self.settings().delete_timeout)).known()? {
            Some(()) => {
                refuse("it exists already, so it may be somebody else's; defer the delete before the create".into())
            }
            None => Ok(()),
        }
    }

    fn store_undo(&self, action: Action, creating: bool) -> Result<Arc<TrackedUndo>> {
        self.context.process.prepare_to_own()?;
        let (token, test, attempt) = (process_state::run().new_token(), self.test.clone(), self.id.clone());
        let undo = Undo { token, test, attempt, action, creating, state: State::Open };
        self.context.cleaner().save_undo(&undo)?;
        let tracked = Arc::new(TrackedUndo { context: Arc::clone(&self.context), undo: Mutex::new(undo) });
        lock(&self.tracked).cleanups.push(Cleanup::Stored(Arc::clone(&tracked)));
        Ok(tracked)
    }

    /// Runs `cleanups`, latest first, and returns every failure. `claims` are the test's sandboxes.
    pub(super) fn run_cleanups(&self, cleanups: Vec<Cleanup>, claims: &[Claim], keep_failed: bool) -> Vec<Error> {
        let run = |cleanup| {
            let deadline = Deadline::after(self.settings().delete_timeout);
            match cleanup {
                Cleanup::Future(future) if keep_failed => {
                    warn(format_args!("did not {}, as the failed test's sandboxes are kept", future.what));
                    Ok(())
                }
                Cleanup::Future(future) => future.run(deadline),
                Cleanup::Stored(tracked) => {
                    let mut undo = lock(&tracked.undo);
                    if undo.is_open() && keeps(&undo, claims, keep_failed) {
                        self.context.cleaner().keep_undo(&mut undo);
                        warn(format_args!(
                            "left for you to run, once you are done with what was kept: {}",
                            undo.action.command_line()
                        ));
                    }
                    drop(undo);
                    tracked.carry_out(deadline)
                }
            }
        };
        cleanups.into_iter().rev().map(run).filter_map(Result::err).collect()
    }
}
