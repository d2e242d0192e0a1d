//! Saving a process's output while it runs, so that a test that is killed for hanging shows its last lines.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{check_written, printed};
use crate::Output;
use crate::util::process::OutputFiles;
use crate::util::redact::StreamMasker;

const INTERVAL: Duration = Duration::from_millis(150);

/// An unfinished line may end in half a secret, so it is saved only after a pause of this length.
const PAUSE: Duration = Duration::from_millis(500);

/// One file with the end of what a process has printed. A process that ends quickly never gets one.
pub(crate) struct LiveOutput {
    path: PathBuf,
    files: OutputFiles,
    /// How many bytes had been printed at the last save.
    size: u64,
    saved_at: Instant,
    lacks_last_line: bool,
}

impl LiveOutput {
    pub(crate) fn new(path: PathBuf, files: OutputFiles) -> Self {
        Self { path, files, size: 0, saved_at: Instant::now(), lacks_last_line: false }
    }

    /// Saves what is new, if it is time to. Call it often while waiting for the process.
    pub(crate) fn update(&mut self) {
        if self.saved_at.elapsed() < INTERVAL {
            return;
        }
        let size = self.files.size();
        if size != self.size {
            self.size = size;
            self.save(|bytes| StreamMasker::default().push(&bytes, Instant::now()));
            self.lacks_last_line = true;
        } else if self.lacks_last_line && self.saved_at.elapsed() >= PAUSE {
            self.complete();
        }
    }

    /// Saves the output up to its last byte.
    pub(crate) fn complete(&mut self) {
        self.save(|bytes| bytes);
        self.lacks_last_line = false;
    }

    /// Deletes the file, because the output is saved elsewhere now.
    pub(crate) fn discard(self) {
        let _ = fs::remove_file(self.path);
    }

    fn save(&mut self, part: impl Fn(Vec<u8>) -> Vec<u8>) {
        self.saved_at = Instant::now();
        let Ok([stdout, stderr]) = self.files.recent() else { return };
        // With this status, an error that the CLI has wrapped is joined again before it is masked.
        let text = printed::with_margins(&Output::new(Some(1), part(stdout), part(stderr)));
        // A kill in the middle of the write must not take the earlier output with it.
        let next = self.path.with_extension("new");
        check_written(fs::write(&next, text).and_then(|()| fs::rename(next, &self.path)));
    }
}
