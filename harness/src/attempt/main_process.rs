//! A sandbox's main process: its output and its exit status.
//!
//! OpenShell 0.0.111 gives the output only to `sandbox connect`, and only while the process runs. So
//! the harness keeps such an attachment open in the background. The status comes from the gateway's
//! record (0.1 and later), from that attachment, or from the Pod.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use super::background::{AS_LONG_AS_NEEDED, Job};
use super::sandbox::TrackedSandbox;
use crate::clients::cli::Reply;
use crate::model::error::Complaint;
use crate::util::deadline::Deadline;
use crate::util::process::quote_under;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Output, Record, Result};

/// How long the attachment and the Pod's status usually lag behind the gateway's phase, at most.
pub(crate) const USUAL_LAG: Duration = Duration::from_secs(5);

/// How long they may lag on a busy node. This is waited for only where an exit is the likely cause.
pub(crate) const LONGEST_LAG: Duration = Duration::from_secs(60);

/// The container in which the supervisor runs the main process, and exits with its status.
const MAIN_CONTAINER: &str = "agent";

/// The latest attachment to the main process.
#[derive(Default)]
pub(crate) struct Attachment(Mutex<Option<Arc<Job>>>);

impl Attachment {
    pub(crate) fn latest(&self) -> Option<Arc<Job>> {
        lock(&self.0).clone()
    }

    /// Ends it, so that a stop or a removal is not taken for the main process's own exit.
    pub(crate) fn detach(&self) {
        self.latest().inspect(|job| job.stop());
    }
}

impl TrackedSandbox {
    /// Attaches to the main process, unless an attachment is open. Output is replayed from its start.
    ///
    /// The call is not recorded: it is the harness's, and must not count as the test's last call.
    pub(crate) fn attach(&self) -> Result<Arc<Job>> {
        let mut latest = lock(&self.attachment.0);
        // Just after an exit the gateway still says Ready, and a new attachment would lose the last output.
        let just_exited = |job: &Job| exit_status(job).is_some() && job.ended_ago() < Some(USUAL_LAG);
        if let Some(job) =
            latest.as_ref().filter(|job| !job.is_stopped() && (job.result().is_none() || just_exited(job)))
        {
            return Ok(Arc::clone(job));
        }
        let cancel = Cancel::default();
        let cli = self.cli().client.by(Deadline::after(AS_LONG_AS_NEEDED)).until(cancel.clone());
        let mut call = cli.prepare(["sandbox", "connect", &self.name]).spawn()?;
        let job = self.context.jobs.add(call.line.clone(), call.process.files(), cancel, move || call.finish());
        Ok(Arc::clone(latest.insert(job)))
    }

    /// What the attachment has received so far, with the exit status if it has seen the exit.
    pub(crate) fn attached_output(&self) -> Result<Option<Output>> {
        let Some(job) = self.attachment.latest() else { return Ok(None) };
        match job.result() {
            Some(Ok(reply)) => Ok(Some(reply.without_complaint(status_from_connect(reply)))),
            _ => job.output().map(Some),
        }
    }

    /// Gives the attachment time to receive the rest of the output of a process that has ended.
    pub(crate) fn await_last_output(&self) {
        if let Some(job) = self.attachment.latest() {
            Deadline::after(USUAL_LAG).ticks().find(|()| job.result().is_some());
        }
    }

    /// The output and status of a main process that has ended, as far as they can be had. The Pod
    /// gets up to `lag` to report the status.
    pub(crate) fn final_output(&self, record: &Record, lag: Duration) -> Output {
        self.await_last_output();
        let seen = self.attached_output().ok().flatten().unwrap_or_else(|| Output::new(None, "", ""));
        let status = record.exit_code.or(seen.status()).or_else(|| self.status_from_pod(lag));
        Output::new(status, seen.stdout_bytes(), seen.stderr_bytes())
    }

    /// Adds the main process's end to the error of a CLI call, if that is why the call failed.
    pub(crate) fn blame_main_process(&self, mut error: Error) -> Error {
        let Error::Command { message, complaint, .. } = &mut error else { return error };
        let lag = if *complaint == Complaint::MainProcessEnded { LONGEST_LAG } else { USUAL_LAG };
        if let Ok(Some(record)) = self.find_record(&self.cli().by(Deadline::after(lag)))
            && record.phase.is_terminal()
            && let Some(exit) = describe_exit(&self.final_output(&record, lag))
        {
            *message = format!("{message}\n{exit}");
        }
        error
    }

    fn status_from_pod(&self, lag: Duration) -> Option<i32> {
        let deadline = Deadline::after(lag);
        let resource = self.resource(deadline).ok()??;
        for () in deadline.ticks() {
            let pods = self.pods(&resource, deadline).ok()?;
            let state = &pods.iter().find_map(main_container)?["state"];
            // The kubelet reports an exit after the gateway does, and a quick one before it reports the start.
            let is_starting =
                matches!(state["waiting"]["reason"].as_str(), Some("PodInitializing" | "ContainerCreating"));
            if state["running"].is_null() && !is_starting {
                return state["terminated"]["exitCode"].as_i64()?.try_into().ok();
            }
        }
        None
    }
}

/// A sentence about the exit that `output` shows, or `None` if its status is unknown.
pub(crate) fn describe_exit(output: &Output) -> Option<String> {
    let last_output = quote_under("its last output", &output.text());
    Some(format!("the main process exited with status {}{last_output}", output.status()?))
}

/// The main process's exit status, if the attachment `job` has seen it.
pub(crate) fn exit_status(job: &Job) -> Option<i32> {
    status_from_connect(job.result()?.as_ref().ok()?)
}

fn main_container(pod: &Value) -> Option<&Value> {
    pod["status"]["containerStatuses"].as_array()?.iter().find(|container| container["name"] == MAIN_CONTAINER)
}

/// `connect` runs ssh, which exits with the main process's status, or with 255 for its own errors.
fn status_from_connect(reply: &Reply) -> Option<i32> {
    if reply.output.success() {
        return Some(0);
    }
    let complaint = reply.complaint()?;
    let (_, status) = complaint.split_once("ssh exited with status exit status: ")?;
    status.trim().parse().ok().filter(|status| *status != 255)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_of_ssh_or_the_gateway_is_not_the_main_processs_status() {
        let status = |code, stderr: &str| {
            status_from_connect(&Reply { line: String::new(), output: Output::new(Some(code), "", stderr) })
        };
        assert_eq!(status(0, ""), Some(0));
        assert_eq!(status(1, "boom\nError:   × ssh exited with status exit status: 7\n\n"), Some(7));
        assert_eq!(status(1, "Error:   × ssh exited with status exit status: 255\n\n"), None);
        assert_eq!(status(1, "Error:   × sandbox not found\n\n"), None);
    }
}
