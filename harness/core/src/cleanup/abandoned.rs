//! Finishing what earlier runs on this machine have left in their ledgers: after a kill that took the
//! watchdog too, a removal that the watchdog could not finish, or a failed test's keep that has expired.

use std::time::SystemTime;

use super::backends::Backends;
use super::cleaner::Cleaner;
use super::recovery::{SECOND_TRY, end_attempts};
use super::runs::{Runs, owners};
use crate::model::claim::{Claim, State};
use crate::model::item::{Item, Noun};
use crate::model::names::RunId;
use crate::model::object::Object;
use crate::model::undo::Undo;
use crate::policy::Refusal;
use crate::policy::owners::Owners;
use crate::policy::ownership::Provenance;
use crate::policy::removal::needed_by;
use crate::store::ledger::{Entry, Ledger, LedgerContents};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::{Error, Result};

/// What became of one thing that an earlier run left: `Ok` with its name if it was removed.
pub type Outcome = Result<String>;

/// The ledgers with such work on this gateway, which the run `own` has not tried yet.
pub fn find(backends: &Backends, own: Option<&RunId>) -> Result<Vec<LedgerContents>> {
    let (mut ledgers, now) = (backends.ledgers.read_open(None)?, SystemTime::now());
    let (running, gateway) = (backends.ledgers.running(&ledgers)?, backends.settings.gateway.get());
    ledgers.retain(|ledger| {
        let is_over = !ledger.locked && !running.contains(&ledger.run) && Some(&ledger.run) != own;
        let is_here = ledger.gateway.as_ref().zip(gateway).is_none_or(|(used, own)| used.is_same_as(own));
        let has_work = ledger.has_open_entries() || ledger.all_claims().any(|claim| is_due(&claim, now));
        is_over && is_here && has_work && (own.is_none() || ledger.retried_by.as_ref() != own)
    });
    Ok(ledgers)
}

/// Works through those ledgers, or only those of the run `only`.
pub fn finish(
    backends: &Backends,
    cli: &RecordingCli,
    own: Option<&RunId>,
    only: Option<&RunId>,
) -> Result<Vec<Outcome>> {
    let mut abandoned = find(backends, own)?;
    abandoned.retain(|ledger| only.is_none_or(|only| *only == ledger.run));
    if abandoned.is_empty() {
        return Ok(Vec::new());
    }
    // Another test may have taken one of those sandboxes over.
    let runs =
        backends.cluster.as_ref().map(|cluster| Runs::read(cluster, &backends.settings.namespace)).transpose()?;
    let owners = owners(Noun::Sandbox, &backends.ledgers, &backends.ledgers.read_open(None)?, runs.as_ref(), None)?;

    let finish = |LedgerContents { path, run, .. }| {
        let Some(ledger) = Ledger::take_over(&backends.ledgers, &path) else { return Ok(Vec::new()) };
        own.iter().try_for_each(|own| ledger.append(&Entry::Retried { by: (*own).clone() }))?;
        let cleaner = Cleaner { backends, cli, ledger: Some(&ledger), run: &run, source: Provenance::Ledger };
        let outcomes = ledger.contents()?.map(|contents| finish_ledger(&cleaner, &ledger, contents, &owners));
        Ok(outcomes.unwrap_or_default())
    };
    Ok(parallel(abandoned, finish).into_iter().collect::<Result<Vec<_>>>()?.concat())
}

fn finish_ledger(
    cleaner: &Cleaner<'_>,
    ledger: &Ledger,
    mut contents: LedgerContents,
    owners: &Owners,
) -> Vec<Outcome> {
    let now = SystemTime::now();
    // The evidence is that run's, and may have been moved or deleted since.
    contents.attempts.values_mut().for_each(|attempt| attempt.evidence = None);
    end_attempts(&mut contents, ledger);

    let is_taken = |claim: &Claim| {
        let item = Item {
            id: claim.id.clone().unwrap_or_default(),
            ..Item::named(Noun::Sandbox, &claim.workspace, &claim.name)
        };
        let owner = owners.of(&Object::from(&item));
        owner.run.as_ref() != Some(cleaner.run)
            && owner.claim.is_some_and(|other| owner.run_status.seems_alive() || other.is_kept_at(now))
    };
    let due = contents.claims.iter_mut().filter(|claim| is_due(claim, now) && !is_taken(claim));
    let mut outcomes = parallel(due, |claim| finish_sandbox(cleaner, claim));
    for undo in contents.undos.iter_mut().rev() {
        let is_needed = needed_by(undo, &contents.claims).next().is_some();
        if undo.as_claim().map_or(undo.is_open(), |claim| is_due(&claim, now)) && !is_needed {
            outcomes.push(finish_undo(cleaner, undo));
        }
    }
    cleaner.backends.ledgers.close(&contents);
    let whose = |error| Error::Failed(format!("left by run {}: {error}", cleaner.run));
    outcomes.into_iter().filter_map(|outcome| outcome.map_err(whose).transpose()).collect()
}

fn is_due(claim: &Claim, now: SystemTime) -> bool {
    !claim.is_gone() && !claim.is_kept_at(now)
}

fn deadline(cleaner: &Cleaner<'_>) -> Deadline {
    Deadline::after(SECOND_TRY.min(cleaner.backends.settings.delete_timeout))
}

/// Returns the sandbox's name if it was still there to be removed.
fn finish_sandbox(cleaner: &Cleaner<'_>, claim: &mut Claim) -> Result<Option<String>> {
    let (deadline, item) = (deadline(cleaner), Item::named(Noun::Sandbox, &claim.workspace, &claim.name));
    let was_there = !matches!(cleaner.cli.by(deadline).record(&mut claim.clone()), Ok(None));
    if !cleaner.ownership(claim).identifies_anything() {
        claim.state = State::gone();
        return cleaner.save(claim).and(if was_there { Err(spared(&item, &claim.test)) } else { Ok(None) });
    }
    claim.creating = false;
    cleaner.remove(claim, deadline).map(|()| was_there.then(|| claim.name.clone()))
}

/// What cannot be shown to be that run's is told once, and then forgotten.
fn finish_undo(cleaner: &Cleaner<'_>, undo: &mut Undo) -> Result<Option<String>> {
    let told = match undo.action.target().zip(undo.as_claim()) {
        None => Err(Error::Failed(undo.leak("it was not run, as what it is about may be somebody else's by now"))),
        Some((item, claim)) => match cleaner.cli.by(deadline(cleaner)).get_item(&item)? {
            Some(found) => match cleaner.ownership(&claim).for_item(found) {
                Ok(_) => return cleaner.carry_out(undo, deadline(cleaner)).map(|()| Some(item.to_string())),
                Err(Refusal::Successor) => Ok(None),
                Err(_) => Err(spared(&item, &undo.test)),
            },
            None => Ok(None),
        },
    };
    undo.state = State::gone();
    cleaner.save_undo(undo).and(told)
}

fn spared(item: &Item, test: &str) -> Error {
    let inspect = item.command_line(if item.noun.is_profile() { "export" } else { "get" });
    Error::Failed(format!(
        "{item} was spared: test {test} claimed that name, but {}\n  inspect: {inspect}",
        Refusal::Unmarked
    ))
}
