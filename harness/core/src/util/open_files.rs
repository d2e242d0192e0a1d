//! The limit on open files.
//!
//! Each running test holds some dozens: its watches, its evidence and its commands' output. A shell's soft limit may
//! be as low as 256, which a suite reaches on a machine with many cores.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses more.
const WANTED: u64 = 10_240;

/// Raises this process's soft limit, as far as the hard one allows.
pub fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED, |maximum| maximum.min(WANTED));
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
