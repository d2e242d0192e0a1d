//! The harness's attachment to a sandbox's main process.
//!
//! OpenShell gives that process's output only to `sandbox connect`, and only while the process
//! runs. So the harness keeps such a call open in the background.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crate::attempt::jobs::{AS_LONG_AS_NEEDED, Job, Jobs};
use crate::clients::cli::Reply;
use crate::model::upstream;
use crate::store::run_folder::live_output::LiveOutput;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::process::quote_under;
use crate::util::threads::{Cancel, lock};
use crate::{Output, Result};

/// How long the attachment and the Pod's status usually lag behind the gateway's phase, at most.
pub(crate) const USUAL_LAG: Duration = Duration::from_secs(5);

/// The latest attachment to the main process.
#[derive(Default)]
pub struct Attachment {
    latest: Mutex<Option<Arc<Job>>>,
    /// What that had received when the sandbox went.
    last_output: OnceLock<Output>,
}

impl Attachment {
    pub fn latest(&self) -> Option<Arc<Job>> {
        lock(&self.latest).clone()
    }

    /// Attaches, unless an attachment is open. Output is replayed from its start.
    ///
    /// The call is not recorded: it is the harness's, and must not count as the test's last call.
    pub(crate) fn open(&self, cli: &RecordingCli, jobs: &Jobs, sandbox: &str) -> Result<Arc<Job>> {
        let mut latest = lock(&self.latest);
        // Just after an exit the gateway still says Ready, and a new attachment would lose the last output.
        let just_exited = |job: &Job| exit_status(job).is_some() && job.ended_ago() < Some(USUAL_LAG);
        if let Some(job) =
            latest.as_ref().filter(|job| !job.is_stopped() && (job.result().is_none() || just_exited(job)))
        {
            return Ok(Arc::clone(job));
        }
        let cancel = Cancel::default();
        let client = cli.client.by(Deadline::after(AS_LONG_AS_NEEDED)).until(cancel.clone());
        let mut call = client.prepare(["sandbox", "connect", sandbox])?.spawn()?;
        let mut live = live_file(cli, sandbox).map(|path| LiveOutput::new(path, call.process.files()));
        let job = jobs.add(call.line.clone(), call.process.files(), cancel, move || {
            let reply = call.finish_while(|| live.iter_mut().for_each(LiveOutput::update));
            // The output of a process that has exited must outlast a kill of the test that comes later.
            match live {
                Some(mut live) if reply.is_ok() => live.complete(),
                live => live.into_iter().for_each(LiveOutput::discard),
            }
            reply
        });
        Ok(Arc::clone(latest.insert(job)))
    }

    /// Ends it, so that a stop or a removal is not taken for the main process's own exit.
    pub fn detach(&self) {
        self.latest().inspect(|job| job.stop());
    }

    /// Ends it for good, and lets go of its files. A test may go through hundreds of sandboxes.
    pub(crate) fn close(&self) {
        self.detach();
        self.output().into_iter().for_each(|output| _ = self.last_output.set(output));
        lock(&self.latest).take();
    }

    /// What it has received so far, with the exit status if it has seen the exit.
    pub fn output(&self) -> Result<Output> {
        let Some(job) = self.latest() else {
            return Ok(self.last_output.get().cloned().unwrap_or_else(|| Output::new(None, "", "")));
        };
        match job.result() {
            Some(Ok(reply)) => Ok(reply.without_complaint(status_from_connect(reply))),
            _ => job.output(),
        }
    }

    /// Gives it time to receive the rest of the output of a process that has ended.
    pub fn await_last_output(&self) {
        if let Some(job) = self.latest() {
            Deadline::after(USUAL_LAG).ticks().find(|()| job.result().is_some());
        }
    }
}

/// Where the main process's output is saved as it comes, until the sandbox's evidence is.
pub(super) fn live_file(cli: &RecordingCli, sandbox: &str) -> Option<PathBuf> {
    Some(cli.recorder.folder()?.join(format!("{sandbox}.main.log")))
}

/// A sentence about the exit that `output` shows, or `None` if its status is unknown.
pub(crate) fn describe_exit(output: &Output) -> Option<String> {
    let last_output = quote_under("its last output", &output.text());
    Some(format!("the main process exited with status {}{last_output}", output.status()?))
}

/// The main process's exit status, if the attachment `job` has seen it.
pub fn exit_status(job: &Job) -> Option<i32> {
    status_from_connect(job.result()?.as_ref().ok()?)
}

fn status_from_connect(reply: &Reply) -> Option<i32> {
    upstream::main_status(reply.output.status(), reply.complaint().as_deref())
}
