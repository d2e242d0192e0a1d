//! A ledger is one append-only file for each test process. It lists what the process owns, and is
//! the only state that tests share. A shared sandbox has a ledger of its own.
//!
//! The file is locked for as long as that process or its watchdog lives. Both keep it open, so they
//! can still read it after something has deleted it, and they then put it back.

mod activity;
mod contents;
mod folder;
mod prune;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::format_1::Undo;
use crate::clients::gateway::Gateway;
use crate::model::claim::Claim;
use crate::model::names::{self, RunId};
use crate::model::object::Object;
use crate::model::share::Share;
use crate::util::threads::lock;
use crate::{Error, Record, Result};

pub(crate) use self::contents::AttemptRecord;
pub use self::contents::LedgerContents;
pub use self::folder::LedgerFolder;
pub(crate) use self::folder::{await_unlocked, is_locked};

const FORMAT: u32 = 2;

/// One line of a ledger. A reader skips lines that it does not know.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub(crate) enum Line {
    /// The first line.
    Opened {
        format: u32,
        run: RunId,
        pid: u32,
    },
    /// The gateway that the process uses.
    Gateway(Gateway),
    Began {
        attempt: String,
        test: String,
        /// The test binary. Two of them may each have a test of one name.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        program: String,
        fixture: bool,
        evidence: Option<PathBuf>,
    },
    /// The gateway proxy puts what this process and its children create down to the attempt.
    Process {
        attempt: String,
        pid: u32,
    },
    /// The Sandboxes that were in `namespace` before the test, apart from other runs'.
    Baseline {
        attempt: String,
        namespace: String,
        uids: Vec<String>,
    },
    /// Replaces any earlier line with the same token.
    Claim(Claim),
    /// A claim as format 1 stored it, if it was not to a sandbox.
    #[serde(skip_serializing)]
    Undo(Undo),
    /// Makes this the ledger of one shared sandbox. Replaces any earlier such line.
    Share(Share),
    /// The test uses the shared sandbox whose ledger is at this path.
    Uses {
        attempt: String,
        ledger: PathBuf,
    },
    Ended {
        attempt: String,
    },
    /// The test left something, or could not tell. Its retries then fail too.
    Leaked {
        attempt: String,
        why: String,
    },
    /// This later run has tried to remove what is left, so its other processes need not.
    Retried {
        by: RunId,
    },
    /// The test's audit found these Sandboxes to be new, and nobody's.
    Saw {
        attempt: String,
        uids: Vec<String>,
    },
}

/// A ledger that is open for appending.
pub struct Ledger {
    pub(crate) path: PathBuf,
    folder: LedgerFolder,
    files: Mutex<Files>,
    /// The claims that are not gone, so that a long-lived process need not read its own history.
    present: Mutex<HashMap<String, Claim>>,
}

struct Files {
    /// The file that the test and its watchdog share.
    original: File,
    /// What other processes see at the ledger's path, once the original has been deleted.
    copy: Option<File>,
    /// Whether the last line may be incomplete, after a kill or on a full disk.
    torn: bool,
}

impl Ledger {
    /// Starts and locks this process's ledger.
    pub(crate) fn create(folder: &LedgerFolder, run: &RunId) -> Result<Self> {
        let path = folder.open_dir().join(format!("{run}-{}.jsonl", names::random(8)));
        let first = line(&Line::Opened { format: FORMAT, run: run.clone(), pid: std::process::id() });
        let file = write_locked(&path, first.as_bytes())
            .map_err(Error::io(format!("create the ledger {}", path.display())))?;
        Ok(Self::new(folder, &path, file, false))
    }

    /// Continues the ledger of a dead process.
    pub fn resume(folder: &LedgerFolder, path: &Path) -> Result<Self> {
        let file = File::options().read(true).append(true).open(path);
        Ok(Self::inherit(folder, path, file.map_err(Error::io(format!("open the ledger {}", path.display())))?))
    }

    /// Like [`resume`](Self::resume), but `None` if another process is at work on it.
    pub(crate) fn take_over(folder: &LedgerFolder, path: &Path) -> Option<Self> {
        Self::resume(folder, path).ok().filter(|ledger| lock(&ledger.files).original.try_lock().is_ok())
    }

    /// Continues a ledger through the handle that another process got from [`share`](Self::share).
    pub(crate) fn inherit(folder: &LedgerFolder, path: &Path, file: File) -> Self {
        Self::new(folder, path, file, true)
    }

    fn new(folder: &LedgerFolder, path: &Path, original: File, torn: bool) -> Self {
        let files = Mutex::new(Files { original, copy: None, torn });
        Self { path: path.into(), folder: folder.clone(), files, present: Mutex::default() }
    }

    pub(crate) fn append(&self, entry: &Line) -> Result<()> {
        // What is about to be made must be on the disk first, in case the power fails.
        let mut is_an_intent = false;
        if let Line::Claim(claim) = entry {
            let mut present = lock(&self.present);
            is_an_intent = present.remove(&claim.token).is_none() && claim.is_open();
            present.extend((!claim.is_gone()).then(|| (claim.token.clone(), claim.clone())));
        }
        let files = &mut *lock(&self.files);
        let text = format!("{}{}", if files.torn { "\n" } else { "" }, line(entry));
        let write = |mut file: &File| {
            file.write_all(text.as_bytes())?;
            if is_an_intent { file.sync_data() } else { Ok(()) }
        };
        let written = [&files.original].into_iter().chain(&files.copy).try_for_each(write);
        files.torn = written.is_err();
        written.map_err(Error::io(format!("write to the ledger {}", self.path.display())))?;
        self.restore(files)
    }

    /// Puts the ledger back if something, such as a cleaner of temporary files, has deleted it.
    pub(crate) fn restore_if_deleted(&self) -> Result<()> {
        self.restore(&mut lock(&self.files))
    }

    fn restore(&self, files: &mut Files) -> Result<()> {
        let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
        if inode(fs::metadata(&self.path)) != inode(files.copy.as_ref().unwrap_or(&files.original).metadata()) {
            self.folder.restore()?;
            let copy = contents::read_whole(&files.original).and_then(|bytes| write_locked(&self.path, &bytes));
            files.copy = Some(copy.map_err(Error::io(format!("restore the ledger {}", self.path.display())))?);
        }
        Ok(())
    }

    /// Everything that has been appended, by this process or another.
    pub(crate) fn contents(&self) -> Result<Option<LedgerContents>> {
        LedgerContents::from_file(&self.path, &lock(&self.files).original, true)
    }

    /// Whether a claim of this process shows that `resource` has an owner.
    pub(crate) fn accounts_for(&self, resource: &Object) -> bool {
        lock(&self.present).values().any(|claim| claim.kind.is_sandbox() && claim.accounts_for(resource, true))
    }

    /// Whether `record` is that of a sandbox that `attempt` has claimed.
    pub(crate) fn is_claimed_by(&self, attempt: &str, record: &Record) -> bool {
        let is_it =
            |claim: &Claim| claim.name == record.name && claim.workspace == record.workspace && claim.owns(record);
        lock(&self.present).values().any(|claim| claim.kind.is_sandbox() && claim.attempt == attempt && is_it(claim))
    }

    /// A second handle. The ledger stays locked while any process holds one.
    pub(crate) fn share(&self) -> io::Result<File> {
        lock(&self.files).original.try_clone()
    }

    /// Releases the lock for every holder, including a child that the test has forked.
    pub(crate) fn unlock(&self) {
        let _ = lock(&self.files).original.unlock();
    }
}

fn line(entry: &Line) -> String {
    format!("{}\n", serde_json::json!(entry))
}

/// A reader takes an unlocked ledger for a dead one, so the file gets its name only once it is locked.
fn write_locked(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let temporary = path.with_extension(names::random(8));
    let mut file = File::options().read(true).append(true).create_new(true).open(&temporary)?;
    file.lock()?;
    file.write_all(bytes)?;
    fs::rename(temporary, path).map(|()| file)
}
