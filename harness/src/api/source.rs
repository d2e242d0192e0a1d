//! The line of the test that makes a call, for the report.

use std::panic::Location;
use std::path::Path;

pub(super) type SourceLine = Option<&'static Location<'static>>;

/// The caller of the outermost `#[track_caller]` function, unless that is the harness itself.
#[track_caller]
pub(super) fn of_caller() -> SourceLine {
    let caller = Location::caller();
    (Path::new(caller.file()).parent() != Path::new(file!()).parent()).then_some(caller)
}
