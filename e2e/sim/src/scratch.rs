//! The scratch folder, which the gateway, the node and the CLI all read.
//!
//! ```text
//! ready.json, node.json     where the gateway and the node listen
//! catalog.json              the gateway's workspaces, providers and profiles
//! records/ID.json           the gateway's record of a sandbox
//! sandboxes/ID/
//!   home/                   stands for /sandbox
//!   tmp/                    stands for /tmp
//!   policy.json, log        what `openshell policy get` and `openshell logs` show
//!   credentials.json        what its proxy puts in place of each placeholder
//!   session-cut             there until the gateway has noticed that the supervisor's session broke
//!   POD_UID/                the main process's stdout and stderr, and how it ended
//!   current                 a link to the latest Pod's folder
//! ```

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path.join("records")).with_context(|| format!("could not create {}", path.display()))?;
        Ok(Self(path.canonicalize()?))
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn sandbox(&self, id: &str) -> SandboxFiles {
        SandboxFiles(self.0.join("sandboxes").join(id))
    }
}

/// Has the gateway that works in `scratch` lose the session of the sandbox `id`. The simulator has no supervisor, so a
/// file stands for the broken connection.
pub fn cut_session(scratch: &Path, id: &str) -> Result<()> {
    Ok(fs::write(Scratch(scratch.into()).sandbox(id).session_cut(), "")?)
}

/// The files of one sandbox. They outlast its Pods, and go with it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SandboxFiles(PathBuf);

impl SandboxFiles {
    pub(crate) fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub(crate) fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// The gateway's record of the sandbox.
    pub(crate) fn record(&self) -> PathBuf {
        let id = self.0.file_name().unwrap_or_default().display();
        self.0.parent().unwrap_or(&self.0).with_file_name("records").join(format!("{id}.json"))
    }

    /// Deletes them all if the sandbox has neither a record nor a running Pod. The gateway and the node both
    /// call this, as either may be the last.
    pub(crate) fn remove_if_unused(&self) {
        let has_ended = |pod: PodFiles| pod.ending().is_ok_and(|ending| ending.is_some());
        if !self.record().exists() && self.current_pod().is_none_or(has_ended) {
            let _ = fs::remove_dir_all(&self.0);
        }
    }

    pub(crate) fn session_cut(&self) -> PathBuf {
        self.0.join("session-cut")
    }

    pub(crate) fn policy(&self) -> PathBuf {
        self.0.join("policy.json")
    }

    pub(crate) fn credentials(&self) -> PathBuf {
        self.0.join("credentials.json")
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// Appends a line to the sandbox's log, laid out as `openshell logs` prints it.
    pub(crate) fn append_log(&self, source: &str, level: &str, target: &str, message: &str) -> Result<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        let (seconds, millis) = (now.as_secs(), now.subsec_millis());
        let line = format!("[{seconds}.{millis:03}] [{source:<7}] [{level:<5}] [{target}] {message}\n");
        Ok(File::options().create(true).append(true).open(self.log())?.write_all(line.as_bytes())?)
    }

    /// Makes the folder of a new Pod, which becomes the current one.
    pub(crate) fn add_pod(&self, uid: &str) -> Result<PodFiles> {
        let (folder, link) = (self.0.join(uid), self.0.join("next"));
        fs::create_dir_all(self.home())?;
        // As in a new container, `/tmp` starts out empty.
        let _ = fs::remove_dir_all(self.tmp());
        fs::create_dir_all(self.tmp())?;
        fs::create_dir_all(&folder)?;
        std::os::unix::fs::symlink(uid, &link)?;
        fs::rename(link, self.0.join("current"))?;
        Ok(PodFiles(folder))
    }

    pub(crate) fn current_pod(&self) -> Option<PodFiles> {
        self.0.join("current").canonicalize().ok().map(PodFiles)
    }
}

/// The files of one Pod's main process.
#[derive(Clone)]
pub(crate) struct PodFiles(PathBuf);

/// How a Pod's main process ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ending {
    Exited(i32),
    /// The node killed it, because its Pod was deleted.
    Killed,
}

impl PodFiles {
    pub(crate) fn stdout(&self) -> PathBuf {
        self.0.join("stdout")
    }

    pub(crate) fn stderr(&self) -> PathBuf {
        self.0.join("stderr")
    }

    /// `None` while the main process runs.
    pub(crate) fn ending(&self) -> Result<Option<Ending>> {
        // The files go with their sandbox.
        Ok(load(&self.0.join("ending.json"))?.or((!self.0.exists()).then_some(Ending::Killed)))
    }

    pub(crate) fn record_ending(&self, ending: Ending) -> Result<()> {
        save(&self.0.join("ending.json"), &ending)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    value: T,
}

/// Stores `value` with the format's version.
pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, &serde_json::to_vec(&Versioned { format: FORMAT, value })?)
}

/// Reads what [`save`] stored, or `None` if there is no such file.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let unreadable = || format!("could not read {}", path.display());
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(unreadable)?,
    };
    let Versioned { format, value } = serde_json::from_slice(&bytes).with_context(unreadable)?;
    ensure!(format == FORMAT, "{} has format {format}, and this simulator reads {FORMAT}", path.display());
    Ok(Some(value))
}

/// Replaces a file in one step, so that a reader or a kill never meets half of it.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let draft = path.with_extension("draft");
    let written = fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    written.with_context(|| format!("could not write {}", path.display()))
}
