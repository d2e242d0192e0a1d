//! Looking at the processes above this one. Without `/proc`, only the parent can be found.

use std::fs;

use rustix::process::{Pid, getppid, test_kill_process};

/// The process that put `variable`, a `NAME=value`, into this one's environment. That is the parent,
/// unless a wrapper script stands between the two.
pub(crate) fn origin_of(variable: &str) -> Option<u32> {
    let inherited_it = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
    };
    let parent = getppid().map(|pid| pid.as_raw_pid().unsigned_abs());
    std::iter::successors(parent, |pid| status(*pid, "PPid:")?.parse().ok()).find(|pid| !inherited_it(pid))
}

/// A process that nobody has waited for yet has ended too.
pub fn has_ended(pid: u32) -> bool {
    pid.try_into().ok().and_then(Pid::from_raw).is_none_or(|pid| test_kill_process(pid).is_err())
        || status(pid, "State:").is_some_and(|state| state.starts_with('Z'))
}

fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().into()))
}
