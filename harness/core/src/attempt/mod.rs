//! An attempt is one run of one test; a retry is another. It tracks the test's sandboxes, records
//! what happens to them, and at the end removes them and audits the namespace.

mod audit;
pub mod commands;
pub mod context;
mod ending;
mod evidence;
pub mod exit;
pub mod faults;
pub mod jobs;
pub mod lane_session;
pub mod ownership;
pub mod process_state;
pub mod proxied;
pub mod sandbox;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use self::audit::Auditor;
use self::context::TestContext;
use self::ending::Ending;
use self::evidence::observer::Observer;
use self::faults::explored;
use self::lane_session::LaneSession;
use self::ownership::deferred::Deferred;
use self::ownership::other_things::Cleanup;
use self::process_state::ProcessState;
use self::sandbox::TrackedSandbox;
use crate::cleanup::dependents::Lineage;
use crate::cleanup::watchdog::PROCESS_BEGAN;
use crate::clients::explorer::Explorer;
use crate::clients::settings::{Overrides, Settings};
use crate::model::claim::Claim;
use crate::model::names;
use crate::model::timeline::{Outcome, Timeline, What};
use crate::store::ledger::{LedgerContents, Line};
use crate::store::run_folder::recorder::Recorder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::store::run_folder::{Header, discard_evidence};
use crate::util::threads::{lock, parallel};
use crate::util::warn;
use crate::{Error, Result};

pub struct Attempt {
    pub(crate) context: Arc<TestContext>,
    pub(crate) id: String,
    test: String,
    tracked: Mutex<Tracked>,
    outcome_is_recorded: AtomicBool,
}

/// What has to be cleaned up when the attempt ends.
#[derive(Default)]
struct Tracked {
    sandboxes: Vec<Arc<TrackedSandbox>>,
    /// Oldest first.
    cleanups: Vec<Cleanup>,
    /// Whether a fixture has yet to end the attempt. If not, each guard reports its own failure.
    has_fixture: bool,
}

impl Attempt {
    /// Enters the test in the ledger. With a fixture, it also notes which Sandboxes exist already.
    pub fn begin(header: &Header, has_fixture: bool) -> Result<Arc<Self>> {
        Self::begin_with(header, has_fixture, &Overrides::default())
    }

    /// Like [`begin`](Self::begin), with settings that override those of the process.
    pub fn begin_with(header: &Header, has_fixture: bool, overrides: &Overrides) -> Result<Arc<Self>> {
        let process = ProcessState::of(overrides)?;
        let mut header = header.clone();
        header.ledger = Some(process.ledger.path.clone());
        let header = &header;
        let lane = LaneSession::join(&process.backends.settings)?;
        let mut client = process.cli.clone();
        let environment = &process.backends.settings.environment;
        client.explorer = Explorer::join(environment, header, || explored::command_for(header))?;
        let (id, test) = (names::random(8), header.test.clone());
        let run_folder = process.backends.settings.run_folder(process_state::run());
        let recorder = Arc::new(Recorder::start(header, &id, run_folder.as_deref())?);
        exit::watch(recorder.folder());
        let evidence = recorder.folder().map(Into::into);
        process.ledger.append(&Line::Began {
            attempt: id.clone(),
            test: test.clone(),
            program: header.program.clone(),
            fixture: has_fixture,
            evidence,
        })?;
        let context = Arc::new(TestContext {
            observer: Observer::new(&process.backends, Arc::clone(&recorder)),
            cli: RecordingCli { client, recorder },
            auditor: Auditor::new(Arc::clone(&process), &id, has_fixture),
            attempt: id.clone(),
            began: if has_fixture { header.began } else { *PROCESS_BEGAN },
            jobs: Default::default(),
            others: Mutex::default(),
            unguarded: Mutex::default(),
            put_off: Mutex::default(),
            lane,
            process,
        });
        let tracked = Mutex::new(Tracked { has_fixture, ..Tracked::default() });
        let attempt = Self { context, id, test, tracked, outcome_is_recorded: AtomicBool::new(false) };
        let earlier = if header.is_retry { attempt.check_earlier_attempts(header) } else { Ok(()) };
        if let Err(error) = earlier.and_then(|()| attempt.context.auditor.enter(&attempt.settings().namespace)) {
            attempt.record_outcome(Outcome::Failed, Some(error.to_string()));
            return Err(error);
        }
        Ok(Arc::new(attempt))
    }

    /// Fails if an earlier attempt at this test has leaked, because a retry that passed would hide that.
    fn check_earlier_attempts(&self, header: &Header) -> Result<()> {
        let (folder, run) = (&self.context.backends().ledgers, process_state::run());
        let is_earlier = |ledger: &LedgerContents| {
            ledger.run == *run
                && ledger.path != self.context.process.ledger.path
                && ledger
                    .attempts
                    .values()
                    .any(|attempt| attempt.test == self.test && attempt.program == header.program)
        };
        self.await_watchdogs("what it left", is_earlier)?;
        let Some(leak) =
            folder.read_all(Some(run))?.into_iter().filter(is_earlier).find_map(|ledger| ledger.first_leak())
        else {
            return Ok(());
        };
        let error = Error::Failed(format!("this retry cannot pass, because an earlier attempt leaked: {leak}"));
        exit::note_leak(error.to_string());
        Err(error)
    }

    pub fn context(&self) -> &Arc<TestContext> {
        &self.context
    }

    pub fn test(&self) -> &str {
        &self.test
    }

    pub fn settings(&self) -> &Settings {
        self.context.settings()
    }

    /// The CLI, recording to this attempt's timeline.
    pub fn cli(&self) -> &RecordingCli {
        &self.context.cli
    }

    pub fn timeline(&self) -> Timeline {
        self.context.observer.read_audit_log();
        self.context.read_requests();
        self.cli().recorder.timeline()
    }

    pub fn defer(&self, cleanup: Deferred) {
        lock(&self.tracked).cleanups.push(Cleanup::Future(cleanup));
    }

    /// Ends a test that has a fixture: removes its sandboxes, runs its deferred cleanups, and audits.
    ///
    /// The error holds the test's own `failure` first, then everything else that went wrong.
    pub fn end(&self, outcome: Outcome, failure: Option<Error>) -> Result<()> {
        let Tracked { sandboxes, cleanups, .. } = std::mem::take(&mut *lock(&self.tracked));
        lock(&self.context.put_off).clear();
        let passed = outcome == Outcome::Passed;
        let mut leaks = Vec::from_iter(
            parallel(&sandboxes, |sandbox| sandbox.test_ended(passed)).into_iter().filter_map(Result::err),
        );
        self.context.jobs.stop_all();

        let claims: Vec<_> = sandboxes.iter().map(|sandbox| sandbox.claim()).collect();
        let [failures, more_leaks] = self.run_cleanups(cleanups, &claims, !passed);
        sandboxes.iter().for_each(|sandbox| sandbox.cleanups_ended());
        leaks.extend(more_leaks.into_iter().chain(self.audit(&claims)));
        leaks.iter().for_each(|leak| self.context.note_leak(&self.id, leak));

        let not_rolled_back = self.context.lane.roll_back().err();
        let mut errors = Vec::from_iter(failure.into_iter().chain(leaks).chain(failures).chain(not_rolled_back));
        // A test that failed has usually reported this already, as its own error.
        if !matches!(outcome, Outcome::Failed | Outcome::Panicked) {
            errors.splice(..0, self.context.auditor.check_trusted().err());
        }
        let ending = Ending { outcome, errors, sandboxes: &sandboxes, evidence: self.evidence_to_point_to() };
        let (result, message) = ending.tell();
        self.record_outcome(if result.is_ok() { outcome } else { Outcome::Failed }, message);
        result
    }

    /// The attempt's folder, unless `sandbox-e2e run` will say where that is.
    fn evidence_to_point_to(&self) -> Option<&Path> {
        self.cli().recorder.folder().filter(|_| self.settings().leased_run.is_none())
    }

    /// Waits for the dependents of the removed sandboxes to go, then looks for strays.
    fn audit(&self, claims: &[Claim]) -> Vec<Error> {
        let lineage = |claim: &Claim| Lineage::of(claim, &self.context.observer.pods_of(&claim.resource.as_ref()?.uid));
        let removed: Vec<_> = claims.iter().filter(|claim| claim.is_gone()).filter_map(lineage).collect();
        self.context.auditor.audit(&removed, self.cli())
    }

    /// Only the first call counts. A test that passed keeps its timeline and an excerpt of its output.
    fn record_outcome(&self, outcome: Outcome, message: Option<String>) {
        if self.outcome_is_recorded.swap(true, Ordering::Relaxed) {
            return;
        }
        self.context.observer.stop();
        self.context.read_requests();
        self.context.lane.leave();
        self.cli().recorder.note(None, What::Ended { outcome, message });
        // Under `sandbox-e2e run` the final audit may yet find a leak, so the run discards it instead.
        if outcome == Outcome::Passed && self.settings().leased_run.is_none() {
            self.cli().recorder.folder().into_iter().for_each(discard_evidence);
        }
        self.context.process.ledger.append(&Line::Ended { attempt: self.id.clone() }).unwrap_or_else(warn);
    }
}

/// Without a fixture, the attempt ends when its last guard is dropped.
impl Drop for Attempt {
    fn drop(&mut self) {
        if self.outcome_is_recorded.load(Ordering::Relaxed) {
            return;
        }
        let outcome = if std::thread::panicking() { Outcome::Panicked } else { Outcome::Unfinished };
        let ending = Ending { outcome, errors: Vec::new(), sandboxes: &[], evidence: self.evidence_to_point_to() };
        self.record_outcome(outcome, ending.tell().1);
    }
}
