//! The files of evidence in an attempt's folder, and reading them into a page.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use sandbox_harness_core::store::run_folder::user_files::{ATTACHMENTS, COLLECTED};
use sandbox_harness_core::util::text::tail;
use serde::Serialize;
use walkdir::WalkDir;

pub const MOST_PER_FILE: usize = 64 << 10;
/// Half of the page's limit. Messages have a quarter.
const MOST_EMBEDDED: usize = 8 << 20;

#[derive(Serialize)]
pub struct Embedded {
    name: String,
    text: String,
}

/// The files under `folder`, by their paths within it. Links are not followed, so none is from outside the folder.
pub fn names(folder: &Path) -> impl Iterator<Item = String> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files.filter_map(move |entry| Some(entry.path().strip_prefix(folder).ok()?.to_string_lossy().into()))
}

/// Whether the file with this `name` in an attempt's folder comes from the user's program, and not from the cluster:
/// it was attached or collected, is a note about those, or has a main process's output.
pub fn is_of_the_program(name: &str) -> bool {
    let is_or_is_about = |part: &str, folder: &str| part.split('.').next() == Some(folder);
    match name.split('/').collect::<Vec<_>>()[..] {
        [first, ..] if is_or_is_about(first, ATTACHMENTS) => true,
        [only] => only.ends_with(".main.log"),
        [_sandbox, second, ..] => second == "main.log" || is_or_is_about(second, COLLECTED),
        [] => false,
    }
}

/// Reads evidence into the page, until its total size reaches the limit.
pub struct Embedder {
    room: Cell<usize>,
}

impl Embedder {
    pub fn new() -> Self {
        Self { room: Cell::new(MOST_EMBEDDED) }
    }

    pub fn embed(&self, folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<Embedded> {
        let file = |name: String| {
            let text = self.end_of(&folder.join(&name)).unwrap_or_else(|cause| format!("[could not be read: {cause}]"));
            Embedded { name, text }
        };
        names(folder).filter(|name| wanted(name)).map(file).collect()
    }

    /// As much of the end of `text` as there is room for.
    pub fn fit(&self, text: &str) -> String {
        let text = tail(text, self.room.get().min(MOST_PER_FILE));
        self.charge(text.as_bytes());
        text.into()
    }

    pub fn is_full(&self) -> bool {
        self.room.get() == 0
    }

    fn end_of(&self, path: &Path) -> std::io::Result<String> {
        let mut file = std::fs::File::open(path)?;
        let length = file.metadata()?.len();
        let taken = length.min(self.room.get().min(MOST_PER_FILE) as u64);
        file.seek(SeekFrom::Start(length - taken))?;
        let mut bytes = Vec::new();
        file.take(taken).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        if text.matches(['\0', char::REPLACEMENT_CHARACTER]).count() > 3 + bytes.len() / 10 {
            return Ok(format!("[{length} bytes that are not text; the run's folder has them]"));
        }
        self.charge(text.as_bytes());
        let cut =
            (taken < length).then(|| format!("[the first {} bytes are only in the run's folder]\n", length - taken));
        Ok(cut.unwrap_or_default() + &text)
    }

    fn charge(&self, bytes: &[u8]) {
        // Escaping makes each of these up to six bytes.
        let escapes = bytes.iter().filter(|byte| b"<>&\"'/".contains(byte)).count();
        self.room.update(|room| room.saturating_sub(bytes.len() + 5 * escapes));
    }
}
