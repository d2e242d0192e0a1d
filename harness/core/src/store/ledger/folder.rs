//! The folder that holds the ledgers of one user for one cluster.
//!
//! A finished ledger moves from `open/` to `closed/`. A test normally reads only `open/`, so the
//! thousandth test costs no more than the tenth.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::LedgerContents;
use super::prune;
use crate::clients::state_folder;
use crate::model::claim::Claim;
use crate::model::names::RunId;
use crate::util::deadline::Deadline;
use crate::util::notices;
use crate::{Error, Result};

/// The ledgers of one cluster.
#[derive(Clone, Debug)]
pub struct LedgerFolder {
    /// `SANDBOX_E2E_STATE_DIR`.
    root: PathBuf,
    path: PathBuf,
    /// Where earlier releases kept the same cluster's ledgers. Those are read and finished where they are.
    earlier: Option<PathBuf>,
}

impl LedgerFolder {
    /// Opens the folder for the API server at `server`, creating it if necessary.
    pub(crate) fn new(root: &Path, server: Option<&str>) -> Result<Self> {
        let key = server.unwrap_or("no-cluster").trim_end_matches('/').chars().take(200);
        let key = String::from_iter(key.map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }));
        let earlier = state_folder::with_earlier(root).get(1).map(|earlier| earlier.join(&key));
        let folder = Self { root: root.into(), path: root.join(key), earlier };
        folder.create(root, true)?;
        folder.restore().map(|()| folder)
    }

    /// The folders of this user's other clusters.
    pub fn of_other_clusters(&self) -> Result<Vec<Self>> {
        let paths = fs::read_dir(&self.root).map_err(self.failed())?.flatten().map(|entry| entry.path());
        let others = paths.filter(|path| *path != self.path && path.join("closed").is_dir());
        Ok(others.map(|path| Self { root: self.root.clone(), path, earlier: None }).collect())
    }

    /// Creates whichever of the folders are missing. If the root's own parent has gone, as that of a
    /// throwaway lane does, this fails and leaves nothing behind.
    pub fn restore(&self) -> Result<()> {
        self.create(&self.root, false)?;
        // Ledgers decide what is deleted, so nobody else may be able to plant one.
        if !state_folder::is_private(&self.root) {
            let problem = format!("other users can write to {}; name a private folder", self.root.display());
            return Err(Error::Setting { name: "SANDBOX_E2E_STATE_DIR", problem });
        }
        ["open", "closed", "creating"].into_iter().try_for_each(|part| self.create(&self.path.join(part), true))
    }

    fn create(&self, folder: &Path, with_parents: bool) -> Result<()> {
        match DirBuilder::new().recursive(with_parents).mode(0o700).create(folder) {
            Err(_) if folder.is_dir() => Ok(()),
            created => created.map_err(self.failed()),
        }
    }

    fn failed(&self) -> impl FnOnce(std::io::Error) -> Error {
        Error::io(format!("use the state folder {} (SANDBOX_E2E_STATE_DIR)", self.root.display()))
    }

    /// The private folder of the ledgers that are in use.
    pub fn open_dir(&self) -> PathBuf {
        self.path.join("open")
    }

    /// An empty file among the ledgers, whose lock shows that the runner of `run` is alive. If it
    /// disappears, ledgers may have disappeared with it.
    pub fn place_marker(&self, run: &RunId) -> Result<NamedTempFile> {
        let marker = tempfile::Builder::new().prefix(&format!("{run}-")).suffix(".run").tempfile_in(self.open_dir());
        marker.and_then(|marker| marker.as_file().lock().map(|()| marker)).map_err(self.failed())
    }

    /// The runs whose runner, or a test in `open`, is alive on this machine. A paused one is.
    pub fn running(&self, open: &[LedgerContents]) -> Result<HashSet<RunId>> {
        let markers = self.files("open", "run")?.into_iter().filter(|path| is_locked(path));
        let runners = markers.filter_map(|path| RunId::of_token(path.file_name()?.to_str()?));
        let tests = open.iter().filter(|ledger| ledger.locked && !ledger.is_orphaned);
        Ok(runners.chain(tests.map(|ledger| ledger.run.clone())).collect())
    }

    /// The ledgers whose process is alive or has left something, except the one at `own`.
    pub fn read_open(&self, own: Option<&Path>) -> Result<Vec<LedgerContents>> {
        let mut ledgers = self.read("open", |path| Some(path) != own)?;
        ledgers.retain(|contents| contents.locked || !self.close(contents));
        Ok(ledgers)
    }

    /// Every ledger, or every ledger of one run.
    pub fn read_all(&self, run: Option<&RunId>) -> Result<Vec<LedgerContents>> {
        self.read_both(|path| run.is_none_or(|run| belongs_to(path, run)))
    }

    /// Every ledger of `run`, except the one at `own`.
    pub(crate) fn read_all_but(&self, run: &RunId, own: &Path) -> Result<Vec<LedgerContents>> {
        self.read_both(|path| belongs_to(path, run) && path != own)
    }

    fn read_both(&self, wanted: impl Fn(&Path) -> bool + Copy) -> Result<Vec<LedgerContents>> {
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

    /// Moves a ledger to `closed/` if it is settled, and says whether it is.
    pub(crate) fn close(&self, contents: &LedgerContents) -> bool {
        let folder = contents.path.parent().map(|open| open.with_file_name("closed"));
        if let Some((closed, name)) = folder.zip(contents.path.file_name()).filter(|_| contents.is_settled()) {
            // Someone else may have moved it first.
            let _ = fs::rename(&contents.path, closed.join(name));
        }
        contents.is_settled()
    }

    /// Deletes what is old and finished in the whole state folder. It does so at most once a day.
    pub fn prune(&self) {
        prune::if_due(&self.root);
    }

    /// Deletes every ledger, because their cluster has been deleted. Another cluster may get its address.
    pub fn discard(&self) {
        [&self.path].into_iter().chain(&self.earlier).for_each(|folder| _ = fs::remove_dir_all(folder));
    }

    /// Runs `job` while no other test on this machine runs one, so that it can read the ledgers and
    /// add to its own in one step.
    pub(crate) fn one_at_a_time<T>(&self, deadline: Deadline, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let lock = File::create(self.path.join("lock")).map_err(self.failed())?;
        if !deadline.ticks().any(|()| lock.try_lock().is_ok()) {
            return Err(deadline.missed("another test to store its deferred command or shared sandbox").into());
        }
        let result = job();
        // Closing the file would not end the lock if the test has forked meanwhile.
        lock.unlock().map_err(self.failed()).and(result)
    }

    /// An empty locked file for a create's stdin. Any process can then see, from the lock, whether that
    /// CLI is still running.
    pub(crate) fn create_lock(&self, claim: &Claim) -> Result<File> {
        let path = self.create_lock_path(claim);
        let file = File::options().read(true).write(true).create_new(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).map_err(Error::io(format!("lock {}", path.display())))
    }

    /// Whether a CLI is creating the sandbox now. Only a create that the builder started has a lock.
    pub(crate) fn is_creating(&self, claim: &Claim) -> bool {
        let lock = self.create_lock_path(claim);
        if lock.exists() { is_locked(&lock) } else { notices::is_creating(&claim.name) }
    }

    pub(crate) fn discard_create_lock(&self, claim: &Claim) {
        let _ = fs::remove_file(self.create_lock_path(claim));
    }

    fn create_lock_path(&self, claim: &Claim) -> PathBuf {
        self.path.join("creating").join(claim.token.replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
    }

    fn read(&self, part: &str, wanted: impl Fn(&Path) -> bool) -> Result<Vec<LedgerContents>> {
        self.paths(part)?
            .iter()
            .filter(|path| wanted(path))
            .filter_map(|path| LedgerContents::read(path).transpose())
            .collect()
    }

    fn paths(&self, part: &str) -> Result<Vec<PathBuf>> {
        self.files(part, "jsonl")
    }

    fn files(&self, part: &str, ending: &str) -> Result<Vec<PathBuf>> {
        let folder = self.path.join(part);
        let entries = fs::read_dir(&folder).map_err(Error::io(format!("list the ledgers in {}", folder.display())))?;
        let earlier = self.earlier.iter().flat_map(|earlier| fs::read_dir(earlier.join(part))).flatten();
        let paths = entries.chain(earlier).flatten().map(|entry| entry.path());
        Ok(paths.filter(|path| path.extension().is_some_and(|extension| extension == ending)).collect())
    }
}

fn belongs_to(ledger: &Path, run: &RunId) -> bool {
    ledger.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&format!("{run}-")))
}

pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// Says whether the process and the watchdog that hold the ledger at `path` have ended by the deadline.
pub(crate) fn await_unlocked(path: &Path, deadline: Deadline) -> bool {
    deadline.ticks().any(|()| !is_locked(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::model::claim::Proof;
    use crate::store::ledger::{Ledger, Line};

    #[test]
    fn only_settled_ledgers_of_dead_processes_leave_the_open_folder() {
        let root = tempfile::tempdir().unwrap();
        let folder = LedgerFolder::new(&root.path().join("state"), Some("https://127.0.0.1:6443")).unwrap();
        let run = RunId::random();
        let [live, settled, leaky] = [(); 3].map(|()| Ledger::create(&folder, &run).unwrap());
        leaky.append(&Line::Claim(Claim::new("db", "default", Proof::Labelled))).unwrap();
        let mut expected = [&live, &leaky].map(|ledger| ledger.path.clone());
        for dead in [settled, leaky] {
            dead.unlock();
        }

        let mut open: Vec<_> = folder.read_open(None).unwrap().into_iter().map(|contents| contents.path).collect();
        open.sort();
        expected.sort();
        assert_eq!(open, expected);
        assert_eq!(folder.read_all(Some(&run)).unwrap().len(), 3);
        assert!(folder.read_all(Some(&RunId::random())).unwrap().is_empty());
    }

    #[test]
    fn a_deleted_ledger_is_put_back_whole_and_locked() {
        let root = tempfile::tempdir().unwrap();
        let folder = LedgerFolder::new(&root.path().join("state"), None).unwrap();
        let ledger = Ledger::create(&folder, &RunId::random()).unwrap();
        let claim = |name| ledger.append(&Line::Claim(Claim::new(name, "default", Proof::Labelled)));
        claim("before").unwrap();
        fs::remove_dir_all(root.path().join("state")).unwrap();
        claim("after").and(claim("later")).unwrap();
        let restored = folder.read_open(None).unwrap().remove(0);
        assert_eq!((restored.claims.len(), restored.locked), (3, true));

        let state = root.path().join("state").display().to_string();
        root.close().unwrap();
        assert!(
            claim("lost").unwrap_err().to_string().starts_with(&format!("could not use the state folder {state} "))
        );
        assert_eq!(ledger.contents().unwrap().unwrap().claims.len(), 4);
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_refused() {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(root.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let error = LedgerFolder::new(root.path(), None).unwrap_err().to_string();
        assert!(error.starts_with("SANDBOX_E2E_STATE_DIR: other users can write to "), "{error}");
    }
}
