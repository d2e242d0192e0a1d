//! A copy of a stored run folder of format 1, which has markup wherever a user's text can go.

pub mod stress;

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::Result;
use tempfile::TempDir;

pub fn copy() -> Result<TempDir> {
    let (stored, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/run-1"), tempfile::tempdir()?);
    for entry in walkdir::WalkDir::new(&stored) {
        let from = entry?.into_path();
        let to = copy.path().join(from.strip_prefix(&stored)?);
        if from.is_dir() { fs::create_dir_all(to)? } else { fs::copy(from, to).map(drop)? }
    }
    Ok(copy)
}

/// Runs `sandbox-e2e report` as in GitHub Actions, with the step summary going to `step.md`.
pub fn report(folder: &Path) -> Result<Output> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox-e2e"));
    Ok(command.arg("report").arg(folder).env("GITHUB_STEP_SUMMARY", folder.join("step.md")).output()?)
}
