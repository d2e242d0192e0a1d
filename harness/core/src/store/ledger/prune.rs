//! Keeping the state folder from growing for good.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::contents::LedgerContents;
use crate::clients::state_folder;

const INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
const KEEP_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Its time is that of the last pruning.
const STAMP: &str = "pruned";

/// Prunes the state folder `root`, unless that was done today. A machine that has gone cannot prune its own.
pub(super) fn if_due(root: &Path) {
    if age(&root.join(STAMP)).is_some_and(|age| age < INTERVAL) || fs::write(root.join(STAMP), "\n").is_err() {
        return;
    }
    state_folder::with_earlier(root).iter().flat_map(|root| entries(root)).for_each(|cluster| prune_cluster(&cluster));
    for machine in state_folder::of_other_machines(root) {
        if age(&machine.join(STAMP)).or(age(&machine)) > Some(KEEP_FOR) {
            prune_machine(&machine);
        }
    }
}

fn prune_machine(root: &Path) {
    entries(root).iter().for_each(|cluster| prune_cluster(cluster));
    // This fails if any lane has a record.
    let _ = fs::remove_dir(root.join("lanes"));
    if entries(root).iter().all(|path| path.is_file()) {
        let _ = fs::remove_dir_all(root);
    }
}

/// Deletes the files that nobody has written to for a week, unless one is in use or lists something that is still
/// there. The folder itself goes once it has been empty for that long.
fn prune_cluster(folder: &Path) {
    let parts = ["open", "closed", "creating"].map(|part| folder.join(part));
    if !parts.iter().all(|part| part.is_dir()) {
        return;
    }
    let is_old = |path: &Path| age(path) > Some(KEEP_FOR);
    if parts.iter().all(|part| is_old(part) && entries(part).is_empty()) {
        let _ = fs::remove_file(folder.join("lock"));
        // Unlike `remove_dir_all`, this spares a ledger that has just appeared.
        let _ = parts.iter().map(PathBuf::as_path).chain([folder]).try_for_each(fs::remove_dir);
    }
    for path in parts.iter().flat_map(|part| entries(part)).filter(|path| is_old(path) && !is_needed(path)) {
        let _ = fs::remove_file(path);
    }
}

fn is_needed(path: &Path) -> bool {
    let is_locked = |path: &Path| File::open(path).is_ok_and(|file| file.try_lock_shared().is_err());
    match path.extension().and_then(|extension| extension.to_str()) {
        // To open a named pipe would block. Its run holds the lock beside it.
        Some("pipe") => is_locked(&path.with_extension("lock")),
        // One that cannot be read may be a later release's.
        Some("jsonl") => LedgerContents::read(path)
            .map_or(true, |ledger| ledger.is_some_and(|ledger| ledger.locked || ledger.owns_anything())),
        _ => is_locked(path),
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
