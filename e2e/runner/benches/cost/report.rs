//! How long the report of a stress run takes, and that its time grows no faster than the run.

#[path = "../../tests/stored_run/stress.rs"]
mod stress;

use std::process::{Command, Stdio};

use anyhow::Result;

use crate::measure::{ratio, rotate, row, time};
use crate::{SANDBOX_E2E, succeed};

pub fn rows() -> Result<()> {
    let (small, large) = (tempfile::tempdir()?, tempfile::tempdir()?);
    stress::write(small.path(), "aaaaaa", "local", 1000, 10)?;
    stress::write(large.path(), "bbbbbb", "local", 10_000, 10)?;
    let report = |folder: &tempfile::TempDir| {
        let mut command = Command::new(SANDBOX_E2E);
        command.arg("report").arg(folder.path()).env_remove("GITHUB_STEP_SUMMARY");
        time(|| succeed(command.stdout(Stdio::null()).stderr(Stdio::null())))
    };
    let [few, many] = rotate(7, [&mut || report(&small), &mut || report(&large)])?;
    let size = small.path().join("report.html").metadata()?.len();
    let is_met = few.median() < 5.0 && size < 16 << 20;
    row("`report` of 1,000 attempts", few, "", format_args!("a page of {} kB", size / 1000), "< 5 s, < 16 MiB", is_met);
    ratio("`report` of 10,000 attempts", many, "of 1,000", few, 12.0);
    Ok(())
}
