//! Files that a test has asked to have in its evidence: those that it attaches, and those collected from a sandbox.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use super::check_written;
use crate::util::redact::{redact, redact_bytes};

/// Within an attempt's folder.
pub const ATTACHMENTS: &str = "attachments";
/// Within a sandbox's folder.
pub const COLLECTED: &str = "files";

/// Of a longer file, the end is kept.
const MOST_PER_FILE: usize = 2 << 20;
pub(crate) const MOST_IN_ALL: usize = 16 << 20;
const MOST_FILES: usize = 100;
const LONGEST_NAME: usize = 200;

/// How much of a file's end is read. Masking starts before the part that is kept, so that the cut cannot expose half a
/// secret.
pub(crate) const MOST_READ_PER_FILE: usize = MOST_PER_FILE + (32 << 10);

/// One folder of such files, with its limits. What is cut or left out is noted in `FOLDER.notes.txt` beside it.
pub(crate) struct UserFiles {
    folder: PathBuf,
    sizes: HashMap<PathBuf, usize>,
}

impl UserFiles {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, sizes: HashMap::new() }
    }

    /// Saves a file of `size` bytes that ends in `end`, without secrets. No `name` leads out of the folder.
    pub(crate) fn save(&mut self, name: &Path, end: &[u8], size: usize) {
        let masked = redact_bytes(&end[end.len().saturating_sub(MOST_READ_PER_FILE)..]);
        let is_cut = size > MOST_PER_FILE;
        // Masks can make the text shorter, so the margin is taken off the beginning whatever is left.
        let margin = end.len().min(MOST_READ_PER_FILE).saturating_sub(MOST_PER_FILE).min(masked.len());
        let kept = &masked[margin..];

        let path = self.folder.join(within(name));
        let others = Vec::from_iter(self.sizes.iter().filter(|(other, _)| **other != path).map(|(_, size)| *size));
        if others.len() >= MOST_FILES || others.iter().sum::<usize>() + kept.len() > MOST_IN_ALL {
            let limit = format!("{MOST_FILES} files and {} MiB", MOST_IN_ALL >> 20);
            return self.note(&format!("{} is left out: the limit is {limit} in all", name.display()));
        }
        // A name may clash with an earlier file's folder, which is no loss of the harness's own evidence.
        match path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, kept)) {
            Err(cause) => return self.note(&format!("{} could not be saved: {cause}", name.display())),
            Ok(()) => self.sizes.insert(path, kept.len()),
        };
        if is_cut {
            let limit = MOST_PER_FILE >> 20;
            self.note(&format!("{} has {size} bytes, of which the last {limit} MiB are kept", name.display()));
        }
    }

    pub(crate) fn note(&self, text: &str) {
        let append = || {
            self.folder.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = File::options().create(true).append(true).open(self.folder.with_extension("notes.txt"))?;
            writeln!(file, "{}", redact(text.trim_end()))
        };
        check_written(append());
    }
}

/// `name` as a relative path that stays inside a folder, and that CI systems accept in an artifact.
fn within(name: &Path) -> PathBuf {
    let is_refused = |c: char| c.is_control() || "\"\\:<>|*?".contains(c);
    let part = |component| {
        let Component::Normal(part) = component else { return None };
        let mut part = redact(&part.to_string_lossy()).replace(is_refused, "_");
        part.truncate(part.floor_char_boundary(LONGEST_NAME));
        Some(part)
    };
    let path = PathBuf::from_iter(name.components().filter_map(part));
    if path.as_os_str().is_empty() { "unnamed".into() } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_the_folder() {
        for (name, expected) in [("../../a/./b.log", "a/b.log"), ("/etc/x:y\n", "etc/x_y_"), ("..", "unnamed")] {
            assert_eq!(within(Path::new(name)), Path::new(expected));
        }
    }

    #[test]
    fn what_is_over_a_limit_is_cut_or_left_out_and_said_to_be() {
        let root = tempfile::tempdir().unwrap();
        let mut files = UserFiles::new(root.path().join(ATTACHMENTS));
        let long = [vec![0; MOST_PER_FILE], b"the end".into()].concat();
        files.save(Path::new("long"), &long, long.len());
        (1..=MOST_FILES).for_each(|number| files.save(Path::new(&number.to_string()), b"a", 1));
        files.save(Path::new("1"), b"again", 5);

        let read = |name: &str| fs::read(root.path().join(name)).unwrap();
        assert!(read("attachments/long").len() == MOST_PER_FILE && read("attachments/long").ends_with(b"the end"));
        assert_eq!(read("attachments/1"), b"again");
        assert_eq!(
            String::from_utf8(read("attachments.notes.txt")).unwrap(),
            "long has 2097159 bytes, of which the last 2 MiB are kept\n\
             100 is left out: the limit is 100 files and 16 MiB in all\n"
        );
    }
}
