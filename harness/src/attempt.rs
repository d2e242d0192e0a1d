//! One run of one test: the claims that it holds, and how it ends.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::audit::Auditor;
use crate::audit::dependents::Lineage;
use crate::claim::{Claim, Proof};
use crate::cli::Cli;
use crate::custody::Custody;
use crate::deadline::Deadline;
use crate::error::warn;
use crate::evidence::{Header, discard_evidence};
use crate::harness::Harness;
use crate::holding::Holding;
use crate::ledger::Entry;
use crate::settings::Settings;
use crate::threads::{lock, parallel};
use crate::timeline::observer::Observer;
use crate::timeline::recorder::Recorder;
use crate::timeline::{Outcome, Timeline, What};
use crate::{Error, Result, names, watchdog};

pub(crate) struct Attempt {
    pub(crate) harness: Arc<Harness>,
    pub(crate) id: String,
    pub(crate) test: String,
    /// The CLI, recording to this attempt's timeline.
    pub(crate) cli: Cli,
    pub(crate) observer: Observer,
    pub(crate) auditor: Auditor,
    /// By token.
    holdings: Mutex<BTreeMap<String, Arc<Holding>>>,
    /// What dropped guards could not remove. `None` if there is no fixture to report that.
    failures: Mutex<Option<Vec<Error>>>,
    ended: AtomicBool,
}

impl Attempt {
    /// Enters the test in the ledger. With a fixture, the namespace's Sandboxes are noted too.
    pub(crate) fn begin(header: &Header, has_fixture: bool) -> Result<Arc<Self>> {
        let harness = Harness::shared()?;
        let (id, test, settings) = (names::random(8), header.test.clone(), &harness.site.settings);
        let recorder = Arc::new(Recorder::start(header, &id, settings.artifacts.as_deref())?);
        let evidence = recorder.folder().map(Into::into);
        harness.ledger.append(&Entry::Began {
            attempt: id.clone(),
            test: test.clone(),
            fixture: has_fixture,
            evidence,
        })?;
        let attempt = Arc::new(Self {
            cli: harness.cli.recording(Arc::clone(&recorder)),
            observer: Observer::new(&harness.site, recorder),
            auditor: Auditor::new(Arc::clone(&harness), &id, has_fixture),
            holdings: Mutex::default(),
            failures: Mutex::new(has_fixture.then(Vec::new)),
            ended: AtomicBool::new(false),
            harness,
            id,
            test,
        });
        if let Err(error) = attempt.auditor.enter(&attempt.settings().namespace) {
            attempt.conclude(Outcome::Failed, Some(error.to_string()));
            return Err(error);
        }
        Ok(attempt)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.harness.site.settings
    }

    pub(crate) fn custody(&self) -> Custody<'_> {
        Custody { site: &self.harness.site, cli: &self.cli, ledger: Some(&self.harness.ledger) }
    }

    pub(crate) fn has_fixture(&self) -> bool {
        lock(&self.failures).is_some()
    }

    /// Takes `claim` on. From here the sandbox goes, however the process ends.
    pub(crate) fn hold(&self, claim: Claim) -> Result<Arc<Holding>> {
        let claim = Claim { test: self.test.clone(), attempt: self.id.clone(), ..claim };
        let Harness { site, ledger, .. } = &*self.harness;
        if claim.proof == Proof::Labelled {
            site.folder.await_name(&claim, &ledger.path, Deadline::after(site.settings.delete_timeout * 2))?;
        }
        watchdog::ensure(&site.settings, ledger)?;
        self.observer.expect(&claim);
        self.custody().save(&claim)?;
        let token = claim.token.clone();
        let holding = Arc::new(Holding::new(claim));
        lock(&self.holdings).insert(token, Arc::clone(&holding));
        Ok(holding)
    }

    /// Hands a failure to the fixture, or gives it back if there is none.
    pub(crate) fn report(&self, error: Error) -> Result<()> {
        match &mut *lock(&self.failures) {
            Some(failures) => failures.push(error),
            None => return Err(error),
        }
        Ok(())
    }

    /// Removes or keeps every sandbox that remains, all at once, and returns all that went wrong.
    pub(crate) fn release(&self, passed: bool) -> Vec<Error> {
        let results = parallel(self.holdings(), |holding| holding.release(self, passed));
        let mut errors = lock(&self.failures).take().unwrap_or_default();
        errors.extend(results.into_iter().filter_map(Result::err));
        errors
    }

    /// Waits for the dependents of what was removed, then looks for strays.
    pub(crate) fn audit(&self) -> Vec<Error> {
        let lineage = |claim: Claim| Lineage::of(&claim, &self.observer.pods_of(&claim.resource.as_ref()?.uid));
        self.auditor
            .audit(&self.holdings().iter().map(|holding| holding.claim()).filter_map(lineage).collect::<Vec<_>>())
    }

    fn holdings(&self) -> Vec<Arc<Holding>> {
        lock(&self.holdings).values().cloned().collect()
    }

    pub(crate) fn timeline(&self) -> Timeline {
        self.observer.read_audit_log();
        self.cli.recorder.timeline()
    }

    /// Records the outcome, once. A passed test keeps only its timeline.
    pub(crate) fn conclude(&self, outcome: Outcome, message: Option<String>) {
        if self.ended.swap(true, Ordering::Relaxed) {
            return;
        }
        self.observer.stop();
        self.cli.recorder.note(None, What::Ended { outcome, message });
        if outcome == Outcome::Passed {
            self.cli.recorder.folder().into_iter().for_each(discard_evidence);
        }
        self.harness.ledger.append(&Entry::Ended { attempt: self.id.clone() }).unwrap_or_else(warn);
    }
}

/// Guards without a fixture end their attempt when the last of them goes.
impl Drop for Attempt {
    fn drop(&mut self) {
        self.conclude(if std::thread::panicking() { Outcome::Failed } else { Outcome::Unfinished }, None);
    }
}
