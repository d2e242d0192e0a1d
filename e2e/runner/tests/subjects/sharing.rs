//! Tests that share a sandbox.

use std::io::Write;
use std::time::Duration;

use rstest::rstest;
use sandbox_harness::{Condition, Error, Fixture, Result, SandboxBuilder, SandboxGuard, SharedSandbox, invariants};
use tokio::sync::OnceCell;

use crate::driver::{pause, setting};

/// Each try at its set-up leaves a file, and then runs the driver's command.
fn described(fixture: &Fixture) -> SandboxBuilder {
    let set_up = format!("echo once > set-ups.$$; {}", setting("SUBJECT_SET_UP").unwrap_or("true".into()));
    let condition = Condition::succeeds(["sh", "-c", &set_up]);
    let timeout = Duration::from_secs(if setting("SUBJECT_IS_IMPATIENT").is_some() { 1 } else { 120 });
    let server = ["sh", "-c", "trap exit TERM; echo serving; sleep 600 & wait"];
    fixture.sandbox().command(server).env("TOKEN", "hunter2hunter2").ready_when(condition.timeout(timeout))
}

/// Adds its name to the driver's list.
async fn tools(fixture: &Fixture) -> Result<SharedSandbox> {
    let sandbox = described(fixture).shared("tools").await?;
    let list = format!("{}/used", setting("SUBJECT_DIR").unwrap_or_default());
    let line = format!("{}\n", sandbox.name());
    std::fs::File::options().create(true).append(true).open(list)?.write_all(line.as_bytes())?;
    Ok(sandbox)
}

#[rstest]
#[case()]
#[case()]
#[case()]
#[case()]
#[sandbox_harness::test]
async fn reads(fixture: &Fixture) -> Result<()> {
    let sandbox = tools(fixture).await?;
    assert_eq!(sandbox.exec(["sh", "-c", "cat set-ups.*"]).await?.stdout(), "once\n");
    sandbox.wait_until(Condition::line("serving")).await?;
    fixture.defer("tidy up", sandbox.exec(["true"]));
    fixture.assert(invariants::ALL)
}

#[sandbox_harness::test]
async fn waits(fixture: &Fixture) -> Result<()> {
    let sandbox = tools(fixture).await?;
    pause("ready", sandbox.name()).await;
    Ok(())
}

#[sandbox_harness::test]
async fn fails(fixture: &Fixture) -> Result<()> {
    let script = "echo $TOKEN; curl --silent --fail http://denied.invalid/";
    tools(fixture).await?.exec(["sh", "-c", script]).await.map(drop)
}

#[sandbox_harness::test]
async fn aborts(fixture: &Fixture) {
    tools(fixture).await.unwrap();
    std::process::abort();
}

#[sandbox_harness::test]
async fn gives_up_on_the_set_up(fixture: &Fixture) -> Result<()> {
    let flag = format!("{}/go-on", setting("SUBJECT_DIR").unwrap_or_default());
    let slow = || fixture.sandbox().ready_when(Condition::succeeds(["test", "-e", &flag])).shared("slow");
    let has_tried = || fixture.timeline().to_string().contains("exec exited");
    tokio::select! {
        () = crate::driver::until(has_tried) => {}
        made = slow() => panic!("it was not cancelled: {made:?}"),
    }
    assert_eq!(fixture.list(&[]).await?.len(), 0);
    std::fs::write(&flag, "")?;
    slow().await?.exec(["true"]).await.map(drop)
}

#[sandbox_harness::test]
async fn misuses(fixture: &Fixture) -> Result<()> {
    let sandbox = tools(fixture).await?;
    let team = fixture.workspace().create().await?;
    for refused in [
        described(fixture).image("other").env("MORE", "1").shared("tools").await.map(drop),
        fixture.sandbox().name("mine").shared("named").await.map(drop),
        fixture.sandbox().workspace(team.name()).shared("team").await.map(drop),
        fixture.adopt(sandbox.name()).await.map(drop),
        fixture.take_over(sandbox.name()).await.map(drop),
        fixture.openshell(["sandbox", "stop", sandbox.name()]).await.map(drop),
        fixture.openshell(["sandbox", "delete", "--all"]).await.map(drop),
    ] {
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
        eprintln!("Error: {}", refused.unwrap_err());
    }
    let other = described(fixture).shared("another key").await?;
    assert_ne!(other.name(), sandbox.name());
    described(fixture).timeout(Duration::from_secs(99)).shared("tools").await?.exec(["true"]).await.map(drop)
}

#[rstest]
#[case::first()]
#[case::second()]
#[sandbox_harness::test]
async fn in_a_static(fixture: &Fixture) -> Result<()> {
    static OWN: OnceCell<SandboxGuard> = OnceCell::const_new();
    static SHARED: OnceCell<SharedSandbox> = OnceCell::const_new();
    let own = OWN.get_or_try_init(|| fixture.sandbox().create()).await?;
    let shared = SHARED.get_or_try_init(|| tools(fixture)).await?;
    let uses = [
        own.exec(["true"]).await.map(drop),
        own.exec(["true"]).spawn().await.map(drop),
        own.get().await.map(drop),
        shared.exec(["true"]).await.map(drop),
    ];
    Error::none_of(uses.into_iter().filter_map(Result::err).collect())
}
