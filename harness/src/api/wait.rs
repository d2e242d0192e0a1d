//! A guard's waits. They share one loop, which reads the gateway's record and then checks a goal.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use Progress::{NotYet, Reached};
use sandbox_harness_core::attempt::jobs::Job;
use sandbox_harness_core::attempt::sandbox::attachment::exit_status;
use sandbox_harness_core::attempt::sandbox::main_process::{self, LONGEST_LAG};
use sandbox_harness_core::attempt::sandbox::{TrackedSandbox, objects, startup};
use sandbox_harness_core::clients::cli::logs;
use sandbox_harness_core::model::agreement::is_in_transition;
use sandbox_harness_core::store::run_folder::recording_cli::RecordingCli;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::process::{Lines, quote, quote_under};

use super::condition::{Condition, Kind};
use super::guard::{SandboxGuard, exec_arguments};
use crate::{Error, Phase, Record, Result};

/// The result of one look at a goal.
enum Progress<T> {
    Reached(T),
    /// With what was seen instead. It completes the sentence of a timeout, and starts with `; `.
    NotYet(String),
}

impl SandboxGuard {
    /// Waits for `phase`. Fails at once if the sandbox reaches a terminal phase instead, or goes.
    pub async fn wait_for(&self, phase: Phase) -> Result<Record> {
        self.wait(format!("be {phase}"), None, phase == Phase::Ready, move |sandbox, _, record| match &record.phase {
            found if *found == phase => Ok(Reached(record.clone())),
            found if is_final(found) => Err(main_process::missed_phase(sandbox, record, phase.clone())),
            found => Ok(NotYet(format!("; it is {found}"))),
        })
        .await
    }

    /// Waits for the main process to end. The record has its status in [`Record::exit_code`].
    ///
    /// The phase is then [`Phase::Error`] or [`Phase::Completed`], depending on that status and on
    /// the gateway's version.
    pub async fn wait_for_exit(&self) -> Result<Record> {
        self.wait("end its main process".into(), None, true, |sandbox, cli, record| {
            let lag = longest_lag(cli);
            Ok(if record.phase.is_terminal() {
                let mut ended = record.clone();
                ended.exit_code = main_process::final_output(sandbox, record, lag).status();
                Reached(ended)
            } else {
                NotYet(format!("; it is {}", record.phase))
            })
        })
        .await
    }

    /// Waits until `condition` holds, and returns the line that matched or what the command printed.
    /// For a port and for settling, the text is empty.
    ///
    /// It fails as soon as the main process ends, with [`Error::Ended`]. After a timeout, the error
    /// says what was seen last.
    pub async fn wait_until(&self, condition: Condition) -> Result<String> {
        let Condition { kind, timeout } = condition;
        let mut reader = None;
        self.wait(kind.to_string(), timeout, true, move |sandbox, cli, record| {
            let progress = match &kind {
                Kind::Settled => return is_settled(sandbox, record, cli.client.deadline()),
                Kind::Line(text) => has_printed(sandbox, record, &mut reader, text)?,
                Kind::Log(text) => has_logged(sandbox, cli, text)?,
                _ if record.phase != Phase::Ready => NotYet(format!("; it is {}", record.phase)),
                Kind::Port(port) => listens(sandbox, cli, *port)?,
                Kind::Succeeds(command) => succeeds(sandbox, cli, command)?,
            };
            match progress {
                NotYet(_) if is_final(&record.phase) => {
                    Err(main_process::missed_goal(sandbox, record, kind.to_string(), longest_lag(cli)))
                }
                progress => Ok(progress),
            }
        })
        .await
    }

    /// Calls `look` with each new reading of the record. `goal` completes "waiting for the sandbox to".
    /// A goal that `needs_pod` fails early if the sandbox is seen to be stuck.
    async fn wait<T: Send + 'static>(
        &self,
        goal: String,
        timeout: Option<Duration>,
        needs_pod: bool,
        mut look: impl FnMut(&TrackedSandbox, &RecordingCli, &Record) -> Result<Progress<T>> + Send + 'static,
    ) -> Result<T> {
        let sandbox = Arc::clone(&self.sandbox);
        self.with_cli(move |cli| {
            let deadline = timeout.map_or(cli.client.deadline(), Deadline::after);
            let (cli, mut last_seen) = (cli.by(deadline), String::new());
            let mut wait = || {
                for () in deadline.ticks().take_while(|()| !cli.client.cancel.is_cancelled()) {
                    match sandbox.record(&cli).and_then(|record| look(&sandbox, &cli, &record)) {
                        Ok(Reached(value)) => return Ok(value),
                        Ok(NotYet(seen)) => last_seen = seen,
                        // The deadline cut this look short, so the one before it explains more.
                        Err(Error::Timeout { .. }) => break,
                        Err(Error::Kubernetes { .. }) if deadline.passed() && !last_seen.is_empty() => break,
                        Err(error) => return Err(error),
                    }
                }
                Err(deadline.missed(format!("sandbox {} to {goal}{last_seen}", sandbox.name)).into())
            };
            if needs_pod {
                startup::coming_up(&sandbox, &cli.client.cancel, wait)
            } else {
                wait().map_err(|error| startup::with_causes(&sandbox, error))
            }
        })
        .await
        .inspect_err(|_| self.sandbox.clues().wait_failed())
    }
}

fn is_final(phase: &Phase) -> bool {
    phase.is_terminal() || *phase == Phase::Deleting
}

/// How long a wait gives the Pod to report an exit: no longer than it has left.
fn longest_lag(cli: &RecordingCli) -> Duration {
    cli.client.deadline().remaining().min(LONGEST_LAG)
}

fn is_settled(sandbox: &TrackedSandbox, record: &Record, deadline: Deadline) -> Result<Progress<String>> {
    let phase = &record.phase;
    if is_in_transition(phase) {
        return Ok(NotYet(format!("; it is {phase}")));
    }
    let lack = objects::lack(sandbox, phase, deadline)?;
    Ok(lack.map_or(Reached(String::new()), |lack| NotYet(format!("; the gateway says {phase}, but {lack}"))))
}

/// `reader` keeps the place in the main process's output from one look to the next.
fn has_printed(
    sandbox: &TrackedSandbox,
    record: &Record,
    reader: &mut Option<(Arc<Job>, [Lines; 2])>,
    text: &str,
) -> Result<Progress<String>> {
    if reader.is_none() {
        let job = match record.phase {
            Phase::Ready => Some(sandbox.attach()?),
            _ => sandbox.attachment().latest().filter(|_| record.phase.is_terminal()),
        };
        *reader = job.map(|job| (Arc::clone(&job), job.files.lines()));
    }
    let Some((job, streams)) = reader else { return Ok(NotYet(format!("; it is {}", record.phase))) };
    if record.phase.is_terminal() {
        sandbox.attachment().await_last_output();
    }
    let result = job.result();
    for stream in streams {
        if let Some(line) = stream.find(text, result.is_some()).map_err(Error::io("read the main process's output"))? {
            return Ok(Reached(line));
        }
    }
    // An attachment that ends without the process's status has failed, for example for want of ssh.
    if let Some(result) = result.filter(|_| record.phase == Phase::Ready && exit_status(job).is_none()) {
        result.clone()?.checked().map_err(|error| main_process::blame(sandbox, error))?;
    }
    Ok(NotYet(quote_under("it has printed", &job.files.recent_text()?)))
}

/// The sandbox's log, with each call on the timeline.
pub(super) fn read_log(sandbox: &TrackedSandbox, cli: &RecordingCli) -> Result<String> {
    logs::read(&cli.client, &sandbox.name, |client, arguments| cli.with(|_| client).run(arguments))
}

fn has_logged(sandbox: &TrackedSandbox, cli: &RecordingCli, text: &str) -> Result<Progress<String>> {
    let log = read_log(sandbox, cli)?;
    Ok(match log.lines().find(|line| line.contains(text)) {
        Some(line) => Reached(line.into()),
        None => NotYet(format!("; its last line is: {}", quote(log.lines().last().unwrap_or("(none)")))),
    })
}

fn listens(sandbox: &TrackedSandbox, cli: &RecordingCli, port: u16) -> Result<Progress<String>> {
    // The second file is missing where IPv6 is off, so the exit status does not count.
    let reply = cli.call(exec_arguments(&sandbox.name, ["cat", "/proc/net/tcp", "/proc/net/tcp6"]))?;
    // The sandbox may have ended since its record was read. The next look will say so.
    if let Some(complaint) = reply.complaint() {
        return Ok(NotYet(format!("; the last try: {}", quote(&complaint))));
    }
    if reply.output.stdout().is_empty() {
        return reply.checked().map(|_| NotYet(String::new()));
    }
    let ports = listening_ports(reply.output.stdout());
    Ok(if ports.contains(&port) { Reached(String::new()) } else { NotYet(format!("; it listens on {ports:?}")) })
}

/// Reads the table of `/proc/net/tcp`, in which ports are hexadecimal and state `0A` is LISTEN.
fn listening_ports(table: &str) -> BTreeSet<u16> {
    let port = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", ..] => u16::from_str_radix(local.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    table.lines().filter_map(port).collect()
}

fn succeeds(sandbox: &TrackedSandbox, cli: &RecordingCli, command: &[OsString]) -> Result<Progress<String>> {
    Ok(match cli.call(exec_arguments(&sandbox.name, command))?.checked() {
        Ok(output) => Reached(output.stdout().into()),
        Err(error) => NotYet(format!("; the last try: {error}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listening_sockets_count() {
        let table = "  sl  local_address rem_address   st tx_queue rx_queue\n\
                        0: 0100007F:1F90 00000000:0000 0A 00000000:00000000\n\
                        1: 0100007F:A1B2 0100007F:1F90 01 00000000:00000000\n\
                        0: 00000000000000000000000000000000:0050 00000000000000000000000000000000:0000 0A 0:0\n";
        assert_eq!(listening_ports(table), [80, 8080].into());
    }
}
