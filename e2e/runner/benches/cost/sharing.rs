//! A whole run of tests that share a sandbox, against the same run with a sandbox for each.

use std::process::{Command, Stdio};

use anyhow::Result;
use sandbox_harness::Fixture;
use sandbox_harness_core::util::threads::parallel;

use crate::measure::{ratio_for_a_real_gateway, rotate, time};
use crate::roles::block_on;
use crate::{SANDBOX_E2E, myself, succeed};

const ROUNDS: usize = 3;
const TESTS: usize = 20;
const AT_ONCE: usize = 2;

/// Each side is a run of its own, so that the time includes the shared sandbox's removal.
pub fn row() -> Result<()> {
    let run = |side: &str| {
        let (mut run, evidence) = (Command::new(SANDBOX_E2E), tempfile::tempdir()?);
        run.args(["run", "--lane", "attach", "--"]).arg(std::env::current_exe()?).args(["--role", "suite", side]);
        time(|| succeed(run.env("SANDBOX_E2E_ARTIFACTS", evidence.path()).stderr(Stdio::null())))
    };
    let [shared, own] = rotate(ROUNDS, [&mut || run("shared"), &mut || run("own")])?;
    ratio_for_a_real_gateway("Twenty tests that share a sandbox", shared, "with one each", own, 0.25);
    Ok(())
}

/// Runs each test in a process of its own, as nextest does.
pub fn suite(side: &str) -> Result<()> {
    let worker = |_| (0..TESTS / AT_ONCE).try_for_each(|_| succeed(&mut myself(["--role", "one-command", side])?));
    parallel(0..AT_ONCE, worker).into_iter().collect()
}

pub fn test(side: &str) -> Result<()> {
    block_on(async {
        let fixture = Fixture::start().await?;
        match side {
            "shared" => fixture.sandbox().shared("bench").await?.exec(["true"]).await?,
            _ => fixture.sandbox().create().await?.exec(["true"]).await?,
        };
        fixture.finish().await
    })
}
