//! What an attempt shares with each of its sandboxes.

use std::sync::Arc;

use super::audit::Auditor;
use super::background::Jobs;
use super::observer::Observer;
use super::process_state::ProcessState;
use crate::cleanup::cleaner::Cleaner;
use crate::clients::settings::Settings;
use crate::store::run_folder::recording_cli::RecordingCli;

pub(crate) struct Context {
    pub(crate) process: Arc<ProcessState>,
    /// The CLI, recording to this attempt's timeline.
    pub(crate) cli: RecordingCli,
    pub(crate) observer: Observer,
    pub(crate) lane: super::lane_control::LaneControl,
    pub(crate) auditor: Auditor,
    pub(crate) jobs: Jobs,
}

impl Context {
    pub(crate) fn settings(&self) -> &Settings {
        &self.process.backends.settings
    }

    pub(crate) fn cleaner(&self) -> Cleaner<'_> {
        Cleaner { backends: &self.process.backends, cli: &self.cli, ledger: Some(&self.process.ledger) }
    }
}
