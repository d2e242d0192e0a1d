//! What this process inherited besides its environment, and must respect or pass on to the user's command.

#![expect(unsafe_code, reason = "std can neither read a signal's action nor set a child's limits")]

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_harness_core::util::open_files;

static OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

/// Raises the limit on open files, for this process and for the lane's servers.
pub fn raise_open_files() {
    OPEN_FILES.get_or_init(|| getrlimit(Resource::Nofile));
    open_files::raise_limit();
}

/// Gives `command` the limit on open files that it would have had without us.
pub fn restore_open_files(command: &mut Command) {
    if let Some(&limit) = OPEN_FILES.get() {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    }
}

/// Whether `signal` is being ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes are a valid action, and with no new action the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
