//! Small tools that know nothing about sandboxes: deadlines, child processes, threads and text.

pub(crate) mod deadline;
pub(crate) mod process;
pub(crate) mod redact;
pub(crate) mod tether;
pub(crate) mod text;
pub(crate) mod threads;

use std::fmt;

/// Tells the user of something that does not fail the test.
pub(crate) fn warn(message: impl fmt::Display) {
    tracing::warn!("{message}");
    // `eprintln!` panics on a closed pipe, which must not abort a destructor that is unwinding.
    let message = message.to_string();
    let _ = std::panic::catch_unwind(|| eprintln!("warning: {message}"));
}
