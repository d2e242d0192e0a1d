//! Removing what is not a sandbox: deleting a workspace, a provider or a profile, or running a deferred command.

use std::time::Instant;

use super::removal::SETTLE;
use crate::clients::cli::Launch;
use crate::model::claim::{Claim, DeferredCommand};
use crate::model::error::Complaint;
use crate::model::item::{Item, Noun};
use crate::policy::Refusal;
use crate::policy::ownership::Ownership;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::notices;
use crate::{Error, Result};

/// Deletes the thing that has the claimed name if it is the claimed one, and sees that it is gone. The claim learns its
/// id. A refusal is tried again until `refusals_end`.
pub(super) fn delete(
    cli: &RecordingCli,
    ownership: &Ownership,
    noun: Noun,
    claim: &mut Claim,
    refusals_end: Deadline,
) -> Result<()> {
    let (wanted, id) = (&Item::named(noun, &claim.workspace, &claim.name), &mut claim.id);
    let mut create_last_seen = claim.creating.then(Instant::now);
    let outcome = cli.client.deadline().retry("the gateway to drop it", || {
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

/// Runs a deferred command. It is repeated only if it never reached the gateway, and it may find
/// that what it is about has gone.
pub(super) fn run(cli: &RecordingCli, DeferredCommand { arguments, folder }: DeferredCommand) -> Result<()> {
    let launch = Launch { folder: folder.filter(|folder| folder.exists()), ..Launch::default() };
    let cli = cli.with(|client| client.launched(launch));
    let outcome = cli.client.deadline().retry("the gateway", || match cli.run(&arguments) {
        Err(error) if error.is(Complaint::Unreachable) => Err(error),
        Err(error) if error.is(Complaint::NotFound) || error.is(Complaint::NoWorkspace) => Ok(Some(Ok(()))),
        result => Ok(Some(result.map(drop))),
    });
    outcome.flatten()
}
