//! Cleans up when this process dies, even by SIGKILL.
//!
//! A reaper is a child that reads from a pipe whose other end this process holds. End of file means that this process
//! is gone, and the reaper then acts. Most are a small shell that signals its target.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::deadline::Deadline;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// It leads a process group. Dropping it kills that group, so that it never acts.
pub struct Reaper(Child);

impl Reaper {
    /// For servers, which join its group.
    pub fn killing_its_group() -> Result<Self> {
        Self::new("kill -s KILL 0")
    }

    /// For a test runner, which gets a moment to stop its tests: those have groups of their own.
    pub fn ending_its_group() -> Result<Self> {
        Self::new("kill -s TERM 0; sleep 2; kill -s KILL 0")
    }

    /// For a process that has to stay in the terminal's group.
    pub fn ending(process: Pid) -> Result<Self> {
        Self::new(&format!("kill -s TERM {}", process.as_raw_pid()))
    }

    /// For a tool with a group of its own. It is killed if it ignores SIGTERM for five seconds.
    pub fn ending_group(group: Pid) -> Result<Self> {
        let send = |signal| format!("kill -s {signal} -- -{}", group.as_raw_pid());
        Self::new(&format!(
            "{}; for _ in 1 2 3 4 5; do sleep 1; {} || exit; done; {}",
            send("TERM"),
            send("0"),
            send("KILL")
        ))
    }

    fn new(action: &str) -> Result<Self> {
        let script = format!("PATH=$PATH:/usr/bin:/bin; trap '' HUP INT TERM; echo; read -r _; {action}");
        let mut command = Command::new("/bin/sh");
        // An exported `SHELLOPTS=errexit` would end the shell at the very `read` that it waits in.
        command.env_clear().envs(Environment::default().text("PATH").map(|path| ("PATH", path)));
        command.args(["-c", &script, "sandbox-e2e-reaper"]).process_group(0);
        Self::start(command.stderr(Stdio::null()))
    }

    /// Runs `command` as a reaper. It must call [`outlive_parent`] before it acts.
    pub fn start(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(pipe()?.0.try_clone()?).stdout(Stdio::piped()).spawn();
        let mut reaper = Self(spawned.with_context(|| format!("could not run {}", command.get_program().display()))?);
        // Its group may be signalled only once it ignores signals.
        reaper.0.stdout.as_mut().context("no pipe")?.read_exact(&mut [0]).context("a reaper did not start")?;
        Ok(reaper)
    }

    pub fn is_waiting(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// Puts `command` into its group.
    pub fn enlist<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.process_group(Pid::from_child(&self.0).as_raw_pid())
    }

    pub fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }

    /// Gives the rest of its group `grace` to end, and then kills what is left.
    pub fn end_group_within(mut self, grace: Duration) -> Result<()> {
        let group = Pid::from_child(&self.0);
        // The group is never empty while this reaper is in it, so one outside takes over.
        let _outside = Self::ending_group(group)?;
        self.0.kill().and_then(|()| self.0.wait())?;
        Deadline::after(grace).ticks().find(|()| test_kill_process_group(group).is_err());
        Ok(())
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        let _ = self.0.wait();
    }
}

/// In a reaper: returns once the process that started it has died. A signal for all of a job's processes must not end
/// the one that cleans up after them, so this leaves that session and ignores them.
pub fn outlive_parent() -> Result<()> {
    rustix::process::setsid().context("could not start a new session")?;
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    writeln!(io::stdout())?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}

fn pipe() -> io::Result<&'static (PipeReader, PipeWriter)> {
    static PIPE: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();
    match PIPE.get() {
        Some(pipe) => Ok(pipe),
        None => io::pipe().map(|pipe| PIPE.get_or_init(|| pipe)),
    }
}
