//! What taking turns costs, and what running wide gains. Each side is a whole suite, and runs once.

use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness::Fixture;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::util::threads::{lock, parallel};

use crate::measure::{Spread, ratio, time};
use crate::roles::block_on;
use crate::{SANDBOX_E2E, succeed};

const TESTS: usize = 40;
const ROOM: usize = 4;

pub fn quota() -> Result<()> {
    let namespace = Settings::read(Environment::default())?.namespace;
    let kubectl =
        |arguments: &[&str]| Command::new("kubectl").args(["--namespace", &namespace]).args(arguments).output();
    let free = suite(ROOM)?;
    let others = String::from_utf8_lossy(&kubectl(&["get", "pods", "--output=name"])?.stdout).lines().count();
    let created = kubectl(&["create", "quota", "benchmark", &format!("--hard=pods={}", others + ROOM)])?;
    anyhow::ensure!(created.status.success(), "could not create a quota: {}", String::from_utf8_lossy(&created.stderr));
    let limited = suite(4 * ROOM);
    kubectl(&["delete", "quota", "benchmark"])?;
    ratio(
        "40 tests at 16 threads, with room for 4 Pods",
        once(limited?),
        "at 4 threads with no quota",
        once(free),
        1.2,
    );
    Ok(())
}

fn suite(threads: usize) -> Result<Duration> {
    let test = async || {
        let fixture = Fixture::start().await?;
        fixture.sandbox().create().await?.exec(["true"]).await?;
        fixture.finish().await
    };
    let tests = Mutex::new(0..TESTS);
    let work = |_| std::iter::from_fn(|| lock(&tests).next()).try_for_each(|_| block_on(test()));
    time(|| parallel(0..threads, work).into_iter().collect::<Result<()>>())
}

pub fn width() -> Result<()> {
    let scenarios = |threads: usize| {
        time(|| {
            succeed(
                Command::new(SANDBOX_E2E)
                    .args(["scenarios", &format!("--test-threads={threads}")])
                    .stdout(Stdio::null()),
            )
        })
    };
    let cores = std::thread::available_parallelism()?.get();
    ratio("the scenarios at 24 threads", once(scenarios(24)?), "at one for each core", once(scenarios(cores)?), 0.5);
    Ok(())
}

fn once(sample: Duration) -> Spread {
    Spread::of(vec![sample])
}
