//! Imports point down the layers, in the library and in the runner.

#![expect(clippy::unwrap_used, reason = "helpers fail their test as a test would")]

use std::fs;
use std::path::Path;

use regex::Regex;

/// Top layer first.
const LIBRARY: &[&str] = &["api", "attempt", "cleanup", "store", "clients", "policy", "model", "util"];
const RUNNER: &[&str] = &["commands", "explore", "run", "lane", "report", "sys"];

/// The layer that defines `name`, which is a layer itself or an item that `root` re-exports.
fn layer_of(name: &str, layers: &[&str], root: &str) -> usize {
    let exported = Regex::new(&format!(r"pub use (\w+)::[^;]*\b{name}\b")).unwrap();
    let layer = exported.captures(root).map_or(name, |found| found.get(1).unwrap().as_str());
    // What is left comes from the top layer, which is re-exported whole.
    layers.iter().position(|known| *known == layer).unwrap_or(0)
}

/// The first word of each path in `a::b` or in `{a::b, c::{d, e}}`, which is at the start of `text`.
fn first_words(text: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let (mut depth, mut words) = (0, vec![word(text)]);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => words.push(word(&text[at + 1..])),
            _ => {}
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// Each line of the file at `path`, relative to `src`, that names something in a higher layer.
fn upward_imports(path: &Path, source: &str, layers: &[&str], root: &str) -> Vec<String> {
    let folder = path.iter().next().unwrap();
    let Some(own) = layers.iter().position(|layer| folder == *layer) else {
        return vec![format!("{} is in no layer", path.display())];
    };
    // So many `super`s lead to the crate's root too.
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let from_root = Regex::new(&format!(r"\b(crate::|(super::){{{depth}}})")).unwrap();
    let mut found = Vec::new();
    for start in from_root.find_iter(source) {
        let number = source[..start.start()].matches('\n').count();
        let line = source.lines().nth(number).unwrap();
        let is_in_inner_module = start.as_str() != "crate::" && line.starts_with(' ');
        let points_up = first_words(&source[start.end()..]).iter().any(|name| layer_of(name, layers, root) < own);
        if points_up && !is_in_inner_module && !line.trim_start().starts_with("//") {
            found.push(format!("{}:{}: {}", path.display(), number + 1, line.trim()));
        }
    }
    found
}

fn check(src: &str, entry_points: &[&str], layers: &[&str]) {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join(src);
    let root = fs::read_to_string(src.join(entry_points[0])).unwrap();
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(&src).sort_by_file_name() {
        let file = entry.unwrap().into_path();
        let path = file.strip_prefix(&src).unwrap();
        if path.extension().is_some_and(|end| end == "rs") && !entry_points.iter().any(|name| path == *name) {
            found.extend(upward_imports(path, &fs::read_to_string(&file).unwrap(), layers, &root));
        }
    }
    assert!(found.is_empty(), "imports must point down {}:\n{}", layers.join(" > "), found.join("\n"));
}

#[test]
fn in_the_library() {
    check("src", &["lib.rs", "tooling.rs"], LIBRARY);
}

#[test]
fn in_the_runner() {
    check("../e2e/runner/src", &["main.rs"], RUNNER);
}

#[test]
fn an_upward_import_is_shown_with_its_line() {
    let source = "use crate::{Error, util::{api, b}};\n/// See [`crate::Fixture`].\nuse crate::{\n    Error, Fixture,\n};\n\
                  use super::super::cleanup::x;\nfn f() { crate::store::g() }";
    assert_eq!(
        upward_imports(Path::new("model/a.rs"), source, LIBRARY, "pub use model::error::{Error, Result};"),
        [
            "model/a.rs:3: use crate::{",
            "model/a.rs:6: use super::super::cleanup::x;",
            "model/a.rs:7: fn f() { crate::store::g() }"
        ]
    );
}
