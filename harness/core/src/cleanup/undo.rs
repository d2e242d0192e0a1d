//! Carrying out an [`Undo`]: deleting a workspace, a provider or a profile, or running a deferred command.

use std::time::Instant;

use super::cleaner::Cleaner;
use super::removal::SETTLE;
use crate::clients::cli::Launch;
use crate::model::claim::{Claim, State};
use crate::model::error::Complaint;
use crate::model::item::Item;
use crate::model::undo::{Action, Undo};
use crate::policy::Refusal;
use crate::policy::removal::{needed_by, subject_has_gone};
use crate::store::lease::Lease;
use crate::store::ledger::Entry;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::{notices, warn};
use crate::{Error, Result};

impl Cleaner<'_> {
    /// Writes `undo` to the ledger, and to the Lease if other machines need to know of it.
    pub(crate) fn save_undo(&self, undo: &Undo) -> Result<()> {
        let Some(ledger) = self.ledger else { return Ok(()) };
        let written = ledger.append(&Entry::Undo(undo.clone()));
        if let Some(claim) = undo.as_claim() {
            self.publish(&claim, self.step_deadline(), |cluster, namespace| {
                Lease::publish_undo(cluster, namespace, self.run, undo)
            });
        }
        written
    }

    /// Deals with one of `undos` once its test has ended and its sandboxes, `claims`, have had their turn.
    /// It is kept if `keep_failed` is set or a kept sandbox needs it, and is otherwise carried out.
    pub(crate) fn conclude(
        &self,
        undo: &mut Undo,
        undos: &[Undo],
        claims: &[Claim],
        keep_failed: bool,
        deadline: Deadline,
    ) -> Result<()> {
        let mut expiries = Vec::from_iter(needed_by(undo, claims).map(|claim| claim.expires));
        expiries.extend((keep_failed && undo.state == State::Open).then(|| Some(self.expiry())));
        match expiries.into_iter().max_by_key(|expires| (expires.is_none(), *expires)) {
            _ if !undo.is_open() => return Ok(()),
            Some(expires) => (undo.state, undo.expires) = (State::Kept, expires),
            None if subject_has_gone(undo, claims, undos) => undo.state = State::gone(),
            None => return self.carry_out(undo, deadline),
        }
        self.save_undo(undo).unwrap_or_else(warn);
        Ok(())
    }

    /// Carries out `undo`. On failure it stays open.
    pub(crate) fn carry_out(&self, undo: &mut Undo, deadline: Deadline) -> Result<()> {
        let result = match (&undo.action, undo.action.target().zip(undo.as_claim())) {
            (Action::Run { arguments, folder, workspace }, _) => {
                let launch = Launch { folder: folder.clone().filter(|folder| folder.exists()), ..Launch::default() };
                let cli = self.cli.in_workspace(workspace).by(deadline).with(|client| client.launched(launch));
                run(&cli, arguments, deadline)
            }
            (_, target) => target.map_or(Ok(()), |(item, claim)| self.delete(&item, &claim, &mut undo.id, deadline)),
        };
        let result = result.map_err(|cause| undo.leak(cause));
        undo.state = match result.clone() {
            Ok(()) => State::gone(),
            Err(why) => State::Stuck { why },
        };
        self.save_undo(undo).unwrap_or_else(warn);
        result.map_err(Error::Failed)
    }

    /// Deletes the thing with the name of `wanted` if it is that of `claim`, and sees that it is gone.
    /// `id` is set once it has been seen.
    pub fn delete(&self, wanted: &Item, claim: &Claim, id: &mut Option<String>, deadline: Deadline) -> Result<()> {
        let (cli, ownership) = (self.cli.by(deadline), self.ownership(claim));
        let refusals_end = deadline.step(self.backends.settings.step_timeout());
        let mut create_last_seen = claim.creating.then(Instant::now);
        let outcome = deadline.retry("the gateway to drop it", || {
            if notices::is_creating(&wanted.name) {
                create_last_seen = Some(Instant::now());
            }
            let may_still_appear = id.is_none() && create_last_seen.is_some_and(|seen| seen.elapsed() < SETTLE);
            let found = cli.get_item(wanted)?.filter(|found| id.as_ref().is_none_or(|id| *id == found.id));
            let permit = match found.map(|found| ownership.for_item(found)) {
                None | Some(Err(Refusal::Successor)) => return Ok((!may_still_appear).then_some(Ok(()))),
                Some(Err(refusal)) => {
                    return Ok(Some(Err(Error::Failed(format!("it was left alone, because {refusal}")))));
                }
                Some(Ok(permit)) => permit,
            };
            *id = Some(permit.id.clone());
            match cli.delete(&permit) {
                // The gateway refuses while something still uses it, and that will not change by waiting.
                Err(error) if !error.is(Complaint::Unreachable) && refusals_end.passed() => Ok(Some(Err(error))),
                deleted => deleted.map(|()| None),
            }
        });
        outcome.flatten()
    }
}

/// Runs a deferred command. It is repeated only if it never reached the gateway, and it may find
/// that what it is about has gone.
fn run(cli: &RecordingCli, arguments: &[String], deadline: Deadline) -> Result<()> {
    let outcome = deadline.retry("the gateway", || match cli.run(arguments) {
        Err(error) if error.is(Complaint::Unreachable) => Err(error),
        Err(error) if error.is(Complaint::NotFound) || error.is(Complaint::NoWorkspace) => Ok(Some(Ok(()))),
        result => Ok(Some(result.map(drop))),
    });
    outcome.flatten()
}
