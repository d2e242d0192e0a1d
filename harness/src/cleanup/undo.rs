//! Carrying out an [`Undo`]: deleting a workspace or a provider, or running a deferred command.

use std::time::{Instant, SystemTime};

use super::backends::{is_missing_workspace, says};
use super::cleaner::Cleaner;
use super::removal::SETTLE;
use crate::clients::cli::Launch;
use crate::model::claim::State;
use crate::model::look::Look;
use crate::model::undo::{Action, Undo};
use crate::store::ledger::Entry;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::{tether, warn};
use crate::{Error, Result};

impl Cleaner<'_> {
    pub(crate) fn save_undo(&self, undo: &Undo) -> Result<()> {
        self.ledger.map_or(Ok(()), |ledger| ledger.append(&Entry::Undo(undo.clone())))
    }

    /// Leaves `undo` undone for good.
    pub(crate) fn keep_undo(&self, undo: &mut Undo) {
        undo.state = State::Kept;
        self.save_undo(undo).unwrap_or_else(warn);
    }

    /// Carries out `undo`. On failure it stays open.
    pub(crate) fn carry_out(&self, undo: &mut Undo, deadline: Deadline) -> Result<()> {
        let result = match &undo.action {
            Action::Run { arguments, folder, .. } => {
                let launch = Launch { folder: folder.clone().filter(|folder| folder.exists()), ..Launch::default() };
                run(&self.cli_for(&undo.action, deadline).with(|client| client.launched(launch)), arguments, deadline)
            }
            _ => self.delete(undo, deadline),
        };
        let result = result.map_err(|cause| undo.leak(cause));
        undo.state = match result.clone() {
            Ok(()) => State::Gone { at: SystemTime::now(), rescued: false },
            Err(why) => State::Stuck { why },
        };
        self.save_undo(undo).unwrap_or_else(warn);
        result.map_err(Error::Failed)
    }

    /// Looks for the workspace or provider that `action` deletes.
    pub(crate) fn look_for(&self, action: &Action, deadline: Deadline) -> Look<()> {
        let Some((noun, name)) = action.target() else { return Look::Gone };
        match self.cli_for(action, deadline).run([noun, "get", name]) {
            Ok(_) => Look::There(()),
            Err(error)
                if says(&error, &format!("{noun} not found"))
                    || says(&error, &format!("{noun} '{name}' not found")) =>
            {
                Look::Gone
            }
            Err(error) if is_missing_workspace(&error, action.workspace()) => Look::Gone,
            Err(error) => Look::CouldNotTell(error),
        }
    }

    /// Deletes a workspace or a provider, and sees that it is gone.
    fn delete(&self, undo: &Undo, deadline: Deadline) -> Result<()> {
        let Some((noun, name)) = undo.action.target() else { return Ok(()) };
        let refusals_end = deadline.step(self.backends.settings.step_timeout());
        let mut create_last_seen = undo.creating.then(Instant::now);
        let mut was_there = false;
        let outcome = deadline.retry("the gateway to drop it", || {
            if tether::is_creating(name) {
                create_last_seen = Some(Instant::now());
            }
            let may_still_appear = !was_there && create_last_seen.is_some_and(|seen| seen.elapsed() < SETTLE);
            if self.look_for(&undo.action, deadline).known()?.is_none() {
                return Ok((!may_still_appear).then_some(Ok(())));
            }
            was_there = true;
            match self.cli_for(&undo.action, deadline).run([noun, "delete", name]) {
                // The gateway refuses while something still uses it, and that will not change by waiting.
                Err(error) if !is_unreachable(&error) && refusals_end.passed() => Ok(Some(Err(error))),
                deleted => deleted.map(|_| None),
            }
        });
        outcome.flatten()
    }

    fn cli_for(&self, action: &Action, deadline: Deadline) -> RecordingCli {
        match action {
            Action::DeleteWorkspace { .. } => self.cli.by(deadline),
            _ => self.cli.in_workspace(action.workspace()).by(deadline),
        }
    }
}

/// Runs a deferred command. It is repeated only if it never reached the gateway, and it may find
/// that what it is about has gone.
fn run(cli: &RecordingCli, arguments: &[String], deadline: Deadline) -> Result<()> {
    let outcome = deadline.retry("the gateway", || match cli.run(arguments) {
        Err(error) if is_unreachable(&error) => Err(error),
        Err(error) if says(&error, "Some requested entity was not found") => Ok(Some(Ok(()))),
        result => Ok(Some(result.map(drop))),
    });
    outcome.flatten()
}

fn is_unreachable(error: &Error) -> bool {
    says(error, "tcp connect error")
}
