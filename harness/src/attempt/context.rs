//! What an attempt shares with each of its sandboxes.

use std::sync::{Arc, Mutex};

use super::audit::Auditor;
use super::background::Jobs;
use super::exit;
use super::observer::Observer;
use super::process_state::{self, ProcessState};
use crate::Error;
use crate::cleanup::cleaner::Cleaner;
use crate::clients::settings::Settings;
use crate::model::item::Item;
use crate::model::undo::Undo;
use crate::policy::warrant::Source;
use crate::store::ledger::Entry;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::redact::redact;
use crate::util::warn;

pub(crate) struct Context {
    pub(crate) process: Arc<ProcessState>,
    /// The CLI, recording to this attempt's timeline.
    pub(crate) cli: RecordingCli,
    pub(crate) observer: Observer,
    pub(crate) lane: super::lane_control::LaneControl,
    pub(crate) auditor: Auditor,
    pub(crate) jobs: Jobs,
    /// The test's undos, oldest first. Each is locked while its thing is being created or removed.
    pub(super) undos: Mutex<Vec<Arc<Mutex<Undo>>>>,
    /// The providers and workspaces that the test has made with no undo.
    pub(super) unguarded: Mutex<Vec<Item>>,
}

impl Context {
    pub(crate) fn settings(&self) -> &Settings {
        &self.process.backends.settings
    }

    /// Makes sure that `leak` fails this process and any retry, whatever the test does with its error.
    pub(super) fn note_leak(&self, attempt: &str, leak: &Error) {
        let why = redact(&leak.to_string());
        self.process.ledger.append(&Entry::Leaked { attempt: attempt.into(), why: why.clone() }).unwrap_or_else(warn);
        exit::note_leak(why);
    }

    pub(crate) fn cleaner(&self) -> Cleaner<'_> {
        let ProcessState { backends, ledger, .. } = &*self.process;
        Cleaner { backends, cli: &self.cli, ledger: Some(ledger), run: process_state::run(), source: Source::Run }
    }
}
