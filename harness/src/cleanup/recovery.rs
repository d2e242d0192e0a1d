//! Finishing the business of a test process that has died.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::cleanup::backends::Backends;
use crate::cleanup::cleaner::Cleaner;
use crate::cleanup::sandbox_log;
use crate::model::claim::{Proof, State};
use crate::model::timeline::{Outcome, What};
use crate::store::ledger::{Entry, Ledger, LedgerContents};
use crate::store::run_folder::recorder::Recorder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::util::warn;

/// The budget for a claim that has had a full one already.
const SECOND_TRY: Duration = Duration::from_secs(10);

/// Ends the tests in `book` and removes their sandboxes. What fails stays open in the ledger.
pub fn recover(backends: &Backends, cli: &RecordingCli, mut book: LedgerContents) -> Result<()> {
    let ledger = Ledger::resume(&book.path)?;
    let mut clis = HashMap::new();
    for (attempt, span) in &mut book.attempts {
        if span.ended && !book.claims.iter().any(|claim| claim.is_open() && claim.attempt == *attempt) {
            continue;
        }
        let recorder = span.evidence.as_deref().map(Recorder::resume).unwrap_or_default();
        if !std::mem::replace(&mut span.ended, true) {
            // First of all, so that no other test leaves a stray sandbox for this one to report.
            ledger.append(&Entry::Ended { attempt: attempt.clone() }).unwrap_or_else(warn);
            recorder.note(None, What::Ended { outcome: Outcome::Killed, message: None });
        }
        clis.insert(attempt.clone(), RecordingCli { client: cli.client.clone(), recorder: Arc::new(recorder) });
    }
    let settings = &backends.settings;
    parallel(book.claims.iter_mut().filter(|claim| claim.is_open()), |claim| {
        let cleaner = Cleaner { backends, cli: clis.get(&claim.attempt).unwrap_or(cli), ledger: Some(&ledger) };
        let mut deadline = Deadline::after(settings.delete_timeout);
        match (&claim.state, claim.proof, &claim.id) {
            (State::Open, ..) => sandbox_log::preserve_with_log(&cleaner, claim),
            // The test vouched for the name at the time, which says nothing about now.
            (_, Proof::Vouched, None) => return,
            _ => deadline = deadline.step(SECOND_TRY),
        }
        // Without a fixture, a test that passed with its guard in a static would look no different.
        if settings.keep_failed
            && claim.state == State::Open
            && book.attempts.get(&claim.attempt).is_some_and(|span| span.fixture)
        {
            return cleaner.keep(claim);
        }
        // The ledger has the failure, and the lane reports it from there.
        let _ = cleaner.remove(claim, deadline);
    });
    backends.ledgers.close(&book);
    Ok(())
}
