//! Small tools that know nothing about sandboxes: deadlines, child processes, threads and text.

pub mod clock;
pub mod deadline;
pub mod last_panic;
pub mod notices;
pub mod open_files;
pub mod process;
pub mod redact;
pub mod text;
pub mod threads;
pub mod yaml;

use std::fmt;
use std::io::Write;

/// Tells the user of something that does not fail the test.
pub fn warn(message: impl fmt::Display) {
    // `eprintln!` panics on a closed pipe, which must not abort a destructor that is unwinding.
    let message = redact::redact(&message.to_string());
    tracing::warn!("{message}");
    let _ = std::panic::catch_unwind(|| eprintln!("warning: {message}"));
}

/// Prints where a test runner shows it only if the test fails.
pub(crate) fn remark(message: impl fmt::Display) {
    let message = redact::redact(&message.to_string());
    let _ = std::panic::catch_unwind(|| eprintln!("{message}"));
}

/// Prints past libtest's capture, which would hide a passing test's output.
pub(crate) fn announce(message: impl fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{}", redact::redact(&message.to_string()));
}
