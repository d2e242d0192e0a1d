//! A scope is what a call is put down to: a test, a fixture of several tests, or the whole command. What it has created
//! goes when it ends.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, RwLock};
use std::time::SystemTime;

use super::{ProxiedRun, Thing};
use crate::Result;
use crate::attempt::evidence::observer::Observer;
use crate::model::names;
use crate::model::timeline::{Outcome, Verb, What};
use crate::store::ledger::Line;
use crate::store::run_folder::Header;
use crate::store::run_folder::recorder::Recorder;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::clock;
use crate::util::text::file_name;
use crate::util::threads::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScopeKind {
    /// One test, which does one thing after another.
    Test,
    /// A test binary whose tests cannot be told apart. It counts as one test.
    Binary,
    /// A fixture of several tests, or the command itself.
    Setup,
    /// A process that uses the harness, and so has timelines of its own.
    Native,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub kind: ScopeKind,
    pub name: String,
    /// The file or the binary that the test is in.
    pub program: String,
    /// A command that runs it again.
    pub rerun: String,
    pub is_retry: bool,
    pub process: u32,
}

pub struct TestScope {
    pub description: Description,
    pub(super) id: String,
    /// Its evidence.
    pub(super) folder: Option<PathBuf>,
    /// `None` once it has been cleaned up.
    recording: Mutex<Option<Arc<Recording>>>,
    calls: AtomicU64,
    is_doomed: AtomicBool,
    /// Oldest first.
    pub(super) things: Mutex<Vec<Thing>>,
    /// Each call that creates or deletes shares this. The cleanup takes it, and sets it.
    pub(super) is_closed: RwLock<bool>,
    /// When it ended, and how if its runner has told.
    pub(super) end: OnceLock<(SystemTime, Option<Outcome>, Option<String>)>,
    /// What was still there then.
    pub(super) left: Mutex<Vec<String>>,
    /// What could not be removed, and stays in no claim.
    pub(super) doubts: Mutex<Vec<String>>,
}

pub(super) struct Recording {
    pub(super) cli: RecordingCli,
    pub(super) observer: Observer,
}

impl TestScope {
    pub(super) fn open(run: &ProxiedRun, description: Description) -> Result<Self> {
        let (id, artifacts) = (names::random(8), run.backends.settings.artifacts.as_deref());
        let Description { kind, name, program, rerun, is_retry, process } = description.clone();
        let recorder = Arc::new(match (kind, artifacts) {
            (ScopeKind::Test | ScopeKind::Binary, _) => {
                let mut header = Header::of_another_process(name.clone(), program.clone(), rerun, process);
                (header.is_retry, header.ledger) = (is_retry, Some(run.ledger.path.clone()));
                Recorder::start(&header, &id, artifacts)?
            }
            (ScopeKind::Setup, Some(artifacts)) => {
                let folder = artifacts.join("outside-tests").join(format!("{}-{id}", file_name(&name)));
                std::fs::create_dir_all(&folder).map(|()| Recorder::resume(&folder)).unwrap_or_default()
            }
            (ScopeKind::Setup | ScopeKind::Native, _) => Recorder::default(),
        });
        let folder = recorder.folder().map(PathBuf::from);
        run.ledger.append(&Line::Began {
            attempt: id.clone(),
            test: name,
            program,
            fixture: false,
            evidence: folder.clone(),
        })?;
        run.ledger.append(&Line::Process { attempt: id.clone(), pid: process })?;
        let observer = Observer::new(&run.backends, Arc::clone(&recorder));
        let recording = Recording { cli: RecordingCli { client: run.cli.clone(), recorder }, observer };
        let (calls, is_doomed, things, is_closed, end, left, doubts) = Default::default();
        Ok(Self {
            description,
            id,
            folder,
            recording: Mutex::new(Some(recording.into())),
            calls,
            is_doomed,
            things,
            is_closed,
            end,
            left,
            doubts,
        })
    }

    /// Notes that it has ended. Only the first call counts.
    pub fn note_end(&self, outcome: Option<Outcome>, message: Option<String>) {
        self.end.get_or_init(|| (clock::now(), outcome, message));
    }

    pub fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// Puts a call of the gRPC `method` on the timeline. The result does the same for its status, which is `None` if
    /// there was no answer.
    pub fn called(
        self: &Arc<Self>,
        method: &str,
        verb: Verb,
        sandbox: Option<String>,
    ) -> impl FnOnce(Option<i32>) + use<> {
        let (scope, call) = (Arc::clone(self), self.calls.fetch_add(1, Ordering::Relaxed) + FIRST_CALL);
        let command = sandbox.as_ref().map_or_else(|| method.into(), |name| format!("{method} {name}"));
        self.note(sandbox.as_deref(), What::Called { call, verb, command });
        // The invariants take these for the end of the CLI's wait, and the gateway answers before that.
        let verb = if matches!(verb, Verb::Create | Verb::Start | Verb::Stop) { Verb::Other } else { verb };
        move |status| scope.note(sandbox.as_deref(), What::Returned { call, verb, status })
    }

    pub fn note(&self, sandbox: Option<&str>, what: What) {
        self.recording().inspect(|recording| recording.cli.recorder.note(sandbox, what));
    }

    pub(super) fn recording(&self) -> Option<Arc<Recording>> {
        lock(&self.recording).clone()
    }

    /// Notes that its things are about to go, so that a create which wants one of their names waits.
    pub fn doom(&self) {
        self.note_end(None, None);
        self.is_doomed.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_being_cleaned_up(&self) -> bool {
        self.is_doomed.load(Ordering::Relaxed) && self.recording().is_some()
    }

    pub(super) fn stop_recording(&self) {
        let recording = lock(&self.recording).take();
        recording.inspect(|recording| recording.observer.stop());
    }
}

/// The CLI calls of the cleanup are on the same timeline, and count from 1.
const FIRST_CALL: u64 = 1_000_000;
