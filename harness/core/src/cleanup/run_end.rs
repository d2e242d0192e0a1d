//! Telling when a run is over, which is when its shared sandboxes go.

use std::path::{Path, PathBuf};

use crate::clients::settings::{NOTICES_VARIABLE, Settings};
use crate::model::share::RunEnd;
use crate::store::ledger::is_locked;
use crate::util::process::ancestors;

/// The file that `sandbox-e2e run` keeps locked while its command runs. It lies beside the pipe for `notices`.
pub fn command_lock(notices: &Path) -> PathBuf {
    notices.with_extension("lock")
}

impl RunEnd {
    /// The end of `sandbox-e2e run`'s command, else of nextest, else of this process.
    pub(crate) fn of(settings: &Settings) -> Self {
        let (environment, variable) = (&settings.environment, "NEXTEST_RUN_ID");
        let command = environment.path(NOTICES_VARIABLE).map(|notices| Self::Unlocked(command_lock(&notices)));
        let nextest = environment.text(variable).and_then(|id| ancestors::origin_of(&format!("{variable}={id}")));
        command.into_iter().chain(nextest.map(Self::Exit)).find(|end| !end.has_come()).unwrap_or_else(Self::own_exit)
    }

    pub(crate) fn own_exit() -> Self {
        Self::Exit(std::process::id())
    }

    pub(crate) fn has_come(&self) -> bool {
        match self {
            Self::Unlocked(path) => !is_locked(path),
            Self::Exit(pid) => ancestors::has_ended(*pid),
        }
    }
}
