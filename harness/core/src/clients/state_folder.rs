//! Where ledgers and lanes' records are kept. They must outlast a reboot, so that is not the temporary folder.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::environment::Environment;
use crate::util::text::file_name;

pub const VARIABLE: &str = "SANDBOX_E2E_STATE_DIR";

static DEFAULT: LazyLock<PathBuf> = LazyLock::new(|| {
    let is_usable = |folder: &PathBuf| {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
            && access(folder, Access::WRITE_OK).is_ok()
            && is_private(folder)
    };
    // A CI job's container often runs as a user who has no home.
    of_all_machines().map(|parent| parent.join(machine())).filter(is_usable).unwrap_or_else(temporary)
});

/// The folder that the variable names, or else this machine's within the user's state folder.
///
/// A home folder may be mounted on several machines. Locks and process ids mean nothing from one to the next, so a
/// machine that read another's ledgers could take a live run for a dead one.
pub fn of(environment: &Environment) -> PathBuf {
    environment.path(VARIABLE).unwrap_or_else(|| DEFAULT.clone())
}

/// `folder`, and if that is the default also the place where earlier releases kept the same things.
pub fn with_earlier(folder: &Path) -> Vec<PathBuf> {
    let is_default = of_all_machines().is_some_and(|parent| parent.join(machine()) == folder);
    let earlier = is_default.then(temporary).filter(|earlier| is_private(earlier));
    [folder.to_owned()].into_iter().chain(earlier).collect()
}

/// The folders of the user's other machines, if `folder` is a default one.
pub(crate) fn of_other_machines(folder: &Path) -> Vec<PathBuf> {
    let parent = of_all_machines().filter(|parent| folder.parent() == Some(parent));
    let entries = parent.and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|other| other != folder).collect()
}

/// Whether `folder` is this user's, and nobody else can write to it.
pub fn is_private(folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|metadata| metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o022 == 0)
}

fn of_all_machines() -> Option<PathBuf> {
    let named = Environment::default().text("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    state.is_absolute().then(|| state.join("sandbox-harness"))
}

/// Cloned machines may share an id, and others a name such as `localhost`.
fn machine() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    file_name(&format!("{} {id:.8}", rustix::system::uname().nodename().to_string_lossy()))
}

fn temporary() -> PathBuf {
    let folder = std::env::temp_dir().join(format!("sandbox-harness-{}", geteuid().as_raw()));
    std::path::absolute(&folder).unwrap_or(folder)
}
