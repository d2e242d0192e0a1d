//! Imports point down the layers, and the files of one folder form no ring.

#![expect(clippy::unwrap_used, reason = "helpers fail their test as a test would")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// Top layer first.
const CORE: &[&str] = &["attempt", "cleanup", "store", "clients", "policy", "model", "util"];
const RUNNER: &[&str] = &["commands", "live", "run", "audit"];

/// A path from the crate's root, such as `["model", "names", "RunId"]`.
type ModulePath = Vec<String>;

/// A crate's source by module, without comments and unit tests.
struct Crate(BTreeMap<ModulePath, String>);

impl Crate {
    fn read(src: &str) -> Self {
        let src = Path::new(env!("CARGO_MANIFEST_DIR")).join(src);
        let files = walkdir::WalkDir::new(&src).into_iter().map(|entry| entry.unwrap().into_path());
        let files = files.filter(|file| file.extension().is_some_and(|end| end == "rs") && !file.ends_with("tests.rs"));
        let name = |file: &Path| file.strip_prefix(&src).unwrap().display().to_string();
        Self::of(files.map(|file| (name(&file), fs::read_to_string(&file).unwrap())))
    }

    fn of(files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let not_code = Regex::new(r"(?s)//[^\n]*|#\[cfg\(test\)\]\s*(pub\S* )?mod \w+ \{.*").unwrap();
        let module = |file: &str| {
            let words = file.trim_end_matches(".rs").split('/');
            words.filter(|word| !["lib", "main", "mod"].contains(word)).map(String::from).collect()
        };
        Self(
            files
                .into_iter()
                .map(|(file, text)| (module(file.as_ref()), not_code.replace_all(text.as_ref(), "").into()))
                .collect(),
        )
    }

    /// Every path in `module` that starts with `crate`, `super` or `self`.
    fn paths_in(&self, module: &ModulePath) -> Vec<ModulePath> {
        static TREE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\b(crate|super|self)::(\w+::)*(\w+|\{[^;]*)").unwrap());
        static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+|[{},]").unwrap());
        let mut paths = Vec::new();
        for tree in TREE.find_iter(&self.0[module]) {
            let (mut path, mut prefixes) = (module.clone(), Vec::new());
            for token in TOKEN.find_iter(tree.as_str()).map(|token| token.as_str()) {
                match token {
                    "crate" => path.clear(),
                    "super" => drop(path.pop()),
                    "self" => {}
                    "{" => prefixes.push(path.clone()),
                    "," => paths.push(std::mem::replace(&mut path, prefixes.last().unwrap().clone())),
                    "}" => drop(prefixes.pop()),
                    word => path.push(word.into()),
                }
            }
            paths.push(path);
        }
        paths
    }

    /// The module that defines what `path` names, past any re-export.
    fn home_of(&self, path: &[String]) -> ModulePath {
        let depth = (0..=path.len()).rfind(|depth| self.0.contains_key(&path[..*depth])).unwrap();
        let module = path[..depth].to_vec();
        let is_source = |source: &ModulePath| {
            source.last() == path.get(depth) && source.len() > depth + 1 && source.starts_with(&module)
        };
        let sources = if depth < path.len() { self.paths_in(&module) } else { Vec::new() };
        sources.into_iter().find(is_source).map_or(module, |source| self.home_of(&source))
    }

    /// Each import between two neighbours in a folder, where a subfolder counts as one.
    fn imports(&self) -> BTreeSet<(ModulePath, ModulePath)> {
        let between = |from: &ModulePath, to: ModulePath| {
            let fork = from.iter().zip(&to).position(|(a, b)| a != b)?;
            Some((from[..=fork].to_vec(), to[..=fork].to_vec()))
        };
        let of =
            |module| self.paths_in(module).into_iter().filter_map(move |path| between(module, self.home_of(&path)));
        self.0.keys().flat_map(of).collect()
    }

    fn faults(&self, layers: &[&str]) -> Vec<String> {
        let mut imports = self.imports();
        let rank = |module: &ModulePath| layers.iter().position(|layer| module[0] == *layer);
        let is_layered = !layers.is_empty();
        let strays = self.0.keys().filter(|module| is_layered && module.len() == 1 && rank(module).is_none());
        let mut faults: Vec<_> = strays.map(|module| format!("{} is in no layer", module[0])).collect();
        let upward = imports.extract_if(.., |(from, to)| rank(from) > rank(to));
        faults.extend(upward.map(|(from, to)| format!("{} imports {}, which is above it", from[0], to[0])));

        // An import is on a ring if what it imports leads back.
        for (from, to) in &imports {
            let mut reached = BTreeSet::from([to]);
            while let Some((_, next)) = imports.iter().find(|(a, b)| reached.contains(a) && !reached.contains(b)) {
                reached.insert(next);
            }
            faults.extend(
                reached.contains(from).then(|| format!("{} imports {}, in a ring", from.join("::"), to.join("::"))),
            );
        }
        faults
    }
}

#[test]
fn in_every_crate() {
    let crates = [
        ("src", &[][..]),
        ("core/src", CORE),
        ("../e2e/runner/src", RUNNER),
        ("../e2e/explore/src", &[]),
        ("../e2e/host/src", &[]),
        ("../e2e/lane/src", &[]),
        ("../e2e/proxy/src", &[]),
        ("../e2e/report/src", &[]),
        ("../e2e/scenarios/src", &[]),
        ("../e2e/sim/src", &[]),
    ];
    let faults = crates.map(|(src, layers)| Crate::read(src).faults(layers)).concat();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_upward_import_and_a_ring_are_found_however_they_are_written() {
    let files = [
        ("lib.rs", "pub use self::store::Ledger;"),
        ("store/mod.rs", "pub use self::{a::Ledger, c::C};"),
        ("store/a.rs", "use super::b::B; use crate::util::x;"),
        ("store/b/mod.rs", ""),
        ("store/b/inner.rs", "fn f() { super::super::C::new() }"),
        ("store/c.rs", "use crate::{util::{x, y}, store::a};"),
        ("store/d.rs", "use super::a;"),
        ("util.rs", "// crate::tools\nuse crate::{\n    Ledger,\n};"),
        ("tools.rs", ""),
    ];
    assert_eq!(
        Crate::of(files).faults(&["store", "util"]),
        [
            "tools is in no layer",
            "util imports store, which is above it",
            "store::a imports store::b, in a ring",
            "store::b imports store::c, in a ring",
            "store::c imports store::a, in a ring",
        ]
    );
}
