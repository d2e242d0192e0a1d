//! libtest's closing list of failures. Nothing else says which tests of one process returned an error.

use std::collections::BTreeSet;

use sandbox_harness_core::util::clock::Uptime;
use serde::{Deserialize, Serialize};

const LONGEST_LINE: usize = 4096;

/// The list that one test binary printed. It does not say which binary that was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailureList {
    /// When the run read it.
    pub at: Uptime,
    pub names: BTreeSet<String>,
}

/// Finds the lists in a command's output.
#[derive(Default)]
pub struct ListReader {
    line: Vec<u8>,
    names: BTreeSet<String>,
    is_in_list: bool,
}

impl ListReader {
    /// Takes in the next `bytes`, and adds the lists that end in them to `lists`.
    pub fn read(&mut self, bytes: &[u8], lists: &mut Vec<FailureList>) {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(&part[..part.len().min(LONGEST_LINE - self.line.len())]);
            if !part.ends_with(b"\n") {
                continue;
            }
            match self.line.trim_ascii_end() {
                b"failures:" => (self.names, self.is_in_list) = (BTreeSet::new(), true),
                [b' ', b' ', b' ', b' ', name @ ..] if self.is_in_list => {
                    self.names.insert(String::from_utf8_lossy(name).into());
                }
                line if line.starts_with(b"test result: ") => {
                    lists.push(FailureList { at: Uptime::now(), names: std::mem::take(&mut self.names) });
                }
                _ => self.is_in_list = false,
            }
            self.line.clear();
        }
    }
}

/// A process whose status does not say which of its tests failed.
pub struct Binary<'a> {
    /// When the last of its tests that used the harness was seen at work.
    pub last_seen: Uptime,
    /// Whether its status is known, and is not 0.
    pub has_failed: bool,
    /// The tests that the harness saw fail.
    pub failures: Vec<&'a str>,
}

impl Binary<'_> {
    /// Takes its list out of `lists`, which are oldest first: the first that came after its tests and that fits.
    ///
    /// Ask for the binaries in the order in which they ended. If a pipe has held the output back, only that order
    /// and the known failures tell the lists apart.
    pub fn take_list(&self, lists: &mut Vec<FailureList>) -> Option<FailureList> {
        let later = lists.partition_point(|list| list.at < self.last_seen)..lists.len();
        let mut candidates = later.filter(|at| !(self.has_failed && lists[*at].names.is_empty()));
        let fitting = candidates.clone().find(|at| self.failures.iter().all(|name| lists[*at].names.contains(*name)));
        let at = fitting.or(candidates.next())?;
        Some(lists.remove(at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "test a ... FAILED\n\nfailures:\n\n---- a stdout ----\n    indented\n\nfailures:\n    a\n    b::c\n\n    \
                          d\ntest result: FAILED. 0 passed\n\ntest result: ok. 1 passed\nfailures:\r\n    e\r\n\r\ntest result: FAILED.\r\n";

    fn read(size: usize) -> Vec<FailureList> {
        let (mut reader, mut lists) = (ListReader::default(), Vec::new());
        OUTPUT.as_bytes().chunks(size).for_each(|bytes| reader.read(bytes, &mut lists));
        lists
    }

    #[test]
    fn the_lists_are_read_however_the_output_is_split() {
        for size in 1..=OUTPUT.len() {
            let names = Vec::from_iter(read(size).into_iter().map(|list| Vec::from_iter(list.names).join(" ")));
            assert_eq!(names, ["a b::c", "", "e"], "in parts of {size}");
        }
    }

    #[test]
    fn each_binary_gets_its_own_list() {
        let mut lists = read(OUTPUT.len());
        let mut first_name = |last_seen, failures| {
            Binary { last_seen, has_failed: true, failures }.take_list(&mut lists)?.names.pop_first()
        };
        assert_eq!(first_name(Uptime::now(), vec![]), None, "every list came before its tests");
        assert_eq!(first_name(Uptime::default(), vec!["e"]).unwrap(), "e");
        assert_eq!(first_name(Uptime::default(), vec![]).unwrap(), "a");
        assert_eq!(first_name(Uptime::default(), vec![]), None, "the list that is left has no failure");
    }
}
