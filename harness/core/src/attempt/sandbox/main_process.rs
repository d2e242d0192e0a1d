//! How a sandbox's main process ended. The status comes from the gateway's record (0.1 and later),
//! from the harness's attachment, or from the Pod.

use std::time::Duration;

use super::attachment::{USUAL_LAG, describe_exit};
use super::{TrackedSandbox, objects};
use crate::model::error::Complaint;
use crate::model::pod::{Activity, container_statuses, is_starting};
use crate::model::upstream::MAIN_CONTAINER;
use crate::util::deadline::Deadline;
use crate::{Error, Output, Phase, Record};

/// How long the Pod's status may lag behind the gateway's phase on a busy node. This is waited for only where an exit is the likely cause.
pub const LONGEST_LAG: Duration = Duration::from_secs(60);

/// The error of a wait for the phase `wanted`, which `record` shows that the sandbox will not reach.
pub fn missed_phase(sandbox: &TrackedSandbox, record: &Record, wanted: Phase) -> Error {
    let detail = how_it_ended(sandbox, record, USUAL_LAG);
    Error::Phase { sandbox: sandbox.name.clone(), wanted, found: record.phase.clone(), detail }
}

/// The same for any other `goal`.
pub fn missed_goal(sandbox: &TrackedSandbox, record: &Record, goal: String, lag: Duration) -> Error {
    let detail = how_it_ended(sandbox, record, lag);
    Error::Ended { sandbox: sandbox.name.clone(), phase: record.phase.clone(), goal, detail }
}

fn how_it_ended(sandbox: &TrackedSandbox, record: &Record, lag: Duration) -> String {
    let output = record.phase.is_terminal().then(|| final_output(sandbox, record, lag));
    output.as_ref().and_then(describe_exit).unwrap_or_default()
}

/// The output and status of a main process that has ended, as far as they can be had. The Pod
/// gets up to `lag` to report the status.
pub fn final_output(sandbox: &TrackedSandbox, record: &Record, lag: Duration) -> Output {
    sandbox.attachment.await_last_output();
    let seen = sandbox.attachment.output().unwrap_or_else(|_| Output::new(None, "", ""));
    let status = record.exit_code.or(seen.status()).or_else(|| status_from_pod(sandbox, lag));
    Output::new(status, seen.stdout_bytes(), seen.stderr_bytes())
}

/// Adds the main process's end to the error of a CLI call, if that is why the call failed.
pub fn blame(sandbox: &TrackedSandbox, mut error: Error) -> Error {
    let Error::Command { message, complaint, .. } = &mut error else { return error };
    let lag = if *complaint == Complaint::MainProcessEnded { LONGEST_LAG } else { USUAL_LAG };
    if let Ok(Some(record)) = sandbox.find_record(&sandbox.cli().by(Deadline::after(lag)))
        && record.phase.is_terminal()
        && let Some(exit) = describe_exit(&final_output(sandbox, &record, lag))
    {
        *message = format!("{message}\n{exit}");
    }
    error
}

fn status_from_pod(sandbox: &TrackedSandbox, lag: Duration) -> Option<i32> {
    let deadline = Deadline::after(lag);
    let resource = objects::typed_resource(sandbox, deadline).ok()??;
    for () in deadline.ticks() {
        let pods = objects::typed_pods(sandbox, &resource, deadline).ok()?;
        let main = pods.iter().flat_map(container_statuses).find(|container| container.name == MAIN_CONTAINER)?;
        // The kubelet reports an exit after the gateway does, and a quick one before it reports the start.
        match Activity::of(main)? {
            Activity::Terminated(ended) => return Some(ended.exit_code),
            Activity::Waiting(waiting) if !is_starting(waiting) => return None,
            Activity::Waiting(_) | Activity::Running => {}
        }
    }
    None
}
