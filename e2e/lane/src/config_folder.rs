//! The lane's `XDG_CONFIG_HOME`. OpenShell's CLI and SDKs find the lane's gateway only there, and must not see or
//! change the user's own.
//!
//! Every other program keeps its settings and its logins there too. So all but `openshell` is a link to the user's.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use walkdir::WalkDir;

use crate::state::Local;

const OWN: &str = "openshell";

/// The user's own folder, by the settings that this process was started with.
pub fn of_the_user() -> Option<PathBuf> {
    Environment::default().path("XDG_CONFIG_HOME").or_else(|| Some(std::env::home_dir()?.join(".config")))
}

pub fn of_the_lane(local: &Local) -> PathBuf {
    local.scratch.join("config")
}

/// Links whatever the user's folder has by now.
pub fn refresh(local: &Local) -> Result<()> {
    let folder = of_the_lane(local);
    let link_all = || {
        fs::create_dir_all(&folder)?;
        for entry in local.users_config.iter().flat_map(|users| others_in(users)) {
            match symlink(entry.path(), folder.join(entry.file_name())) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                linked => linked?,
            }
        }
        io::Result::Ok(())
    };
    link_all().with_context(|| format!("could not prepare {}", folder.display()))
}

/// Copies to the user's folder what programs have added to the lane's, such as a first login, before that goes.
pub fn give_back(local: &Local) -> Result<()> {
    let (folder, Some(users)) = (of_the_lane(local), &local.users_config) else { return Ok(()) };
    for added in others_in(&folder).filter(|entry| !entry.path().is_symlink()) {
        for entry in WalkDir::new(added.path()) {
            let entry = entry?;
            let target = users.join(entry.path().strip_prefix(&folder)?);
            copy_if_newer(entry.path(), &target).with_context(|| format!("could not write {}", target.display()))?;
        }
    }
    Ok(())
}

fn copy_if_newer(from: &Path, to: &Path) -> io::Result<()> {
    let source = from.symlink_metadata()?;
    if let Ok(present) = to.symlink_metadata()
        && !(source.is_file() && present.modified()? < source.modified()?)
    {
        return Ok(());
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    match source.file_type() {
        kind if kind.is_dir() => fs::create_dir(to).and_then(|()| fs::set_permissions(to, source.permissions())),
        kind if kind.is_symlink() => symlink(fs::read_link(from)?, to),
        kind if kind.is_file() => fs::copy(from, to).map(drop),
        _ => Ok(()),
    }
}

fn others_in(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.file_name() != OWN)
}
