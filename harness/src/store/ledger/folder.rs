//! Where the ledgers of one user and one cluster live.
//!
//! A ledger with nothing left to do moves from `open/` to `closed/`, which only a stray sandbox or
//! a run's summary makes anyone read. So the thousandth test costs no more than the tenth.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::LedgerContents;
use crate::model::claim::Claim;
use crate::model::names::RunId;
use crate::util::deadline::Deadline;
use crate::{Error, Result};

const KEEP_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The ledgers of one cluster.
#[derive(Clone, Debug)]
pub struct LedgerFolder(PathBuf);

impl LedgerFolder {
    /// Opens the folder for `server`. Ledgers decide what is deleted, so `root` must be private.
    pub(crate) fn new(root: &Path, server: Option<&str>) -> Result<Self> {
        let failed = || Error::io(format!("use {} for ledgers", root.display()));
        let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed());
        create(root)?;
        let metadata = fs::metadata(root).map_err(failed())?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
            let problem = format!("other users can write to {}; name a private folder", root.display());
            return Err(Error::Setting { name: "SANDBOX_E2E_STATE_DIR", problem });
        }
        let key = server.unwrap_or("no-cluster").trim_end_matches('/').chars().take(200);
        let folder = root.join(key.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect::<String>());
        ["open", "closed", "creating"].into_iter().try_for_each(|part| create(&folder.join(part)))?;
        Ok(Self(folder))
    }

    pub(super) fn open_dir(&self) -> PathBuf {
        self.0.join("open")
    }

    /// The ledgers that are live or have unfinished business, but for the one at `own`.
    pub fn read_open(&self, own: Option<&Path>) -> Result<Vec<LedgerContents>> {
        let mut ledgers = self.read("open", |path| Some(path) != own)?;
        ledgers.retain(|contents| contents.locked || !self.close(contents));
        Ok(ledgers)
    }

    /// Every ledger, or every ledger of one run.
    pub fn read_all(&self, run: Option<&RunId>) -> Result<Vec<LedgerContents>> {
        let wanted = |path: &Path| run.is_none_or(|run| belongs_to(path, run));
        // In this order, a ledger that moves meanwhile is read twice rather than never.
        let mut ledgers = self.read("open", wanted)?;
        ledgers.extend(self.read("closed", wanted)?);
        ledgers.reverse();
        ledgers.sort_by(|a, b| a.path.file_name().cmp(&b.path.file_name()));
        ledgers.dedup_by(|a, b| a.path.file_name() == b.path.file_name());
        Ok(ledgers)
    }

    /// Waits until no test process or watchdog of `run` is alive, and says whether that happened.
    pub fn await_run(&self, run: &RunId, deadline: Deadline) -> Result<bool> {
        let paths = self.paths("open")?;
        Ok(paths.iter().filter(|path| belongs_to(path, run)).all(|path| await_unlocked(path, deadline)))
    }

    /// Waits while the watchdog of a dead test may still delete a sandbox by the name of `claim`.
    pub(crate) fn await_name(&self, claim: &Claim, own: &Path, deadline: Deadline) -> Result<()> {
        let rival = |other: &Claim| other.is_open() && other.name == claim.name && other.workspace == claim.workspace;
        let mut rivals = self.read_open(Some(own))?;
        rivals.retain(|contents| contents.claims.iter().any(rival) && contents.is_orphaned());
        if rivals.iter().all(|contents| await_unlocked(&contents.path, deadline)) {
            return Ok(());
        }
        Err(deadline.missed(format!("an earlier attempt's watchdog to remove sandbox {}", claim.name)).into())
    }

    /// Moves `contents` out of everyone's way if it is settled, and says whether it was.
    pub(crate) fn close(&self, contents: &LedgerContents) -> bool {
        if let Some(name) = contents.path.file_name().filter(|_| contents.is_settled()) {
            // Someone else may have moved it first.
            let _ = fs::rename(&contents.path, self.0.join("closed").join(name));
        }
        contents.is_settled()
    }

    /// Deletes the ledgers of processes that ended more than a week ago.
    pub fn prune(&self) -> Result<()> {
        let age = |path: &Path| fs::metadata(path).ok()?.modified().ok()?.elapsed().ok();
        let paths = [self.paths("open")?, self.paths("closed")?].concat();
        for path in paths.iter().filter(|path| age(path) > Some(KEEP_FOR) && !is_locked(path)) {
            let _ = fs::remove_file(path);
        }
        Ok(())
    }

    /// An empty locked file for a create to hold as its stdin, for as long as it is in flight.
    pub(crate) fn create_lock(&self, claim: &Claim) -> Result<File> {
        let path = self.create_lock_path(claim);
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).map_err(Error::io(format!("lock {}", path.display())))
    }

    pub(crate) fn is_creating(&self, claim: &Claim) -> bool {
        is_locked(&self.create_lock_path(claim))
    }

    pub(crate) fn discard_create_lock(&self, claim: &Claim) {
        let _ = fs::remove_file(self.create_lock_path(claim));
    }

    fn create_lock_path(&self, claim: &Claim) -> PathBuf {
        self.0.join("creating").join(claim.token.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }

    fn read(&self, part: &str, wanted: impl Fn(&Path) -> bool) -> Result<Vec<LedgerContents>> {
        self.paths(part)?
            .iter()
            .filter(|path| wanted(path))
            .filter_map(|path| LedgerContents::read(path).transpose())
            .collect()
    }

    fn paths(&self, part: &str) -> Result<Vec<PathBuf>> {
        let folder = self.0.join(part);
        let entries = fs::read_dir(&folder).map_err(Error::io(format!("list the ledgers in {}", folder.display())))?;
        let paths = entries.flatten().map(|entry| entry.path());
        Ok(paths.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")).collect())
    }
}

fn belongs_to(ledger: &Path, run: &RunId) -> bool {
    ledger.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{run}-")))
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

fn await_unlocked(path: &Path, deadline: Deadline) -> bool {
    deadline.ticks().any(|()| !is_locked(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::model::claim::Proof;
    use crate::store::ledger::{Entry, Ledger};

    #[test]
    fn only_settled_ledgers_of_dead_processes_leave_the_open_folder() {
        let root = tempfile::tempdir().unwrap();
        let folder = LedgerFolder::new(&root.path().join("state"), Some("https://127.0.0.1:6443")).unwrap();
        let run = RunId::random();
        let [live, settled, leaky] = [(); 3].map(|()| Ledger::create(&folder, &run).unwrap());
        leaky.append(&Entry::Claim(Claim::new("db", "default", Proof::Labelled))).unwrap();
        let mut expected = [&live, &leaky].map(|ledger| ledger.path.clone());
        for dead in [settled, leaky] {
            dead.share_lock().unwrap().unlock().unwrap();
        }

        let mut open: Vec<_> = folder.read_open(None).unwrap().into_iter().map(|contents| contents.path).collect();
        open.sort();
        expected.sort();
        assert_eq!(open, expected);
        assert_eq!(folder.read_all(Some(&run)).unwrap().len(), 3);
        assert!(folder.read_all(Some(&RunId::random())).unwrap().is_empty());
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_refused() {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(root.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let error = LedgerFolder::new(root.path(), None).unwrap_err().to_string();
        assert!(error.starts_with("SANDBOX_E2E_STATE_DIR: other users can write to "), "{error}");
    }
}
