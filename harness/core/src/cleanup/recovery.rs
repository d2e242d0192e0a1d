//! Cleaning up after a test process that has died. Its watchdog does this, and the end of the run
//! does it again for whatever is still open.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::backends::Backends;
use super::cleaner::Cleaner;
use super::sandbox_log;
use crate::Result;
use crate::clients::cli::Cli;
use crate::clients::gateway::PinnedGateway;
use crate::clients::settings::Settings;
use crate::model::claim::{Claim, State};
use crate::model::share::Share;
use crate::model::timeline::{Outcome, What};
use crate::policy::ownership::Provenance;
use crate::policy::removal::{RecoveryStep, recovery_step};
use crate::store::ledger::{AttemptRecord, Entry, Ledger, LedgerContents};
use crate::store::run_folder::recorder::Recorder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::util::warn;

/// The time for a removal that has already had the full timeout once.
pub(super) const SECOND_TRY: Duration = Duration::from_secs(10);

/// Ends the tests in `ledger`, removes their sandboxes, and then carries out their undos, latest
/// first. Whatever fails stays open in the ledger, where the end of the run finds it.
pub fn recover(backends: &Backends, ledger: &Ledger) -> Result<()> {
    let Some(mut contents) = ledger.contents()? else { return Ok(()) };
    let settings = &backends.settings;
    // This comes first, because a shared sandbox stays only for attempts that have not ended.
    for attempt in contents.attempts.values().filter(|attempt| !attempt.ended) {
        parallel(&attempt.uses, |share| preserve_shared(backends, attempt, share).unwrap_or_else(warn));
    }
    let mut recorders = end_attempts(&mut contents, ledger);
    // The end of the run is no part of the test that made a shared sandbox, unless the removal has failed.
    if contents.share.as_ref().is_some_and(Share::is_decided) && contents.first_leak().is_none() {
        recorders.clear();
    }
    if !contents.has_open_entries() {
        backends.ledgers.close(&contents);
        return Ok(());
    }

    let client = client_for(&contents, settings)?;
    let cli_of = |attempt: &str| RecordingCli {
        client: client.clone(),
        recorder: recorders.get(attempt).cloned().unwrap_or_default(),
    };
    // Without a fixture, a test that passed with its guard in a static looks like one that was killed.
    let keep_failed =
        |attempt: &str| settings.keep_failed && contents.attempts.get(attempt).is_some_and(|found| found.fixture);

    let run = &contents.run;
    parallel(contents.claims.iter_mut().filter(|claim| claim.is_open()), |claim| {
        let (cli, step) = (cli_of(&claim.attempt), recovery_step(claim, keep_failed(&claim.attempt)));
        recover_sandbox(
            &Cleaner { backends, cli: &cli, ledger: Some(ledger), run, source: Provenance::Run },
            claim,
            step,
        );
    });
    for index in (0..contents.undos.len()).rev() {
        let mut undo = contents.undos[index].clone();
        let (cli, keep_failed) = (cli_of(&undo.attempt), keep_failed(&undo.attempt));
        let timeout = if undo.state == State::Open { settings.delete_timeout } else { SECOND_TRY };
        let deadline = Deadline::after(timeout.min(settings.delete_timeout));
        let cleaner = Cleaner { backends, cli: &cli, ledger: Some(ledger), run, source: Provenance::Run };
        let _ = cleaner.conclude(&mut undo, &contents.undos, &contents.claims, keep_failed, deadline);
        contents.undos[index] = undo;
    }
    backends.ledgers.close(&contents);
    Ok(())
}

/// The CLI, set to the gateway that the ledger's process used.
fn client_for(contents: &LedgerContents, settings: &Settings) -> Result<Cli> {
    let gateway = contents.gateway.clone().map_or_else(|| settings.gateway.clone(), PinnedGateway::to);
    Cli::new(&Settings { gateway, ..settings.clone() })
}

/// Saves the shared sandbox whose ledger is at `path` as evidence of a killed `attempt`, and keeps it if
/// the settings say so.
fn preserve_shared(backends: &Backends, attempt: &AttemptRecord, path: &Path) -> Result<()> {
    let contents = LedgerContents::read(path)?;
    let Some(mut contents) = contents.filter(|contents| contents.share.as_ref().is_some_and(Share::is_decided)) else {
        return Ok(());
    };
    let recorder = Arc::new(attempt.evidence.as_deref().map(Recorder::resume).unwrap_or_default());
    let cli = RecordingCli { client: client_for(&contents, &backends.settings)?, recorder };
    let ledger = Ledger::resume(&backends.ledgers, path)?;
    let cleaner = Cleaner { backends, cli: &cli, ledger: Some(&ledger), run: &contents.run, source: Provenance::Run };
    for claim in contents.claims.iter_mut().filter(|claim| !claim.is_gone()) {
        sandbox_log::preserve_with_log(&cleaner, claim);
        if backends.settings.keep_failed {
            cleaner.keep(claim, Some(cleaner.expiry()));
        }
    }
    Ok(())
}

/// Marks each unfinished attempt as killed. Returns, by attempt, the recorders of those that need one.
pub(super) fn end_attempts(contents: &mut LedgerContents, ledger: &Ledger) -> HashMap<String, Arc<Recorder>> {
    let mut recorders = HashMap::new();
    for (id, attempt) in &mut contents.attempts {
        let has_work = contents.claims.iter().any(|claim| claim.is_open() && claim.attempt == *id)
            || contents.undos.iter().any(|undo| undo.is_open() && undo.attempt == *id);
        if attempt.ended && !has_work {
            continue;
        }
        let recorder = attempt.evidence.as_deref().map(Recorder::resume).unwrap_or_default();
        if !std::mem::replace(&mut attempt.ended, true) {
            ledger.append(&Entry::Ended { attempt: id.clone() }).unwrap_or_else(warn);
            recorder.note(None, What::Ended { outcome: Outcome::Killed, message: None });
        }
        recorders.insert(id.clone(), Arc::new(recorder));
    }
    recorders
}

fn recover_sandbox(cleaner: &Cleaner<'_>, claim: &mut Claim, step: RecoveryStep) {
    let settings = &cleaner.backends.settings;
    let deadline = Deadline::after(settings.delete_timeout);
    if !matches!(step, RecoveryStep::Leave) {
        sandbox_log::preserve_with_log(cleaner, claim);
    }
    match step {
        _ if !cleaner.ownership(claim).identifies_anything() => {}
        RecoveryStep::Remove => drop(cleaner.remove(claim, deadline)),
        RecoveryStep::TryAgain => drop(cleaner.remove(claim, deadline.step(SECOND_TRY))),
        RecoveryStep::Keep => cleaner.keep(claim, Some(cleaner.expiry())),
        RecoveryStep::Leave => {}
    }
}
