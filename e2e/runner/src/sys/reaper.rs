//! Making sure that nothing outlives this process, even after SIGKILL.
//!
//! A reaper is a shell that waits for end of file on a pipe from this process, and then acts.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

/// It leads a process group. Dropping it kills that group, and with it the shell, before it acts.
pub struct Reaper(Child);

impl Reaper {
    /// For servers, which join its group.
    pub fn killing_its_group() -> Result<Self> {
        Self::new("kill -s KILL 0", "")
    }

    /// For a test runner, which gets a moment to stop its tests: those have groups of their own.
    pub fn ending_its_group() -> Result<Self> {
        Self::new("kill -s TERM 0; sleep 2; kill -s KILL 0", "")
    }

    /// For a process that has to stay in the terminal's group.
    pub fn ending(process: Pid) -> Result<Self> {
        Self::new(r#"kill -s TERM "$1""#, process.as_raw_pid().to_string())
    }

    /// For a scratch folder. The pause lets the servers that write there die first.
    pub fn removing(folder: &Path) -> Result<Self> {
        Self::new(r#"sleep 1; rm -rf -- "$1""#, folder)
    }

    fn new(action: &str, argument: impl AsRef<OsStr>) -> Result<Self> {
        let script = format!("PATH=$PATH:/usr/bin:/bin; trap '' HUP INT TERM; echo; read -r _; {action}");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, "sandbox-e2e-reaper"]).arg(argument).process_group(0);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let mut reaper = Self(spawned.context("could not run /bin/sh")?);
        // Only once the trap is set may its group be signalled.
        std::io::Read::read_exact(reaper.0.stdout.as_mut().context("no pipe")?, &mut [0])?;
        Ok(reaper)
    }

    /// Puts `command` into its group.
    pub fn enlist<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(Pid::from_child(&self.0).as_raw_pid())
    }

    pub fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        let _ = self.0.wait();
    }
}
