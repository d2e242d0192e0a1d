//! Finishing what earlier runs on this machine have left in their ledgers: after a kill that took the
//! watchdog too, a removal that the watchdog could not finish, or a failed test's keep that has expired.

use std::sync::Mutex;
use std::time::SystemTime;

use super::backends::Backends;
use super::cleaner::{Cleaner, execute};
use super::recovery::end_attempts;
use super::runs::{Runs, owners};
use crate::model::claim::Claim;
use crate::model::item::{Item, Noun};
use crate::model::names::RunId;
use crate::model::object::Object;
use crate::policy::Refusal;
use crate::policy::owners::Owners;
use crate::policy::ownership::Provenance;
use crate::policy::plan::{Asker, Entry, Step};
use crate::store::ledger::{Ledger, LedgerContents, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::{lock, parallel};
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
        let has_work = ledger.claims.iter().any(|claim| is_due(claim, now));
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
        own.iter().try_for_each(|own| ledger.append(&Line::Retried { by: (*own).clone() }))?;
        let cleaner = Cleaner { backends, cli: cli.clone(), ledger: Some(&ledger), run, source: Provenance::Ledger };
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
        owner.run.as_ref() != Some(&cleaner.run)
            && owner.claim.is_some_and(|other| owner.run_status.seems_alive() || other.is_kept_at(now))
    };
    let entry = |claim: &Claim| {
        let asker = (!claim.kind.is_sandbox() || !is_taken(claim)).then_some(Asker::LaterRun);
        Entry { claim: Claim { creating: false, ..claim.clone() }, run: Some(cleaner.run.clone()), asker }
    };
    let (mut entries, outcomes) = (Vec::from_iter(contents.claims.iter().map(entry)), Mutex::new(Vec::new()));
    execute(&mut entries, |Entry { claim, .. }, step| {
        let outcome = finish_claim(cleaner, claim, step);
        let whose = |error| Error::Failed(format!("left by run {}: {error}", cleaner.run));
        lock(&outcomes).extend(outcome.map_err(whose).transpose());
        Ok(())
    });
    contents.claims = entries.into_iter().map(|entry| entry.claim).collect();
    cleaner.backends.ledgers.close(&contents);
    std::mem::take(&mut lock(&outcomes))
}

fn is_due(claim: &Claim, now: SystemTime) -> bool {
    claim.is_open() || claim.noun().is_some() && !claim.is_gone() && !claim.is_kept_at(now)
}

/// Returns the thing's name if it was still there to be removed. What cannot be shown to be that run's is told once.
fn finish_claim(cleaner: &Cleaner<'_>, claim: &mut Claim, step: &Step) -> Result<Option<String>> {
    let cli = cleaner.cli.by(Deadline::after(cleaner.backends.settings.step_timeout()));
    let was_there = match claim.item() {
        Some(item) if item.noun == Noun::Sandbox && claim.is_in_doubt() => {
            item.name.is_empty() || !matches!(cli.around(&item).get(&item.name), Ok(None))
        }
        Some(item) if item.noun == Noun::Sandbox => !matches!(cli.record(&mut claim.clone()), Ok(None)),
        Some(item) => cli.get_item(&item)?.is_some_and(|found| claim.id.as_ref().is_none_or(|id| *id == found.id)),
        None => true,
    };
    cleaner.carry_out(claim, step)?;
    match (claim.item(), step) {
        _ if !was_there => Ok(None),
        (None, _) => {
            Err(Error::Failed(claim.failure("it was not run, as what it is about may be somebody else's by now")))
        }
        (Some(_), Step::Forget) if claim.is_in_doubt() => Err(Error::Failed(claim.doubt())),
        (Some(item), Step::Forget) => Err(spared(&item, &claim.test)),
        (Some(item), _) => Ok(Some(if item.noun == Noun::Sandbox { item.name } else { item.to_string() })),
    }
}

fn spared(item: &Item, test: &str) -> Error {
    let inspect = item.command_line(if item.noun.is_profile() { "export" } else { "get" });
    Error::Failed(format!(
        "{item} was spared: test {test} claimed that name, but {}\n  inspect: {inspect}",
        Refusal::Unmarked
    ))
}
