//! The ledger: one append-only file per test process, and the only state that tests share.
//!
//! It is locked for as long as that process or its watchdog lives.

mod contents;
mod folder;

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

pub(crate) use self::contents::AttemptRecord;
pub use self::contents::LedgerContents;
pub use self::folder::LedgerFolder;
use crate::model::claim::Claim;
use crate::model::names::{self, RunId};
use crate::model::object::Object;
use crate::util::threads::lock;
use crate::{Error, Result};

const FORMAT: u32 = 1;

/// One line of a ledger.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// The first line.
    Opened {
        format: u32,
        run: RunId,
        pid: u32,
    },
    Began {
        attempt: String,
        test: String,
        fixture: bool,
        evidence: Option<PathBuf>,
    },
    /// The Sandboxes that were in `namespace` before the test, generated names aside.
    Baseline {
        attempt: String,
        namespace: String,
        uids: Vec<String>,
    },
    /// Replaces any earlier line with the same token.
    Claim(Claim),
    Ended {
        attempt: String,
    },
    /// The test's audit found these Sandboxes to be new, and nobody's.
    Saw {
        attempt: String,
        uids: Vec<String>,
    },
}

/// A ledger that is open for appending.
pub(crate) struct Ledger {
    pub(crate) path: PathBuf,
    file: Mutex<File>,
    /// Spares a long-lived process from reading its own history.
    present: Mutex<HashMap<String, Claim>>,
}

impl Ledger {
    /// Starts and locks this process's ledger.
    pub(crate) fn create(folder: &LedgerFolder, run: &RunId) -> Result<Self> {
        let path = folder.open_dir().join(format!("{run}-{}.jsonl", names::random(8)));
        // A reader takes an unlocked ledger for a dead one, so it appears only once it is locked.
        let unborn = path.with_extension("new");
        let ledger = Self { path, ..Self::open(&unborn, OpenOptions::new().create_new(true))? };
        let failed = || Error::io(format!("create the ledger {}", ledger.path.display()));
        lock(&ledger.file).lock().map_err(failed())?;
        ledger.append(&Entry::Opened { format: FORMAT, run: run.clone(), pid: std::process::id() })?;
        std::fs::rename(&unborn, &ledger.path).map_err(failed())?;
        Ok(ledger)
    }

    /// Continues the ledger of a dead process, whose last line may be torn.
    pub(crate) fn resume(path: &Path) -> Result<Self> {
        let ledger = Self::open(path, &mut OpenOptions::new())?;
        ledger.write("\n")?;
        Ok(ledger)
    }

    fn open(path: &Path, options: &mut OpenOptions) -> Result<Self> {
        let file = options.append(true).open(path).map_err(Error::io(format!("open the ledger {}", path.display())))?;
        Ok(Self { path: path.into(), file: Mutex::new(file), present: Mutex::default() })
    }

    pub(crate) fn append(&self, entry: &Entry) -> Result<()> {
        if let Entry::Claim(claim) = entry {
            let mut present = lock(&self.present);
            present.remove(&claim.token);
            present.extend((!claim.is_gone()).then(|| (claim.token.clone(), claim.clone())));
        }
        self.write(&format!("{}\n", serde_json::json!(entry)))
    }

    fn write(&self, text: &str) -> Result<()> {
        let written = lock(&self.file).write_all(text.as_bytes());
        written.map_err(Error::io(format!("write to the ledger {}", self.path.display())))
    }

    /// Whether a claim of this process explains `resource`.
    pub(crate) fn explains(&self, resource: &Object) -> bool {
        lock(&self.present).values().any(|claim| claim.explains(resource))
    }

    /// A second handle, whose holder keeps the ledger locked.
    pub(crate) fn share_lock(&self) -> std::io::Result<File> {
        lock(&self.file).try_clone()
    }
}
