//! Turns each Rust example in the manual into a test, so that what a reader copies is what CI runs.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

/// An example that is only some statements gets these around it.
const BEFORE_STATEMENTS: &str = "
    #[sandbox_harness::test]
    async fn passes(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
        let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);";
const AFTER_STATEMENTS: &str = "Ok(()) }";

#[expect(clippy::disallowed_methods, reason = "Cargo gives a build script its folder in a variable")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (readme, docs) = (Path::new("../../README.md"), Path::new("../../docs"));
    println!("cargo::rerun-if-changed={}\ncargo::rerun-if-changed={}", readme.display(), docs.display());
    let mut pages = vec![readme.to_owned()];
    for entry in fs::read_dir(docs)? {
        pages.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|ending| ending == "md")));
    }

    let (mut tests, mut program) = (String::new(), String::new());
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        let text = fs::read_to_string(&page)?;
        let examples = text.split("\n```rust\n").skip(1).filter_map(|rest| Some(rest.split_once("\n```")?.0));
        for (number, example) in (1..).zip(examples) {
            if example.contains("fn main(") {
                program.push_str(example);
            } else if example.contains("async fn ") {
                writeln!(
                    tests,
                    "mod {name}_{number} {{ #[allow(unused_imports)] use crate::given::create_with_the_sdk;\n{example}\n}}"
                )?;
            } else {
                let prelude = "#![allow(unused)] use crate::given::*;";
                writeln!(
                    tests,
                    "mod {name}_{number} {{ {prelude}{BEFORE_STATEMENTS}\n{example}\n{AFTER_STATEMENTS} }}"
                )?;
            }
        }
    }
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    fs::write(out.join("tests.rs"), tests)?;
    Ok(fs::write(out.join("program.rs"), program)?)
}
