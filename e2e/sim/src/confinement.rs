//! Keeps a sandbox's processes from changing the user's files, with Landlock.
//!
//! This guards against a test's mistakes, and is no boundary against hostile code: a process can still read every
//! file, use the network, and change a file's mode and times.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::behaviour::variable;

const OPT_IN: &str = "SANDBOX_SIM_UNCONFINED";

/// Whether this kernel has Landlock, and lets this process use it.
pub fn is_available() -> bool {
    on_own_thread(|| restrict_thread(&[])).unwrap_or(false)
}

/// Fails if nothing would confine a user's own commands, unless they have agreed to that.
pub fn check() -> Result<()> {
    let has_opted_in = variable(OPT_IN).is_some_and(|value| ["1", "true", "yes"].contains(&&*value.to_lowercase()));
    ensure!(
        has_opted_in || is_available(),
        "the local lane runs a sandbox's commands on this machine, and this kernel has no Landlock to keep them from \
         changing your files\n  use --lane kind; or, if you trust every command that your tests run, set {OPT_IN}=1"
    );
    Ok(())
}

/// Runs `job` where it, and every process that it starts, can write only within `folders`.
pub(crate) fn within<T: Send>(folders: &[&Path], job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| restrict_thread(folders).and_then(|_| job()))
}

/// A restriction holds for the thread that makes it, and for what that starts.
fn on_own_thread<T: Send>(job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(job).join()).map_err(|_| anyhow!("a confined thread panicked"))?
}

/// Says whether the kernel enforces the restriction.
#[cfg(target_os = "linux")]
fn restrict_thread(folders: &[&Path]) -> Result<bool> {
    use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules};

    // Python's `multiprocessing` needs `/dev/shm`, and a terminal the two before it.
    const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/ptmx", "/dev/pts", "/dev/shm"];

    let writes = AccessFs::from_write(ABI::V3);
    let allowed = folders.iter().copied().chain(DEVICES.map(Path::new));
    let ruleset = Ruleset::default().handle_access(writes)?.create()?.add_rules(path_beneath_rules(allowed, writes))?;
    Ok(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(not(target_os = "linux"))]
fn restrict_thread(_: &[&Path]) -> Result<bool> {
    Ok(false)
}
