//! Why a run has to stop early: a signal, a lost Lease, or a server that died.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::inherited;

/// A task runner passes on the Ctrl-C that the terminal has already sent. Signals this close count as one.
const ECHO: Duration = Duration::from_millis(400);

static REASON: OnceLock<Interrupted> = OnceLock::new();
static SHIELDED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Debug)]
pub enum Interrupted {
    By(Signal),
    Because(String),
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::By(Signal::INT) => "interrupted by SIGINT",
            Self::By(Signal::HUP) => "interrupted by SIGHUP",
            Self::By(_) => "interrupted by SIGTERM",
            Self::Because(why) => why,
        })
    }
}

impl std::error::Error for Interrupted {}

/// The signals that stop a run. Under `nohup`, SIGHUP stays ignored, for the run's children too.
///
/// A shell ignores SIGINT in every command that a script puts in the background, so that says nothing of the user's wish.
pub fn stop_signals() -> Result<Signals> {
    let hang_up = Some(SIGHUP).filter(|signal| !inherited::is_ignored(*signal));
    Ok(Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?)
}

/// Turns the first signal into a request to stop, and calls `announce`. The second calls `give_up`.
pub fn listen(announce: fn(&Interrupted), give_up: impl Fn() + Send + 'static) -> Result<()> {
    let mut signals = stop_signals()?;
    std::thread::spawn(move || {
        let mut first = None::<Instant>;
        for signal in signals.forever().filter_map(Signal::from_named_raw) {
            match first {
                None => {
                    first = Some(Instant::now());
                    stop(Interrupted::By(signal));
                    announce(&Interrupted::By(signal));
                }
                // A closing terminal may send SIGHUP twice, which is no request to skip the cleanup.
                Some(at) if at.elapsed() < ECHO || signal == Signal::HUP => {}
                Some(_) => give_up(),
            }
        }
    });
    Ok(())
}

/// Asks the run to stop. The first reason stands.
pub fn stop(reason: Interrupted) {
    REASON.get_or_init(|| reason);
}

pub fn reason() -> Option<&'static Interrupted> {
    REASON.get()
}

/// Makes [`check`] succeed from now on, so that teardown runs to its end.
pub fn shield() {
    SHIELDED.store(true, Ordering::Relaxed);
}

/// Fails if the step that is under way should be abandoned.
pub fn check() -> Result<(), Interrupted> {
    reason().filter(|_| !SHIELDED.load(Ordering::Relaxed)).cloned().map_or(Ok(()), Err)
}
