//! Upload and download, which read and write the sandbox's folder directly.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::client::Client;
use crate::confinement;
use crate::scratch::SandboxFiles;

impl Client {
    /// A folder lands inside `destination`. So does a file if that ends in `/` or is directly under the
    /// root; otherwise it takes the place of what is there, even of an empty folder.
    pub(super) fn upload(&self, name: &str, local: &Path, destination: Option<&str>) -> Result<()> {
        let files = self.locate_ready(name)?.files;
        // A link that the sandbox has made must not lead the upload out of it.
        confinement::within(&[&files.home()], || Self::copy_in(&files, local, destination.unwrap_or("/sandbox")))
    }

    fn copy_in(files: &SandboxFiles, local: &Path, destination: &str) -> Result<()> {
        let target = inside(files, destination)?;
        if fs::symlink_metadata(local)?.is_dir() || destination.ends_with('/') || destination == "/sandbox" {
            return copy(local, &target.join(local.file_name().unwrap_or_default()));
        }
        ensure!(
            !target.is_dir() || target != files.home() && fs::remove_dir(&target).is_ok(),
            "ssh tar extract exited with status exit status: 2"
        );
        copy(local, &target)
    }

    /// A file lands at `destination`, unless that names a folder. So do a folder's contents.
    pub(super) fn download(&self, name: &str, remote: &str, destination: &Path) -> Result<()> {
        let source = inside(&self.locate_ready(name)?.files, remote)?;
        let into_folder = source.is_file() && (destination.is_dir() || destination.to_string_lossy().ends_with('/'));
        copy(
            &source,
            &if into_folder { destination.join(source.file_name().unwrap_or_default()) } else { destination.into() },
        )
    }
}

/// Where a path of the sandbox is on this machine.
fn inside(files: &SandboxFiles, path: &str) -> Result<PathBuf> {
    let relative = Path::new(path).strip_prefix("/sandbox").unwrap_or(Path::new(path));
    let stays = relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays, "the simulator has no path '{path}': only /sandbox exists");
    Ok(files.home().join(relative))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_dir() && !from.is_symlink() {
        fs::create_dir_all(to)?;
        return fs::read_dir(from)?.flatten().try_for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    }
    to.parent().map(fs::create_dir_all).transpose()?;
    if let Ok(link) = fs::read_link(from) {
        let _ = fs::remove_file(to);
        return Ok(std::os::unix::fs::symlink(link, to)?);
    }
    fs::copy(from, to).map(drop).with_context(|| format!("could not copy {}", from.display()))
}
