//! Lets one `up` at a time look for a lane and start it, so that two at once do not make two.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::ui;

use super::folder::{LaneFolder, ensure_private};
use crate::{Config, Plan};

const LONGEST_SET_UP: Duration = Duration::from_secs(60 * 60);

/// A locked file, which goes when this is dropped.
pub struct UpLock {
    path: PathBuf,
    _file: File,
}

impl UpLock {
    /// Waits for any other `up` with the same cluster and namespace.
    pub fn take(plan: &Plan, config: &Config) -> Result<Self> {
        let root = LaneFolder::root(&config.environment)?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&root);
        created.with_context(|| format!("SANDBOX_E2E_STATE_DIR: cannot create {}", root.display()))?;
        ensure_private(&root)?;

        let mut place = DefaultHasher::new();
        (serde_json::to_string(&plan.cluster)?, &config.settings.namespace).hash(&mut place);
        let path = root.join(format!("up-{:x}.lock", place.finish()));
        let wait = || until("it to end", LONGEST_SET_UP, || Self::try_take(&path));
        Self::try_take(&path)?.map_or_else(|| ui::step("wait for another `up` of this lane", wait), Ok)
    }

    fn try_take(path: &Path) -> Result<Option<Self>> {
        let file = File::create(path).with_context(|| format!("could not write {}", path.display()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // The last holder may have removed the file after it was opened here.
        Ok((file.metadata()?.nlink() > 0).then(|| Self { path: path.into(), _file: file }))
    }
}

impl Drop for UpLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
