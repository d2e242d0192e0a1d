//! What taking turns costs, and what running wide gains. Each side is a whole suite.

use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::tool::{Tool, until};
use sandbox_harness::Fixture;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::util::threads::{lock, parallel};

use crate::measure::{Spread, is_simulated, ratio, ratio_for_a_real_gateway, rotate, time};
use crate::roles::block_on;
use crate::{SANDBOX_E2E, succeed};

const TESTS: usize = 40;
const ROOM: usize = 4;
const QUOTA: &str = "sandbox-e2e-benchmark";
const QUOTA_START: Duration = Duration::from_secs(60);

pub fn quota() -> Result<()> {
    let rounds = if is_simulated() { 3 } else { 1 };
    let [limited, free] = rotate(rounds, [&mut || under_a_quota(|| run_suite(4 * ROOM)), &mut || run_suite(ROOM)])?;
    ratio("40 tests at 16 threads, with room for 4 Pods", limited, "at 4 threads with no quota", free, 1.2);
    Ok(())
}

fn under_a_quota(job: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
    let Settings { environment, namespace, .. } = Settings::read(Environment::default())?;
    let kubectl =
        |words: &[&str]| Tool::new(&environment, "kubectl").args(["--namespace", &namespace]).args(words).run();
    let others = kubectl(&["get", "pods", "--output=name"])?.lines().count();
    kubectl(&["create", "quota", QUOTA, &format!("--hard=pods={}", others + ROOM)])?;
    // The API server enforces a quota only once that has a status.
    let enforced = until("the quota to be enforced", QUOTA_START, || {
        let used = kubectl(&["get", "quota", QUOTA, "--output=jsonpath={.status.used.pods}"])?;
        Ok((!used.is_empty()).then_some(()))
    });
    let taken = enforced.and_then(|()| job());
    kubectl(&["delete", "quota", QUOTA])?;
    taken
}

/// Each suite is a run of its own, which finds the quota in place as a user's run does. Only its tests are timed.
fn run_suite(threads: usize) -> Result<Duration> {
    let (mut run, evidence) = (Command::new(SANDBOX_E2E), tempfile::tempdir()?);
    run.args(["run", "--lane", "attach", "--"]).arg(std::env::current_exe()?);
    run.args(["--role", "forty-tests", &threads.to_string()]).env("SANDBOX_E2E_ARTIFACTS", evidence.path());
    let output = run.output()?;
    ensure!(output.status.success(), "the suite failed:\n{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout)?;
    Ok(Duration::from_nanos(printed.lines().next().context("the suite printed no time")?.parse()?))
}

/// The role inside that run. It prints how many nanoseconds its tests took.
pub fn suite(threads: usize) -> Result<()> {
    let test = async || {
        let fixture = Fixture::start().await?;
        fixture.sandbox().create().await?.exec(["true"]).await?;
        fixture.finish().await
    };
    let tests = Mutex::new(0..TESTS);
    let work = |_| std::iter::from_fn(|| lock(&tests).next()).try_for_each(|_| block_on(test()));
    let taken = time(|| parallel(0..threads, work).into_iter().collect::<Result<()>>())?;
    println!("{}", taken.as_nanos());
    Ok(())
}

/// Each side runs once.
pub fn width() -> Result<()> {
    let scenarios = |threads: usize| {
        let mut scenarios = Command::new(SANDBOX_E2E);
        scenarios.args(["scenarios", &format!("--test-threads={threads}")]).stdout(Stdio::null());
        time(|| succeed(&mut scenarios)).map(|taken| Spread::of(vec![taken]))
    };
    let cores = std::thread::available_parallelism()?.get();
    let (wide, narrow) = (scenarios(24)?, scenarios(cores)?);
    ratio_for_a_real_gateway("the scenarios at 24 threads", wide, "at one for each core", narrow, 0.5);
    Ok(())
}
