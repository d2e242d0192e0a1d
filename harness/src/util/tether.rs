//! Tells the watchdog which child processes are running, so that it can kill them if this process
//! dies first.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::process::Pid;

use super::threads::lock;

static WATCHDOG: Mutex<Option<UnixStream>> = Mutex::new(None);

/// Sends all further reports to `socket`.
pub(crate) fn report_to(socket: UnixStream) {
    *lock(&WATCHDOG) = Some(socket);
}

/// Marks a process group as running until this is dropped.
pub(crate) struct Tether(Pid);

impl Tether {
    pub(crate) fn new(group: Pid) -> Self {
        report(group.as_raw_pid());
        Self(group)
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        report(-self.0.as_raw_pid());
    }
}

/// A positive id means that the group has started, and a negative one that it has ended.
fn report(id: i32) {
    if let Some(socket) = lock(&WATCHDOG).as_mut() {
        let _ = socket.write_all(format!("{id}\n").as_bytes());
    }
}
