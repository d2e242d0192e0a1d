//! What an attempt's calls printed, as its folder has it.
//!
//! A call that has returned is in `calls.log`. One that still runs has a file of its own, which stays if the test is
//! killed. An attempt that passed keeps only an excerpt, so that a failing one can be compared with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::Output;
use crate::util::redact::redact;
use crate::util::text::{strip_ansi, tail};

pub const CALLS_FILE: &str = "calls.log";
pub(super) const EXCERPT_FILE: &str = "output.json";
pub(super) const MOST_PER_STREAM: usize = 16 << 10;

const MARGINS: [&str; 2] = ["  out| ", "  err| "];

/// An excerpt has the first and the last lines of the first commands.
const MOST_EXCERPTED_CALLS: usize = 100;
const LINES_AT_EACH_END: usize = 15;
const LONGEST_EXCERPTED_LINE: usize = 200;

/// The lines that each call printed, by the call's number.
pub type Printed = BTreeMap<u64, Vec<String>>;

/// The name of the file of a call that has not returned.
pub(super) fn unfinished_file(call: u64) -> String {
    format!("call-{call}.log")
}

/// The end of both streams without secrets, each line after a margin that names its stream.
pub(super) fn with_margins(output: &Output) -> String {
    let mut lines = String::new();
    // The CLI wraps its errors, and could so split a secret in two.
    for (margin, text) in MARGINS.into_iter().zip([output.stdout(), &output.stderr_text()]) {
        // Masking starts before the part that is kept, so that the cut cannot expose half a secret.
        let text = redact(&strip_ansi(&tail(text, 4 * MOST_PER_STREAM)));
        lines.extend(tail(&text, MOST_PER_STREAM).lines().map(|line| format!("{margin}{line}\n")));
    }
    lines
}

/// All the output that `folder` has, apart from an excerpt.
pub fn read(folder: &Path) -> Printed {
    read_of(folder, |_| true)
}

/// The part of the output by which attempts are compared. It is the same whether or not the attempt has passed, and is
/// `None` for one that passed under an earlier release.
pub fn excerpt(folder: &Path) -> Option<Printed> {
    if !folder.join(CALLS_FILE).exists() {
        return serde_json::from_slice(&fs::read(folder.join(EXCERPT_FILE)).ok()?).ok();
    }
    let is_routine = |verb: &str| ["get", "create", "stop", "start", "delete"].contains(&verb);
    let shorten = |(call, mut lines): (u64, Vec<String>)| {
        if lines.len() > 2 * LINES_AT_EACH_END {
            lines.drain(LINES_AT_EACH_END..lines.len() - LINES_AT_EACH_END);
        }
        lines.iter_mut().for_each(|line| line.truncate(line.floor_char_boundary(LONGEST_EXCERPTED_LINE)));
        (call, lines)
    };
    Some(read_of(folder, |verb| !is_routine(verb)).into_iter().take(MOST_EXCERPTED_CALLS).map(shorten).collect())
}

fn read_of(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Printed {
    let text_of = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let mut printed = Printed::new();
    let mut current = None;
    for line in text_of(&folder.join(CALLS_FILE)).lines() {
        match (without_margin(line), current) {
            (Some(text), Some(call)) => printed.entry(call).or_default().push(text.into()),
            (Some(_), None) => {}
            (None, _) => {
                current = heading(line).filter(|(_, verb)| *verb != "$" && is_wanted(verb)).map(|(call, _)| call);
                printed.extend(current.map(|call| (call, Vec::new())));
            }
        }
    }
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        let number = |name: &str| name.strip_prefix("call-")?.strip_suffix(".log")?.parse().ok();
        if let Some(call) = file.file_name().to_str().and_then(number) {
            let lines = || text_of(&file.path()).lines().filter_map(without_margin).map(String::from).collect();
            printed.entry(call).or_insert_with(lines);
        }
    }
    printed
}

/// The number and the next word of a line such as `TIME #7 exec exited with status 0`. A call begins with `$`.
fn heading(line: &str) -> Option<(u64, &str)> {
    let mut words = line.split(' ');
    humantime::parse_rfc3339(words.next()?).ok()?;
    Some((words.next()?.strip_prefix('#')?.parse().ok()?, words.next()?))
}

/// The text of a line of output, or `None` for any other line.
pub fn without_margin(line: &str) -> Option<&str> {
    MARGINS.iter().find_map(|margin| line.strip_prefix(margin))
}

#[cfg(test)]
mod tests {
    use super::super::discard_evidence;
    use super::super::recorder::Recorder;
    use super::*;

    #[test]
    fn a_passed_attempt_keeps_the_same_excerpt_that_a_failed_one_has() {
        let folder = tempfile::tempdir().unwrap();
        let recorder = Recorder::resume(folder.path());
        let call = |verb: &str, stdout: &str| {
            let number = recorder.called(&["sandbox".into(), verb.into()], "sh -c 'a\n  out| of the script'", None);
            recorder.returned(number, Some(&Output::new(Some(0), stdout, "done")));
            number
        };
        let (get, exec) = (call("get", "{}"), call("exec", &"a line\n".repeat(99)));
        assert_eq!(read(folder.path())[&get], ["{}", "done"]);

        let before = excerpt(folder.path()).unwrap();
        assert_eq!(Vec::from_iter(before.iter().map(|(call, lines)| (*call, lines.len()))), [(exec, 30)]);
        for _ in 0..2 {
            discard_evidence(folder.path());
            assert_eq!(excerpt(folder.path()).as_ref(), Some(&before));
        }
        assert!(read(folder.path()).is_empty());
    }
}
