//! Locked files that show who is at work. The system releases a lock when its process dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Lists `who` in `folder`, until the result is dropped.
pub fn show(folder: &Path, who: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(who.as_bytes())?;
    file.as_file().lock().map(|()| file)
}

/// Those who are listed in `folder` now.
pub fn list(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_held(path)).filter_map(|path| fs::read_to_string(path).ok()).collect()
}

/// Whether a process has locked the file at `path` for itself.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
