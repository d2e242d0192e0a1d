//! The end of the test process. It records the status that the test runner gave, and overrules a
//! status of 0 after a leak: `#[should_panic]` or an ignored error can hide the test's own failure.

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use crate::model::timeline::What;
use crate::store::run_folder::note_exit;
use crate::util::threads::lock;
use crate::util::{announce, notices};
use crate::{Error, Result};

/// The status of a failed libtest binary.
const FAILED: c_int = 101;

static STATE: Mutex<AtExit> = Mutex::new(AtExit { evidence: Vec::new(), removals: Vec::new(), leaks: Vec::new() });

/// The id of the process that has set the hook. A child that it forks inherits the hook too.
static OWNER: OnceLock<u32> = OnceLock::new();

static MAIN_THREAD: OnceLock<usize> = OnceLock::new();
static RUNNING_BODIES: AtomicUsize = AtomicUsize::new(0);

struct AtExit {
    /// The folder of each attempt.
    evidence: Vec<PathBuf>,
    removals: Vec<Box<dyn FnOnce() -> Result<()> + Send>>,
    leaks: Vec<String>,
}

#[expect(unsafe_code, reason = "std has no way to run code at exit")]
mod c {
    use super::{c_int, c_void};

    unsafe extern "C" {
        #[cfg(target_env = "gnu")]
        pub(crate) safe fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        #[cfg(not(target_env = "gnu"))]
        pub(crate) safe fn atexit(hook: extern "C" fn()) -> c_int;
        pub(crate) safe fn pthread_self() -> usize;
        pub(crate) safe fn _exit(status: c_int) -> !;
    }
}

#[ctor::ctor(unsafe)]
fn note_main_thread() {
    MAIN_THREAD.get_or_init(|| c::pthread_self());
}

/// Marks a test's body as running until this is dropped. A test runner may run that on its main thread.
pub struct RunningBody(());

impl RunningBody {
    pub fn begin() -> Self {
        RUNNING_BODIES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for RunningBody {
    fn drop(&mut self) {
        RUNNING_BODIES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Whether a test is ending the process. A test runner does that from its main thread, once its tests have ended.
fn is_early() -> bool {
    MAIN_THREAD.get() != Some(&c::pthread_self()) || RUNNING_BODIES.load(Ordering::Relaxed) > 0
}

/// Sets the hook, which then also writes to the timeline in `evidence`.
pub(crate) fn watch(evidence: Option<&Path>) {
    lock(&STATE).evidence.extend(evidence.map(Path::to_owned));
    OWNER.get_or_init(|| {
        set_hook();
        std::process::id()
    });
}

/// Makes the process fail, whatever its tests go on to do.
pub(crate) fn note_leak(leak: String) {
    lock(&STATE).leaks.push(leak);
}

/// Runs `removal` once the tests have ended. Its error fails the process.
pub(crate) fn defer(removal: impl FnOnce() -> Result<()> + Send + 'static) {
    lock(&STATE).removals.push(Box::new(removal));
}

#[cfg(target_env = "gnu")]
fn set_hook() {
    extern "C" fn hook(status: c_int, _: *mut c_void) {
        at_exit(Some(status));
    }
    c::on_exit(hook, std::ptr::null_mut());
}

/// Only glibc tells a hook the status.
#[cfg(not(target_env = "gnu"))]
fn set_hook() {
    extern "C" fn hook() {
        at_exit(None);
    }
    c::atexit(hook);
}

/// Each gets a thread, because this one has lost its thread-local values by now.
fn run_removals() -> Vec<Error> {
    let removals = std::mem::take(&mut lock(&STATE).removals);
    let threads = Vec::from_iter(removals.into_iter().map(std::thread::spawn));
    threads.into_iter().filter_map(|thread| thread.join().ok()?.err()).collect()
}

fn at_exit(status: Option<c_int>) {
    if OWNER.get() != Some(&std::process::id()) {
        return;
    }
    let is_early = is_early();
    // If a test has called `exit`, the watchdog has evidence to save first.
    let leaks = if !is_early && matches!(status, None | Some(0 | FAILED)) { run_removals() } else { Vec::new() };
    leaks.iter().for_each(|leak| announce(format_args!("error: {leak}")));
    let state = lock(&STATE);
    let exit = if is_early { What::ExitedEarly } else { What::Exited { status } };
    state.evidence.iter().for_each(|folder| note_exit(folder, exit.clone()));
    let problems = [state.leaks.clone(), notices::unreported_losses()].concat();
    if !(problems.is_empty() && leaks.is_empty()) && status.is_none_or(|status| status == 0) {
        problems.iter().for_each(|problem| announce(format_args!("error: {problem}")));
        c::_exit(FAILED);
    }
}
