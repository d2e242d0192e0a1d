//! What a child process has printed: all of it at once, or line by line as it arrives.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::util::redact::redact;
use crate::util::text::strip_ansi;

const MOST_OUTPUT_MIB: u64 = 64;

/// How much of a command's output an error repeats.
const MOST_QUOTED: usize = 8 << 10;

/// How a command ended, and what it printed.
///
/// Each stream holds at most 64 MiB. In the text forms, bytes that are not UTF-8 become U+FFFD.
#[derive(Clone, Debug)]
pub struct Output {
    status: Option<i32>,
    stdout: Stream,
    stderr: Stream,
}

#[derive(Clone)]
struct Stream {
    text: String,
    /// Kept only if they are not UTF-8, and so differ from `text`.
    bytes: Option<Vec<u8>>,
}

impl Stream {
    fn new(bytes: Vec<u8>) -> Self {
        match String::from_utf8(bytes) {
            Ok(text) => Self { text, bytes: None },
            Err(error) => {
                Self { text: String::from_utf8_lossy(error.as_bytes()).into(), bytes: Some(error.into_bytes()) }
            }
        }
    }

    fn bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or(self.text.as_bytes())
    }
}

/// Secrets are masked, because this form ends up in logs.
impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        redact(&self.text).fmt(f)
    }
}

impl Output {
    #[doc(hidden)]
    pub fn new(status: Option<i32>, stdout: impl Into<Vec<u8>>, stderr: impl Into<Vec<u8>>) -> Self {
        Self { status, stdout: Stream::new(stdout.into()), stderr: Stream::new(stderr.into()) }
    }

    /// The exit status. It is `None` if a signal ended the CLI, or if the command is still running.
    pub fn status(&self) -> Option<i32> {
        self.status
    }

    /// Whether the exit status is 0.
    pub fn success(&self) -> bool {
        self.status == Some(0)
    }

    /// Standard output.
    pub fn stdout(&self) -> &str {
        &self.stdout.text
    }

    /// Standard error.
    pub fn stderr(&self) -> &str {
        &self.stderr.text
    }

    /// Standard output, byte for byte.
    pub fn stdout_bytes(&self) -> &[u8] {
        self.stdout.bytes()
    }

    /// Standard error, byte for byte.
    pub fn stderr_bytes(&self) -> &[u8] {
        self.stderr.bytes()
    }

    /// Standard output and then standard error, as they were printed.
    #[doc(hidden)]
    pub fn combined(&self) -> String {
        [self.stdout(), self.stderr()].concat()
    }
}

/// The end of `text` without secrets, for an error message.
pub fn quote(text: &str) -> String {
    // Masking starts before the part that is kept, so that the cut cannot expose half a secret.
    let start = text.floor_char_boundary(text.len().saturating_sub(4 * MOST_QUOTED));
    let masked = redact(&text[start..]);
    let kept = &masked[masked.ceil_char_boundary(masked.len().saturating_sub(MOST_QUOTED))..];
    match start + masked.len() - kept.len() {
        0 => kept.trim().into(),
        cut => format!("[the first {cut} bytes were cut]\n{}", kept.trim_end()),
    }
}

/// `text` quoted and indented under a `heading`, to continue a sentence. It is empty if `text` is.
pub fn quote_under(heading: &str, text: &str) -> String {
    match quote(text) {
        quoted if quoted.is_empty() => quoted,
        quoted => format!("; {heading}:\n  {}", quoted.replace('\n', "\n  ")),
    }
}

/// The two files that a child prints to. They can be read while it runs, and after it has gone.
#[derive(Clone, Debug)]
pub struct OutputFiles {
    pub(super) stdout: Arc<File>,
    pub(super) stderr: Arc<File>,
}

impl OutputFiles {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { stdout: unnamed_file()?.into(), stderr: unnamed_file()?.into() })
    }

    pub(super) fn check_size(&self) -> io::Result<()> {
        checked_size(&self.stdout).and(checked_size(&self.stderr)).map(drop)
    }

    /// Everything that has been printed so far.
    pub(crate) fn read(&self, status: Option<i32>) -> io::Result<Output> {
        let read = |file: &File| {
            let mut bytes = vec![0; checked_size(file)?];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes)
        };
        Ok(Output::new(status, read(&self.stdout)?, read(&self.stderr)?))
    }

    /// How many bytes have been printed, on both streams together.
    pub(crate) fn size(&self) -> u64 {
        [&self.stdout, &self.stderr].iter().flat_map(|file| file.metadata()).map(|about| about.len()).sum()
    }

    /// The last few kilobytes of standard output and of standard error. The cost does not grow with the output.
    pub(crate) fn recent(&self) -> io::Result<[Vec<u8>; 2]> {
        let end_of = |file: &Arc<File>| {
            // More than is quoted, so that the cut cannot expose the second half of a secret.
            let offset = file.metadata()?.len().saturating_sub(4 * MOST_QUOTED as u64);
            let mut bytes = Vec::new();
            Position { file: Arc::clone(file), offset }.take(4 * MOST_QUOTED as u64).read_to_end(&mut bytes)?;
            io::Result::Ok(bytes)
        };
        Ok([end_of(&self.stdout)?, end_of(&self.stderr)?])
    }

    /// The same as one text, without colours.
    pub fn recent_text(&self) -> io::Result<String> {
        Ok(self.recent()?.map(|bytes| strip_ansi(&String::from_utf8_lossy(&bytes))).concat())
    }

    /// Readers of standard output and of standard error, each from its first line.
    pub fn lines(&self) -> [Lines; 2] {
        [&self.stdout, &self.stderr].map(|file| Lines::at(Arc::clone(file), 0))
    }
}

/// A file that goes when it is closed. On Linux it is in memory, so that a sandbox can be removed even
/// when the temporary folder is full or missing.
pub fn unnamed_file() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::memfd_create("sandbox-harness", rustix::fs::MemfdFlags::CLOEXEC)?.into());
    #[cfg(not(target_os = "linux"))]
    return tempfile::tempfile();
}

fn checked_size(file: &File) -> io::Result<usize> {
    let size = file.metadata()?.len();
    if size > MOST_OUTPUT_MIB << 20 {
        return Err(io::Error::other(format!("it printed more than {MOST_OUTPUT_MIB} MiB; write that to a file")));
    }
    Ok(size as usize)
}

/// The lines of a file that is still being written.
pub struct Lines {
    reader: BufReader<Position>,
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines from `offset` on.
    pub(crate) fn at(file: Arc<File>, offset: u64) -> Self {
        Self { reader: BufReader::new(Position { file, offset }), unfinished: Vec::new() }
    }

    /// The next line without its ending, if it has arrived. Once the writer has `ended`, a last line
    /// needs no ending.
    pub fn next(&mut self, ended: bool) -> io::Result<Option<String>> {
        self.reader.read_until(b'\n', &mut self.unfinished)?;
        if self.unfinished.is_empty() || !(ended || self.unfinished.ends_with(b"\n")) {
            return Ok(None);
        }
        let line = std::mem::take(&mut self.unfinished);
        Ok(Some(String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned()))
    }

    /// A second reader that starts where this one is now.
    pub fn fork(&self) -> Self {
        let Position { file, offset } = self.reader.get_ref();
        let position = Position { file: Arc::clone(file), offset: offset - self.reader.buffer().len() as u64 };
        Self { reader: BufReader::new(position), unfinished: self.unfinished.clone() }
    }

    /// Reads on to the next line that holds `text`, and returns it without colours.
    pub fn find(&mut self, text: &str, ended: bool) -> io::Result<Option<String>> {
        while let Some(line) = self.next(ended)? {
            let plain = if line.contains('\x1b') { strip_ansi(&line) } else { line };
            if plain.contains(text) {
                return Ok(Some(plain));
            }
        }
        Ok(None)
    }
}

/// Reads by position, because the child shares the file's cursor.
struct Position {
    file: Arc<File>,
    offset: u64,
}

impl Read for Position {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_line_is_returned_only_once_it_is_whole() {
        let files = OutputFiles::new().unwrap();
        let [mut lines, _] = files.lines();
        let print = |bytes: &[u8]| (&*files.stdout).write_all(bytes).unwrap();

        print(b"caf\xc3");
        assert_eq!(lines.next(false).unwrap(), None);
        print(b"\xa9\r\n\nlast");
        assert_eq!(lines.next(false).unwrap().unwrap(), "café");
        assert_eq!(lines.next(false).unwrap().unwrap(), "");
        assert_eq!(lines.next(false).unwrap(), None);
        assert_eq!(lines.next(true).unwrap().unwrap(), "last");
        assert_eq!(lines.next(true).unwrap(), None);
    }
}
