//! The user's command, from its start to its exit status.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::deadline::Deadline;
use signal_hook::consts::{SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use wait_timeout::ChildExt;

use super::relay::Relay;
use sandbox_e2e_host::inherited;
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::reaper::Reaper;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Longer than the ten seconds that nextest gives its own tests.
const GRACE: Duration = Duration::from_secs(15);

/// How long a command on a terminal has to act on the Ctrl-C that it got by itself.
const TERMINAL_GRACE: Duration = Duration::from_secs(2);

/// How long what a command has started may take to finish after it. bats, for one, writes its report then.
pub const TRAILING: Duration = Duration::from_secs(3);

/// Runs `command` until it ends or the run is stopped, and returns its status as a shell would.
/// An error from `check_lane` stops the run.
pub fn run(
    environment: &Environment,
    command: &[OsString],
    relay: &Relay,
    mut check_lane: impl FnMut() -> Result<()>,
) -> Result<u8> {
    interrupt::check()?;
    let mut process = environment.command(&command[0]);
    relay.attach(process.args(&command[1..]))?;
    inherited::restore_open_files(&mut process);

    // Only the foreground group may use the terminal, so there the command stays in ours.
    // Elsewhere it gets a group, and whatever it leaves running goes with that.
    let terminal = std::fs::File::open("/dev/tty").ok().and_then(|terminal| rustix::termios::tcgetpgrp(terminal).ok());
    let group = (terminal != Some(getpgrp())).then(Reaper::ending_its_group).transpose()?;
    group.iter().for_each(|group| _ = group.enlist(&mut process));
    // These are meant for the command: nextest, for one, shows its running tests on SIGUSR1.
    let mut passed_on = Signals::new([SIGUSR1, SIGUSR2])?;
    let mut child = process.spawn().with_context(|| format!("could not run {}", command[0].display()))?;
    let pid = Pid::from_child(&child);
    let _reaper = group.is_none().then(|| Reaper::ending(pid)).transpose()?;
    let send =
        |signal| group.as_ref().map_or_else(|| _ = kill_process(pid, signal), |group| group.signal_group(signal));

    let mut escalation = None;
    let mut next = Deadline::after(Duration::ZERO);
    loop {
        if let Some(status) = child.wait_timeout(POLL_INTERVAL)? {
            if let Some(group) = group.filter(|_| interrupt::reason().is_none()) {
                group.end_group_within(TRAILING)?;
            }
            return Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8);
        }
        passed_on.pending().filter_map(Signal::from_named_raw).for_each(|signal| _ = kill_process(pid, signal));
        if let Err(error) = check_lane() {
            interrupt::stop(Interrupted::Because(format!("{error:#}")));
        }
        if let Some(reason) = interrupt::reason().filter(|_| next.passed()) {
            let (signal, patience) = escalation
                .get_or_insert_with(|| steps(reason, group.is_none()).into_iter())
                .next()
                .context("the command survived SIGKILL")?;
            signal.into_iter().for_each(send);
            next = Deadline::after(patience);
        }
    }
}

/// The signals that end the command, each with how long it is given.
fn steps(reason: &Interrupted, on_terminal: bool) -> Vec<(Option<Signal>, Duration)> {
    let polite = match reason {
        // A second SIGINT would make nextest kill its tests at once.
        Interrupted::By(Signal::INT) if on_terminal => vec![(None, TERMINAL_GRACE), (Some(Signal::TERM), GRACE)],
        Interrupted::By(signal) => vec![(Some(*signal), GRACE)],
        Interrupted::Because(_) => vec![(Some(Signal::TERM), GRACE)],
    };
    [polite, vec![(Some(Signal::KILL), GRACE)]].concat()
}
