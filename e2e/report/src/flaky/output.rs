//! What a command printed, as phrases that attempts can have in common.

use std::collections::HashSet;

use crate::cause::generalise;

const SHORTEST_WORD: usize = 4;

/// Each line without names, ids and times; then each with no numbers at all; then each word. The lines come first, so
/// that a word is reported only where it separates the attempts better than any line does.
pub fn phrases(lines: &[String], sandbox: Option<&str>) -> Vec<String> {
    let lines = lines.iter().map(|line| generalise(line.trim(), sandbox.as_slice()).replace('`', "'"));
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
    if lines.is_empty() {
        return vec!["nothing".into()];
    }
    let whole = lines.iter().cloned().chain(lines.iter().map(|line| without_numbers(line)));
    let words = lines.iter().flat_map(|line| line.split(|c: char| !c.is_alphabetic()));
    let words = words.filter(|word| word.len() >= SHORTEST_WORD).map(|word| format!("the word `{word}`"));
    let mut seen = HashSet::new();
    whole.map(|line| format!("`{line}`")).chain(words).filter(|phrase| seen.insert(phrase.clone())).collect()
}

fn without_numbers(line: &str) -> String {
    let characters = Vec::from_iter(line.chars());
    let runs = characters.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| if run[0].is_ascii_digit() { 'N' } else { run[0] }).collect()
}
