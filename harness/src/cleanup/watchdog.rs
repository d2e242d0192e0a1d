//! The watchdog: the test binary run again, to remove what the test leaves when no `Drop` runs.
//!
//! It has a process group of its own and none of the test's output pipes. Its stdin is a socket
//! whose other end only the test holds, so end of file there means that the test is gone. Its
//! stdout is the ledger, which so stays locked until the work is done.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process_group, test_kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGTERM};

use crate::cleanup::backends::Backends;
use crate::cleanup::recovery::recover;
use crate::clients::cli::Cli;
use crate::clients::environment::Environment;
use crate::clients::settings::Settings;
use crate::store::ledger::{Ledger, LedgerContents};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::tether;
use crate::util::threads::lock;
use crate::{Error, Result};

/// Holds the path of the ledger, and turns the process into a watchdog.
const VARIABLE: &str = "SANDBOX_HARNESS_WATCHDOG";

const READY: u8 = 0x06;
const STARTUP: Duration = Duration::from_secs(30);
const GLANCE: Duration = Duration::from_millis(10);

static WATCHDOG: Mutex<Option<Child>> = Mutex::new(None);

/// Makes sure that a watchdog stands behind `ledger`, replacing one that was killed.
pub(crate) fn ensure(settings: &Settings, ledger: &Ledger) -> Result<()> {
    let mut watchdog = lock(&WATCHDOG);
    if !watchdog.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
        *watchdog = Some(start(settings, ledger).map_err(Error::io("start the watchdog"))?);
    }
    Ok(())
}

fn start(settings: &Settings, ledger: &Ledger) -> io::Result<Child> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(STARTUP))?;
    ours.set_write_timeout(Some(Duration::from_secs(1)))?;
    let mut child = (settings.environment.command(std::env::current_exe()?))
        // No test runner takes this flag, so a binary without the hook cannot run the suite again.
        .arg("--sandbox-harness-watchdog")
        .env(VARIABLE, &ledger.path)
        .stdin(OwnedFd::from(theirs))
        .stdout(ledger.share_lock()?)
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let mut answer = [0];
    if ours.read_exact(&mut answer).is_ok() && answer == [READY] {
        tether::report_to(ours);
        return Ok(child);
    }
    child.kill()?;
    Err(io::Error::other(format!("the test binary, run again, did not report for duty ({})", child.wait()?)))
}

/// The only way into a binary whose `main` is libtest's.
#[ctor::ctor(unsafe)]
fn before_main() {
    if let Some(ledger) = Environment::default().path(VARIABLE) {
        std::process::exit(i32::from(serve(ledger).is_err()));
    }
}

fn serve(ledger: PathBuf) -> io::Result<()> {
    // Rust ignores SIGPIPE only from `main` on. The others come when a CI job signals every process.
    for signal in [SIGPIPE, SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.write_all(&[READY])?;

    let mut calls = HashSet::new();
    for message in
        io::BufReader::new(socket).lines().map_while(io::Result::ok).filter_map(|line| line.parse::<i32>().ok())
    {
        if message > 0 {
            calls.insert(message)
        } else {
            calls.remove(&-message)
        };
    }

    // The calls run on for now: a create that still holds its lock is one that may yet land.
    let mut calls: Vec<_> = calls.into_iter().filter_map(Pid::from_raw).collect();
    let mut environment = Environment::default();
    environment.unset(VARIABLE);
    let settings = Settings::read(environment).map_err(io::Error::other)?;
    let deadline = Deadline::after(settings.delete_timeout * 2);
    let folder = ledger.parent().map(Path::to_owned).unwrap_or_default();
    let work = thread::spawn(move || clean_up(settings, &ledger));
    // The folder goes when a throwaway cluster does, and then there is nothing left to remove.
    while !work.is_finished() && !deadline.passed() && folder.exists() {
        thread::sleep(GLANCE);
        // Forgetting a group as soon as it ends keeps a reused id from being killed.
        calls.retain(|group| test_kill_process_group(*group).is_ok());
    }
    // Our own group comes last. It may hold a credential plugin that never answered.
    for group in calls.into_iter().chain([getpid()]) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Ok(())
}

fn clean_up(settings: Settings, ledger: &Path) -> Result<()> {
    let Some(book) = LedgerContents::read(ledger)? else { return Ok(()) };
    let cli = RecordingCli::outside_any_test(Cli::new(&settings)?);
    recover(&Backends::new(settings)?, &cli, book)
}
