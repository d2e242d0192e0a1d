//! A failure's message without what differs from one attempt to the next, so that equal causes read the same.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const MOST_LINES: usize = 6;
const LONGEST_LINE: usize = 300;

const DURATION: &str = r"\d+(?:\.\d+)?(?:ns|µs|us|ms|s|m|h)\b(?: \d+[ms]\b)*";

/// Each pattern with what stands in for it. An exit status or an HTTP status is too short for any of them.
static VARIABLE: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"e2e-[a-z0-9]{6}(?:-[a-z0-9]{8})?\b", "NAME"),
        (r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?", "TIME"),
        (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:0x)?[0-9a-f]{8,}\b|\.tmp\w{6}|\btmp\.\w{6,}", "ID"),
        (&*format!(r"\b{DURATION}"), "TIME"),
        (r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b", "ADDRESS"),
        // A line of a source file tells one assertion from another, however long the file is.
        (r"(?<kept>\.rs:\d+)|\b\d{4,}\b", "N"),
    ]
    .map(|(pattern, word)| (Regex::new(pattern).expect("it is valid"), word))
});

/// A line of a timeline that an error quotes, or the heading of one.
static QUOTED_EVENT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"^\s*{DURATION}(?:  | ago: )|^what led to it ")).expect("it is valid"));

/// The first lines of `message`, with no names, ids, times or quoted events. The attempt had these `sandboxes`.
pub fn of(message: &str, sandboxes: &[&str]) -> String {
    let lines = message.lines().filter(|line| !line.trim().is_empty() && !QUOTED_EVENT.is_match(line));
    // Cutting comes last, as its place depends on the length of what is taken out.
    let lines = lines.take(MOST_LINES).map(|line| generalise(line, sandboxes).chars().take(LONGEST_LINE).collect());
    lines.collect::<Vec<String>>().join("\n")
}

/// `text` with a word in place of each name, id and time.
pub fn generalise(text: &str, sandboxes: &[&str]) -> String {
    let is_boundary = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let unnamed = text.split_inclusive(is_boundary).map(|piece| {
        let word = piece.trim_end_matches(is_boundary);
        // A resource is named after its workspace and its sandbox.
        let name = word.rsplit("--").next().filter(|name| sandboxes.contains(name) && !word.starts_with('-'));
        name.map_or(piece.into(), |_| format!("NAME{}", &piece[word.len()..]))
    });
    VARIABLE.iter().fold(unnamed.collect(), |text: String, (pattern, word)| {
        pattern
            .replace_all(&text, |found: &Captures| found.name("kept").map_or(*word, |kept| kept.as_str()).to_owned())
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_varies_goes_and_what_tells_causes_apart_stays() {
        for (message, expected) in [
            ("`openshell sandbox stop db` exited with status 1", "`openshell sandbox stop NAME` exited with status 1"),
            ("Pod default--db [7be0c1d2] of dbx, --db: 409", "Pod NAME [ID] of dbx, --db: 409"),
            ("workspace e2e-4k2p9x-7fq1a0zz, context sandbox-e2e-4k2p9x", "workspace NAME, context sandbox-NAME"),
            (
                "gave up after 4m 48s, 3.8s or 250ms at 2026-12-25T08:00:00.1Z",
                "gave up after TIME, TIME or TIME at TIME",
            ),
            ("uid 0b9e7c1e-5f0a-4c57-9d53-1f2e3d4c5b6a in /tmp/.tmpAb3xYz/a", "uid ID in /tmp/ID/a"),
            (
                "10.0.0.7:41234 refused pid 31337\n  at tests/a.rs:1204:5",
                "ADDRESS refused pid N\n  at tests/a.rs:1204:5",
            ),
            (
                "it broke\nwhat led to it in sandbox db:\n   0.013s  $ a\n  1.2s ago: b\nand leaked",
                "it broke\nand leaked",
            ),
        ] {
            assert_eq!(of(message, &["db"]), expected);
        }
    }
}
