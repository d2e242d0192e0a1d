//! Names OpenShell's defect "a lost exit status" in the failure of a scenario that shows its signs.
//!
//! Any short process in a sandbox can meet that defect, so every scenario goes through [`name_if_seen`].

use sandbox_harness::{Error, Output, Result};

/// The status that the supervisor reports in place of one that it has lost.
const SUBSTITUTE: Option<i32> = Some(1);

const DEFECT: &str = "unless the output above gives another cause, this is OpenShell 0.0.111's defect \"a lost exit \
                      status\": its supervisor can lose the status of a process that exits at once, and then reports \
                      status 1 or hangs (docs/openshell-defects.md)";

/// `error`, with the defect named below it.
pub fn name(error: &Error) -> Error {
    Error::Failed(format!("{error}\n{DEFECT}"))
}

/// Names the defect if `error` is status 1 from a process in a sandbox: a command, or the `tar` of a file transfer.
pub fn name_if_seen(error: Error) -> Error {
    let Error::Command { command, status: SUBSTITUTE, message, .. } = &error else { return error };
    let is_from_sandbox = command.contains(" sandbox exec ") || message.contains("exited with status exit status: 1");
    if is_from_sandbox { name(&error) } else { error }
}

/// Fails unless a command in a sandbox exited with the `expected` status.
pub fn expect_status(output: &Output, expected: i32) -> Result<()> {
    if output.status() == Some(expected) {
        return Ok(());
    }
    let error = Error::Failed(format!("expected status {expected}: {output:?}"));
    Err(if output.status() == SUBSTITUTE { name(&error) } else { error })
}
