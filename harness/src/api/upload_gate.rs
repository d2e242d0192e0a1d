//! Holding a main process back until its files have arrived. OpenShell can upload only to a sandbox that runs.

use std::ffi::OsString;
use std::time::Duration;

use sandbox_harness_core::clients::cli::words;

use super::guard::SandboxGuard;
use crate::Result;

/// In the sandbox's working folder. That outlasts a restart, so the main process is held back only once.
const MARKER: &str = ".sandbox-e2e-uploaded";

/// A main process that waits up to `patience` for [`open`], and then becomes `command`.
pub(super) fn hold(command: Vec<OsString>, patience: Duration) -> Vec<OsString> {
    let script = format!(
        "tries={}; until [ -e {MARKER} ]; do [ $((tries -= 1)) -gt 0 ] || \
         {{ echo the uploads did not arrive >&2; exit 1; }}; sleep 0.1; done; exec \"$@\"",
        patience.as_secs().min(u32::MAX.into()) * 10 + 10
    );
    [words(["sh", "-c", &script, "after-uploads"]), command].concat()
}

/// Lets the main process start.
pub(super) async fn open(guard: &SandboxGuard) -> Result<()> {
    match guard.exec(["touch", MARKER]).await {
        // A program that ends at once takes this command's session with it.
        Err(_) if guard.get().await.is_ok_and(|record| record.phase.is_terminal()) => Ok(()),
        result => result.map(drop),
    }
}
