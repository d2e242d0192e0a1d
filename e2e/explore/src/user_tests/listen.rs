//! Running a command, and answering the tests in it.

use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;
use sandbox_e2e_host::reaper::Reaper;
use sandbox_harness_core::clients::control::{self, Control};
use sandbox_harness_core::model::faults::exploring::{EXPLORER_VARIABLE, Instruction, Report, Said, TestProcess};
use sandbox_harness_core::store::run_folder::Header;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::json;
use wait_timeout::ChildExt;

use crate::probe_set::ProbeSet;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Longer than the ten seconds that nextest gives its own tests.
const GRACE: Duration = Duration::from_secs(12);

/// A test that has introduced itself.
pub struct Test {
    pub header: Header,
    pub process: TestProcess,
}

/// Runs `command` until it ends. If it has to be stopped, its tests' watchdogs remove their sandboxes.
pub fn run(
    mut command: Command,
    probes: &ProbeSet,
    deadline: Deadline,
    answer: impl Fn(&Arc<Test>, Report) -> Instruction + Sync,
) -> Result<ExitStatus> {
    // Only this user can enter it.
    let folder = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
    let listener = Control::listen(folder.path())?;
    listener.set_nonblocking(true)?;
    std::thread::scope(|scope| {
        // Dropping this ends whatever the command leaves running, and so closes every connection.
        let group = Reaper::ending_its_group()?;
        let spawned = group.enlist(command.env(EXPLORER_VARIABLE, folder.path())).stdin(Stdio::null()).spawn();
        let mut child = spawned.with_context(|| format!("could not run {}", command.get_program().display()))?;
        while !probes.is_cancelled() && !deadline.passed() {
            for stream in listener.incoming().map_while(Result::ok) {
                scope.spawn(|| converse(stream, &answer));
            }
            if let Some(status) = child.wait_timeout(POLL_INTERVAL)? {
                return Ok(status);
            }
        }
        group.signal_group(Signal::TERM);
        child.wait_timeout(GRACE)?;
        bail!(deadline.missed(format!("{} to end", command.get_program().display())))
    })
}

fn converse(stream: UnixStream, answer: &(impl Fn(&Arc<Test>, Report) -> Instruction + Sync)) -> Result<()> {
    stream.set_nonblocking(false)?;
    let test = OnceLock::new();
    let reply = |said| match said {
        Said::Greeting(header, process) => {
            test.get_or_init(|| Arc::new(Test { header, process }));
            Ok(json!(Instruction::GoOn))
        }
        Said::Report(report) => Ok(json!(answer(test.get().ok_or("no greeting")?, report))),
    };
    control::serve(stream, reply, || ());
    Ok(())
}
