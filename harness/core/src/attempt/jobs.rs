//! CLI calls that run beside the test: spawned commands, port forwards, and attachments to main
//! processes. All of them end when the test does.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::clients::cli::Reply;
use crate::util::process::OutputFiles;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Output, Result};

/// The deadline of a call that should last as long as its sandbox does.
pub const AS_LONG_AS_NEEDED: Duration = Duration::from_secs(24 * 60 * 60);

/// One call, which a thread of its own waits for.
pub struct Job {
    /// The command line, without secrets.
    pub line: String,
    pub files: OutputFiles,
    cancel: Cancel,
    /// With the moment at which the call ended.
    result: OnceLock<(Result<Reply>, Instant)>,
}

impl Job {
    /// How the call ended, or `None` while it runs.
    pub fn result(&self) -> Option<&Result<Reply>> {
        self.result.get().map(|(result, _)| result)
    }

    /// How long ago the call ended.
    pub(crate) fn ended_ago(&self) -> Option<Duration> {
        self.result.get().map(|(_, ended)| ended.elapsed())
    }

    /// Blocks until the call ends, which it does by its deadline.
    pub fn wait(&self) -> &Result<Reply> {
        &self.result.wait().0
    }

    /// Asks the job's thread to kill the CLI.
    pub fn stop(&self) {
        self.cancel.cancel();
    }

    /// Whether it was asked to stop.
    pub(crate) fn is_stopped(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// What it has printed so far, with its status if it has exited.
    pub fn output(&self) -> Result<Output> {
        match self.result() {
            Some(Ok(reply)) => Ok(reply.output.clone()),
            _ => self.files.read(None).map_err(Error::io(format!("read the output of `{}`", self.line))),
        }
    }
}

/// The background calls of one attempt.
#[derive(Default)]
pub(crate) struct Jobs(Mutex<Vec<Arc<Job>>>);

impl Jobs {
    /// Runs `finish` on a new thread. It must wait for a call that `cancel` ends and that prints to `files`.
    pub(crate) fn add(
        &self,
        line: String,
        files: OutputFiles,
        cancel: Cancel,
        finish: impl FnOnce() -> Result<Reply> + Send + 'static,
    ) -> Arc<Job> {
        let job = Arc::new(Job { line, files, cancel, result: OnceLock::new() });
        let waited = Arc::clone(&job);
        std::thread::spawn(move || {
            let stopped = || Error::Failed(format!("`{}` was killed before it ended", waited.line));
            let result = finish().map_err(|error| if waited.is_stopped() { stopped() } else { error });
            let _ = waited.result.set((result, Instant::now()));
        });
        let mut jobs = lock(&self.0);
        jobs.retain(|job| job.result().is_none());
        jobs.push(Arc::clone(&job));
        job
    }

    /// Kills every call that still runs, and returns once they have gone.
    pub(crate) fn stop_all(&self) {
        let jobs = std::mem::take(&mut *lock(&self.0));
        jobs.iter().for_each(|job| job.stop());
        for job in jobs {
            job.wait();
        }
    }
}
