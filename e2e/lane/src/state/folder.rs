//! A lane's folder on this machine: its record, and the file locks that say who is still running.
//!
//! The system releases a lock when its process dies, so no process id is stored or trusted. Every file
//! stays open, so that teardown still works after a cleaner of temporary files has removed the folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::reaper::Reaper;
use sandbox_e2e_host::tool::own_program;
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::state_folder::{self, is_private};
use sandbox_harness_core::model::names::RunId;

use super::LaneRecord;

/// Set by `sandbox-e2e env`, because the local lane also gives that shell another state folder.
pub const LANES_DIR: &str = "SANDBOX_E2E_LANES_DIR";

const STOP: &str = "stop";

pub struct LaneFolder {
    pub path: PathBuf,
    /// One whole record on each line. The last complete line counts.
    record: File,
    /// Held by the supervisor, and until that has started by the process that starts it.
    owner: File,
    /// Shared by the owner's tools and servers, which get it as their stdin.
    children: File,
    /// Held by the one process that is taking the lane down.
    teardown: File,
}

impl LaneFolder {
    /// The folder that holds the folders of all lanes.
    pub fn root(environment: &Environment) -> Result<PathBuf> {
        match environment.path(LANES_DIR) {
            Some(root) => Ok(root),
            None => Ok(state_folder::of(environment).join("lanes")),
        }
    }

    /// Creates the folder of a new lane, with this process as its owner.
    pub fn create(environment: &Environment, run: &RunId) -> Result<Self> {
        let root = Self::root(environment)?;
        let path = root.join(run.to_string());
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        let folder = created.and_then(|()| Self::open_files(&path, true));
        let folder = folder.with_context(|| format!("SANDBOX_E2E_STATE_DIR: cannot create {}", path.display()))?;
        ensure_private(&root)?;
        folder.become_owner()?;
        Ok(folder)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::open_files(path, false).with_context(|| format!("could not open the lane in {}", path.display()))
    }

    fn open_files(path: &Path, create: bool) -> io::Result<Self> {
        let open = |name| File::options().read(true).append(true).create(create).open(path.join(name));
        Ok(Self {
            path: path.into(),
            owner: open("owner.lock")?,
            children: open("children.lock")?,
            teardown: open("teardown.lock")?,
            record: open("lane.jsonl")?,
        })
    }

    /// Every lane of this user, live or dead. One that cannot be read is left alone, with a warning.
    pub fn list(environment: &Environment) -> Result<Vec<(Self, LaneRecord)>> {
        let root = Self::root(environment)?;
        let state = root.parent().filter(|_| root.ends_with("lanes"));
        let roots =
            state.map(|state| state_folder::with_earlier(state).iter().map(|state| state.join("lanes")).collect());
        let mut lanes = Vec::new();
        for root in roots.unwrap_or(vec![root.clone()]) {
            lanes.extend(Self::list_in(&root)?);
        }
        Ok(lanes)
    }

    fn list_in(root: &Path) -> Result<Vec<(Self, LaneRecord)>> {
        let entries = match fs::read_dir(root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("SANDBOX_E2E_STATE_DIR: cannot list {}", root.display()))?,
        };
        ensure_private(root)?;
        // A folder without all its files is being created or removed just now.
        let folders = entries.flatten().filter_map(|entry| Self::open_files(&entry.path(), false).ok());
        let read = |folder: Self| {
            let record = folder.read().inspect_err(|error| ui::warn(format_args!("{error:#}")));
            Some((folder, record.ok()??))
        };
        Ok(folders.filter_map(read).collect())
    }

    /// The lane's dotenv file, and the link to it that is the same for each lane of its kind.
    pub fn dotenv_and_link(&self, record: &LaneRecord) -> (PathBuf, PathBuf) {
        (record.local.scratch.join("lane.env"), self.path.with_file_name(format!("{}.env", record.plan.lane)))
    }

    pub fn save(&self, record: &LaneRecord) -> Result<()> {
        // The first line break ends a line that a kill has cut short.
        let line = format!("\n{}\n", serde_json::to_string(record)?);
        let written = (&self.record).write_all(line.as_bytes()).and_then(|()| self.record.sync_data());
        written.with_context(|| format!("could not write to {}", self.path.display()))
    }

    /// The latest record, or `None` if none has been written yet.
    pub fn read(&self) -> Result<Option<LaneRecord>> {
        let mut bytes = vec![0; self.record.metadata()?.len() as usize];
        self.record.read_exact_at(&mut bytes, 0)?;
        let latest = bytes.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        latest
            .map(LaneRecord::parse)
            .transpose()
            .with_context(|| format!("could not read the lane in {}", self.path.display()))
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.path);
    }

    /// Leaves the lane to its supervisor.
    pub fn cease_to_own(&self) -> io::Result<()> {
        self.owner.unlock()
    }

    /// Starts the process that takes the lane down if this one dies.
    pub fn start_reaper(&self) -> Result<Reaper> {
        let log = File::options().create(true).append(true).open(self.path.join("reap.log"));
        let log = log.with_context(|| format!("could not write to {}", self.path.display()))?;
        Reaper::start(Command::new(own_program()?).arg("reap").arg(&self.path).stderr(log))
    }

    pub fn become_owner(&self) -> io::Result<()> {
        self.owner.lock_shared()
    }

    /// Whether the supervisor is alive. The owner itself must not ask.
    pub fn has_owner(&self) -> bool {
        is_locked(&self.owner)
    }

    /// A locked, empty file for the owner's child processes to keep open.
    pub fn children_lock(&self) -> io::Result<File> {
        let file = File::open(self.path.join("children.lock"))?;
        file.lock_shared().map(|()| file)
    }

    pub fn has_children(&self) -> bool {
        is_locked(&self.children)
    }

    /// Marks the lane as going down, whoever is using it. Its supervisor then exits.
    pub fn mark_stopping(&self) -> Result<()> {
        let written = if self.is_stopping() { Ok(()) } else { fs::write(self.path.join(STOP), "") };
        written.with_context(|| format!("could not write to {}", self.path.display()))
    }

    /// Also true if the folder is gone, as nobody could find the lane any more.
    pub fn is_stopping(&self) -> bool {
        self.path.join(STOP).exists() || !self.path.exists()
    }

    /// Whether another process is taking the lane down.
    pub fn is_in_teardown(&self) -> bool {
        is_locked(&self.teardown)
    }

    /// Makes this the one process that takes the lane down, and says whether that succeeded.
    pub fn try_begin_teardown(&self) -> bool {
        self.teardown.try_lock().is_ok()
    }
}

fn is_locked(file: &File) -> bool {
    file.try_lock().map(|()| file.unlock()).is_err()
}

/// Records decide what is deleted, so nobody else may write them.
pub fn ensure_private(root: &Path) -> Result<()> {
    ensure!(
        is_private(root),
        "SANDBOX_E2E_STATE_DIR: other users can write to {}; name a private folder",
        root.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_lane() -> (tempfile::TempDir, Environment, LaneFolder, LaneRecord) {
        let (state, mut environment) = (tempfile::tempdir().unwrap(), Environment::default());
        environment.set(LANES_DIR, state.path().join("lanes"));
        let stored = serde_json::from_str(include_str!("../../tests/formats/lane-1.json")).unwrap();
        let record = LaneRecord::parse(stored).unwrap();
        let folder = LaneFolder::create(&environment, &record.run).unwrap();
        folder.save(&record).unwrap();
        (state, environment, folder, record)
    }

    #[test]
    fn the_last_whole_record_counts_even_after_the_folder_is_gone() {
        let (state, _, folder, mut record) = new_lane();
        (&folder.record).write_all(br#"{"format":1,"ru"#).unwrap();
        assert_eq!(folder.read().unwrap().unwrap().undo.len(), 6);

        drop(state);
        record.undo.pop();
        folder.save(&record).unwrap();
        assert_eq!(folder.read().unwrap().unwrap().undo.len(), 5);
    }

    #[test]
    fn another_process_sees_that_a_lane_has_an_owner_and_can_tell_it_to_stop() {
        let (_state, environment, owner, _) = new_lane();
        let open = || LaneFolder::list(&environment).unwrap().pop().unwrap().0;
        let user = open();
        assert!(user.has_owner() && !user.is_stopping());
        user.mark_stopping().unwrap();
        assert!(owner.is_stopping());
    }
}
