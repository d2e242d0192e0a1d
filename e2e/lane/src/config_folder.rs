//! The lane's `XDG_CONFIG_HOME`. OpenShell's CLI and SDKs find the lane's gateway only there, and must not see or
//! change the user's own.
//!
//! Every other program keeps its settings and its logins there too. So all but `openshell` is a link to the user's.

use std::collections::BTreeMap;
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
        link_each(local.users_config.iter().flat_map(|users| others_in(users)), &folder)
    };
    link_all().with_context(|| format!("could not prepare {}", folder.display()))
}

/// Gives `folder` a link to each of `entries`, unless it has something of that name.
fn link_each(mut entries: impl Iterator<Item = fs::DirEntry>, folder: &Path) -> io::Result<()> {
    entries.try_for_each(|entry| match symlink(entry.path(), folder.join(entry.file_name())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    })
}

/// Copies to the user's folder what programs have added to the lane's, such as a first login, before that goes.
pub fn give_back(local: &Local) -> Result<()> {
    let (folder, Some(users)) = (of_the_lane(local), &local.users_config) else { return Ok(()) };
    let mut added = others_in(&folder).filter(|entry| !entry.path().is_symlink());
    added.try_for_each(|added| copy_tree(&added.path(), &users.join(added.file_name())))
}

/// A folder of links to another, in which a few files differ.
pub struct Overlay {
    root: PathBuf,
    /// Each real folder in it, with the one that it stands for.
    folders: BTreeMap<PathBuf, PathBuf>,
    replaced: Vec<PathBuf>,
}

impl Overlay {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), folders: BTreeMap::new(), replaced: Vec::new() }
    }

    /// Makes the folder `at` show `original`. The folders along the path `opened` are real, so that files in them can differ.
    /// The folders above `at` must have been opened already.
    pub fn link(&mut self, at: &Path, original: &Path, opened: &Path) -> io::Result<()> {
        let (folder, mut parts) = (self.root.join(at), opened.iter());
        if folder != self.root {
            self.unlink(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        link_each(fs::read_dir(original).into_iter().flatten().flatten(), &folder)?;
        self.folders.insert(folder, original.into());
        parts.next().map_or(Ok(()), |next| self.link(&at.join(next), &original.join(next), parts.as_path()))
    }

    /// Removes the link at `path`, if that is one. A path that leads through a link is the user's, and is refused.
    fn unlink(&self, path: &Path) -> io::Result<()> {
        match path.parent().is_some_and(|parent| self.folders.contains_key(parent)) {
            true if path.is_symlink() => fs::remove_file(path),
            true => Ok(()),
            false => Err(io::Error::other(format!("{} is in a folder that has not been opened", path.display()))),
        }
    }

    pub fn replace(&mut self, file: PathBuf, contents: &str) -> io::Result<()> {
        let path = self.root.join(file);
        self.unlink(&path)?;
        fs::write(&path, contents)?;
        self.replaced.push(path);
        Ok(())
    }

    /// Copies back what programs have added or replaced, such as a token that was refreshed.
    pub fn give_back(&self) -> Result<()> {
        for (folder, original) in &self.folders {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if !path.is_symlink() && !self.folders.contains_key(&path) && !self.replaced.contains(&path) {
                    copy_tree(&path, &original.join(entry.file_name()))?;
                }
            }
        }
        Ok(())
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let target = PathBuf::from_iter(to.components().chain(entry.path().strip_prefix(from)?.components()));
        copy_if_newer(entry.path(), &target).with_context(|| format!("could not write {}", target.display()))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlay_changes_nothing_of_the_original_but_what_a_program_has_written() {
        let (users, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (own, root) = (Path::new("openshell/gateways/g"), scratch.path().join("config"));
        let files = ["metadata.json", "mtls/ca.crt", "mtls/tls.key", "token"].map(|file| own.join(file));
        fs::create_dir_all(users.path().join(own).join("mtls")).unwrap();
        files.iter().for_each(|file| fs::write(users.path().join(file), "theirs").unwrap());
        let read = |root: &Path| files.each_ref().map(|file| fs::read_to_string(root.join(file)).unwrap());

        let mut overlay = Overlay::new(&root);
        overlay.link(Path::new(""), users.path(), own).unwrap();
        assert!(overlay.replace(files[1].clone(), "ours").is_err(), "its folder is still a link");
        overlay.link(own, &users.path().join(own), Path::new("mtls")).unwrap();
        files[..2].iter().for_each(|file| overlay.replace(file.clone(), "ours").unwrap());
        assert_eq!([read(&root), read(users.path())], [["ours", "ours", "theirs", "theirs"], ["theirs"; 4]]);

        fs::write(root.join("new"), "refreshed")
            .and_then(|()| fs::rename(root.join("new"), root.join(&files[3])))
            .unwrap();
        fs::File::open(users.path().join(&files[3])).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        overlay.give_back().unwrap();
        assert_eq!(read(users.path()), ["theirs", "theirs", "theirs", "refreshed"]);
    }
}
