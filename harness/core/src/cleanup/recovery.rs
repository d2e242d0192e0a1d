//! Cleaning up after a test process that has died. Its watchdog does this, and the end of the run
//! does it again for whatever is still open.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use super::backends::Backends;
use super::cleaner::{Cleaner, execute};
use super::sandbox_log;
use crate::Result;
use crate::clients::cli::Cli;
use crate::clients::gateway::PinnedGateway;
use crate::clients::settings::Settings;
use crate::model::claim::{Claim, State};
use crate::model::share::Share;
use crate::model::timeline::{Outcome, What};
use crate::policy::ownership::Provenance;
use crate::policy::plan::{Asker, Entry, Step};
use crate::store::ledger::{AttemptRecord, Ledger, LedgerContents, Line};
use crate::store::run_folder::recorder::Recorder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::threads::parallel;
use crate::util::warn;

/// Ends the tests in `ledger`, saves their evidence, and removes what they own. Whatever fails stays open in the
/// ledger, where the end of the run finds it.
pub fn recover(backends: &Backends, ledger: &Ledger) -> Result<()> {
    let Some(mut contents) = ledger.contents()? else { return Ok(()) };
    let settings = &backends.settings;
    // This comes first, because a shared sandbox stays only for attempts that have not ended.
    for attempt in contents.attempts.values().filter(|attempt| !attempt.ended) {
        parallel(&attempt.uses, |share| preserve_shared(backends, attempt, share).unwrap_or_else(warn));
    }
    preserve_kept(backends, &contents).unwrap_or_else(warn);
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
    let cleaner = |claim: &Claim| {
        let recorder = recorders.get(&claim.attempt).cloned().unwrap_or_default();
        let cli = RecordingCli { client: client.clone(), recorder };
        Cleaner { backends, cli, ledger: Some(ledger), run: contents.run.clone(), source: Provenance::Run }
    };
    let open_sandboxes = contents.sandboxes().filter(|claim| claim.is_open());
    parallel(open_sandboxes, |claim| sandbox_log::preserve_with_log(&cleaner(claim), claim));

    let entry = |claim: &Claim| {
        // Without a fixture, a test that passed with its guard in a static looks like one that was killed.
        let has_failed = contents.attempts.get(&claim.attempt).is_some_and(|attempt| attempt.fixture);
        Entry::new(claim.clone(), &contents.run, Asker::Watchdog { keep_until: settings.keep_until(has_failed) })
    };
    let mut entries = Vec::from_iter(contents.claims.iter().map(entry));
    execute(&mut entries, |entry, step| cleaner(&entry.claim).carry_out(&mut entry.claim, step));
    contents.claims = entries.into_iter().map(|entry| entry.claim).collect();
    backends.ledgers.close(&contents);
    Ok(())
}

/// The CLI, set to the gateway that the ledger's process used.
pub(super) fn client_for(contents: &LedgerContents, settings: &Settings) -> Result<Cli> {
    let gateway = contents.gateway.clone().map_or_else(|| settings.gateway.clone(), PinnedGateway::to);
    Cli::new(&Settings { gateway, ..settings.clone() })
}

/// Saves the sandboxes that a killed test had kept already. No removal comes to those, but they are evidence too.
fn preserve_kept(backends: &Backends, contents: &LedgerContents) -> Result<()> {
    for claim in contents.sandboxes().filter(|claim| claim.state == State::Kept) {
        let killed = contents.attempts.get(&claim.attempt).filter(|attempt| !attempt.ended);
        let Some(folder) = killed.and_then(|attempt| attempt.evidence.as_deref()) else { continue };
        let recorder = Arc::new(Recorder::resume(folder));
        let cli = RecordingCli { client: client_for(contents, &backends.settings)?, recorder };
        let cleaner = Cleaner { backends, cli, ledger: None, run: contents.run.clone(), source: Provenance::Run };
        sandbox_log::preserve_with_log(&cleaner, claim);
    }
    Ok(())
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
    let cleaner = Cleaner { backends, cli, ledger: Some(&ledger), run: contents.run, source: Provenance::Run };
    for claim in contents.claims.iter_mut().filter(|claim| !claim.is_gone()) {
        sandbox_log::preserve_with_log(&cleaner, claim);
        if let Some(expires) = backends.settings.keep_until(true) {
            cleaner.carry_out(claim, &Step::Keep(Some(expires)))?;
        }
    }
    Ok(())
}

/// Marks each unfinished attempt as killed. Returns, by attempt, the recorders of those that need one.
pub(super) fn end_attempts(contents: &mut LedgerContents, ledger: &Ledger) -> HashMap<String, Arc<Recorder>> {
    let mut recorders = HashMap::new();
    for (id, attempt) in &mut contents.attempts {
        let has_work = contents.claims.iter().any(|claim| claim.is_open() && claim.attempt == *id);
        if attempt.ended && !has_work {
            continue;
        }
        let recorder = attempt.evidence.as_deref().map(Recorder::resume).unwrap_or_default();
        if !std::mem::replace(&mut attempt.ended, true) {
            ledger.append(&Line::Ended { attempt: id.clone() }).unwrap_or_else(warn);
            recorder.note(None, What::Ended { outcome: Outcome::Killed, message: None });
        }
        recorders.insert(id.clone(), Arc::new(recorder));
    }
    recorders
}
