//! How long the report of a stress run and the merge of shards take, and that their time grows no faster than their input.

#[path = "../../tests/stored_run/stress.rs"]
mod stress;

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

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
    merge_rows()
}

/// One test in a hundred fails, so `report` exits with 1.
fn merge_rows() -> Result<()> {
    let root = tempfile::tempdir()?;
    let shards = Vec::from_iter((0..200).map(|shard| root.path().join(format!("s{shard:05}"))));
    for (shard, folder) in shards.iter().enumerate() {
        stress::write_named(folder, &format!("s{shard:05}"), "local", 500, 100, |test| format!("t{shard}_{test}"))?;
    }
    let merge = |count: usize| {
        let mut command = Command::new(SANDBOX_E2E);
        command.args(["report", "--out"]).arg(root.path().join("merged")).args(&shards[..count]);
        time(|| {
            let status = command.env_remove("GITHUB_STEP_SUMMARY").output()?.status;
            ensure!(status.code() == Some(1), "the merge ended with {status}");
            Ok(())
        })
    };
    let [few, many] = rotate(3, [&mut || merge(20), &mut || merge(200)])?;
    row("`report --out` of 20 shards of 500 tests", few, "", "", "< 5 s", few.median() < 5.0);
    ratio("`report --out` of 200 shards", many, "of 20", few, 12.0);
    Ok(())
}
