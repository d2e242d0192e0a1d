//! A pseudo-terminal, for a child that behaves differently when a person is watching.

use std::fs::File;
use std::io;

use rustix::fs::{Mode, OFlags};
use rustix::pty;

/// Opens a terminal. Returns our end, whose reads never block, and the child's end.
pub fn open() -> io::Result<(File, File)> {
    let ours = rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    pty::grantpt(&ours)?;
    pty::unlockpt(&ours)?;
    rustix::fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    Ok((ours.into(), theirs.into()))
}
