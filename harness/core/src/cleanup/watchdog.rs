//! The watchdog removes what a test process leaves when no `Drop` runs. It is the test binary, run
//! again, and it waits for the test process to end.
//!
//! It has a process group of its own and none of the test's output pipes. Its stdin is a socket to
//! the test, and its stdout is the open ledger, which therefore stays locked until the work is done.
//! It reads the settings when it starts, so that files which go missing later do not stop it.
//!
//! The watchdog of a shared sandbox goes on to wait for the end of the run.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process_group, test_kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use super::backends::Backends;
use super::recovery::recover;
use crate::clients::environment::Environment;
use crate::clients::settings::{Overrides, Settings};
use crate::model::share::Share;
use crate::store::ledger::{Ledger, await_unlocked};
use crate::util::clock;
use crate::util::deadline::Deadline;
use crate::util::notices::{self, Message};
use crate::util::redact::take_notice;
use crate::util::threads::lock;
use crate::{Error, Result};

/// Holds the path of the ledger, and turns the process into a watchdog.
const VARIABLE: &str = "SANDBOX_HARNESS_WATCHDOG";

/// Holds the test's [`Overrides`], as JSON.
const OVERRIDES: &str = "SANDBOX_HARNESS_OVERRIDES";

/// The watchdog's one line to the test, unless it has an error to report.
const READY: &str = "ready";
const STARTUP: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// When this process began.
pub(crate) static PROCESS_BEGAN: LazyLock<SystemTime> = LazyLock::new(clock::now);

/// A test process's handle to its watchdog.
pub(crate) struct Watchdog {
    /// The environment as it was when the settings were read.
    variables: Vec<(OsString, OsString)>,
    settings: Settings,
    process: Mutex<Option<Started>>,
}

struct Started {
    child: Child,
    /// The socket, until the watchdog has said that it is ready.
    starting: Option<UnixStream>,
}

impl Watchdog {
    /// Starts the watchdog now, before a rebuild can replace the binary, but does not wait for it.
    pub(crate) fn start(settings: &Settings, ledger: &Ledger) -> Self {
        let watchdog =
            Self { variables: std::env::vars_os().collect(), settings: settings.clone(), process: Mutex::default() };
        // If this fails, `ensure` tries again and reports the error.
        *lock(&watchdog.process) = watchdog.spawn(ledger).ok();
        watchdog
    }

    /// Returns once a watchdog is ready, replacing one that was killed.
    pub(crate) fn ensure(&self, ledger: &Ledger) -> Result<()> {
        let mut process = lock(&self.process);
        process.take_if(|started| !matches!(started.child.try_wait(), Ok(None)));
        let started = process.take().map_or_else(|| self.spawn(ledger), Ok).and_then(Started::await_ready);
        *process = Some(started.map_err(Error::io("start the watchdog"))?);
        Ok(())
    }

    /// Ends a watchdog whose ledger lists nothing more to do.
    pub(crate) fn dismiss(&self) {
        if let Some(Started { mut child, .. }) = lock(&self.process).take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    /// Starts a further watchdog, for another `ledger`, and returns once that is ready.
    pub(crate) fn start_another(&self, ledger: &Ledger) -> Result<()> {
        self.spawn(ledger).and_then(Started::await_ready).map(drop).map_err(Error::io("start the watchdog"))
    }

    fn spawn(&self, ledger: &Ledger) -> io::Result<Started> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(STARTUP))?;
        ours.set_write_timeout(Some(STARTUP))?;
        // On Linux this is the running binary, even after its file has been replaced or deleted.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0(std::env::args_os().next().unwrap_or_default()).env_clear().envs(self.variables.clone());
        self.settings.environment.apply_to(&mut command);
        command.env(OVERRIDES, serde_json::to_string(&self.settings.overrides)?);
        // No test runner takes this flag, so a binary without the hook cannot run the suite again.
        command.arg("--sandbox-harness-watchdog").env(VARIABLE, &ledger.path).process_group(0);
        let child = command.stdin(OwnedFd::from(theirs)).stdout(ledger.share()?).stderr(Stdio::null()).spawn()?;
        Ok(Started { child, starting: Some(ours) })
    }
}

impl Started {
    fn await_ready(mut self) -> io::Result<Self> {
        let Some(socket) = self.starting.take() else { return Ok(self) };
        let answer = BufReader::new(&socket).lines().next().and_then(io::Result::ok);
        if answer.as_deref() == Some(READY) {
            notices::connect_watchdog(OwnedFd::from(socket).into());
            return Ok(self);
        }
        self.child.kill()?;
        let status = self.child.wait()?;
        Err(io::Error::other(answer.unwrap_or(format!("the test binary, run again, did not answer ({status})"))))
    }
}

/// Runs before `main`, which belongs to the test runner and cannot be changed.
#[ctor::ctor(unsafe)]
fn before_main() {
    LazyLock::force(&PROCESS_BEGAN);
    if let Some(ledger) = Environment::default().path(VARIABLE) {
        std::process::exit(i32::from(serve(&ledger).is_err()));
    }
}

fn serve(ledger: &Path) -> io::Result<()> {
    // Rust ignores SIGPIPE only from `main` on. The others come when a CI job signals every process.
    for signal in [SIGPIPE, SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut environment = Environment::default();
    environment.unset(VARIABLE);
    let overrides = serde_json::from_str(&environment.text(OVERRIDES).unwrap_or_default())?;
    let backends = match Settings::with(Overrides { environment, ..overrides }).and_then(Backends::new) {
        Ok(backends) => backends,
        Err(error) => return writeln!(socket, "{error}"),
    };
    let ledger =
        Arc::new(Ledger::inherit(&backends.ledgers, ledger, File::from(io::stdout().as_fd().try_clone_to_owned()?)));
    let test = ledger.contents().map_err(io::Error::other)?.and_then(|contents| contents.process);
    std::env::set_current_dir("/")?;
    // The test may have ended already, and its ledger still has to be closed.
    let _ = writeln!(socket, "{READY}");

    await_end_of(test, socket);
    if let Some(share) = ledger.contents().ok().flatten().and_then(|contents| contents.share).filter(Share::is_decided)
    {
        await_end_of_run(&backends, &ledger, &share);
    }
    let _ = ledger.restore_if_deleted();
    backends.report_to_run();
    clean_up(backends, Arc::clone(&ledger));

    notices::running_calls().into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    ledger.unlock();
    // Our own group may hold a credential plugin that never answered.
    Ok(kill_process_group(getpid(), Signal::KILL)?)
}

/// Takes in the test's messages until the test process has ended.
fn await_end_of(test: Option<Pid>, socket: UnixStream) {
    let (open, closed) = mpsc::channel::<()>();
    thread::spawn(move || {
        for line in BufReader::new(socket).lines().map_while(io::Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Message::Notice(notice)) => take_notice(notice),
                Ok(message) => notices::publish(message),
                Err(_) => {}
            }
        }
        drop(open);
    });
    // The socket closes with the test, unless the test has forked a child that lives on. Then the
    // watchdog's parent changes, and one more wait lets the last messages arrive.
    let mut is_orphan = false;
    while closed.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) && !is_orphan {
        is_orphan = getppid() != test;
    }
}

/// The run sets no limit here, as the test sets none above.
fn await_end_of_run(backends: &Backends, ledger: &Ledger, share: &Share) {
    // The test's own watchdog ends its calls. By the end of the run, their ids may have been reused.
    notices::running_calls()
        .into_iter()
        .for_each(|group| notices::publish(Message::Ended { group: group.as_raw_pid() }));
    while !share.until.has_come() {
        let _ = ledger.restore_if_deleted();
        thread::sleep(CHECK_INTERVAL);
    }
    // The watchdog of a test that was killed needs the sandbox for its evidence.
    let deadline = Deadline::after(backends.settings.step_timeout() * 2);
    for other in backends.ledgers.read_open(Some(&ledger.path)).unwrap_or_default() {
        if other.attempts.values().any(|attempt| !attempt.ended && attempt.uses.contains(&ledger.path)) {
            await_unlocked(&other.path, deadline);
        }
    }
}

/// Runs the recovery, for at most twice the delete timeout. The test's CLI calls run on meanwhile,
/// because a create that is killed can still take effect, and then nothing would show when.
fn clean_up(backends: Backends, ledger: Arc<Ledger>) {
    let deadline = Deadline::after(backends.settings.delete_timeout * 2);
    let (cli, cluster) = (backends.settings.cli().ok(), backends.cluster.clone());
    // A throwaway lane takes its CLI and its API server with it, and then nothing is left to remove.
    let lane_is_gone = || {
        cli.as_ref().is_none_or(|cli| !cli.exists())
            && cluster.as_ref().is_none_or(|cluster| !cluster.by(Deadline::after(Duration::from_secs(1))).is_ready())
    };
    let (working, done) = mpsc::channel();
    thread::spawn(move || working.send(recover(&backends, &ledger)).is_ok());
    while matches!(done.recv_timeout(CHECK_INTERVAL), Err(RecvTimeoutError::Timeout))
        && !deadline.passed()
        && !lane_is_gone()
    {
        // A group is forgotten as soon as it ends, so that a reused id is never killed.
        for group in notices::running_calls().into_iter().filter(|group| test_kill_process_group(*group).is_err()) {
            notices::publish(Message::Ended { group: group.as_raw_pid() });
        }
    }
}
