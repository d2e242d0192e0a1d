//! Tests whose names are somebody else's, before they begin or once their own thing has gone.

use sandbox_harness::{Error, Fixture, Policy, Result, compat};

use crate::driver::{pause, setting};

const CREATE_PROVIDER: [&str; 8] =
    ["provider", "create", "--name", "shared", "--type", "generic", "--credential", "K=v"];

#[sandbox_harness::test]
async fn take_over(fixture: &Fixture) -> Result<()> {
    let _sandbox = fixture.take_over("db").await?;
    if setting("SUBJECT_WAITS").is_some() {
        pause("ready", "db").await;
    }
    Ok(())
}

/// The sandbox is made before the harness is first called, and within the second in which the test began.
#[test]
fn create_then_manage() {
    let mut create = std::process::Command::new(setting("OPENSHELL_BIN").unwrap());
    assert!(create.args(["sandbox", "create", "--detach", "--name", "db"]).status().unwrap().success());
    drop(compat::SandboxGuard::manage_existing("db".into()));
}

#[sandbox_harness::test]
async fn every_call_of_a_guard(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().name("db").create().await?;
    pause("ready", "db").await;
    let results = [
        sandbox.exec(["touch", "intruder"]).await.map(drop),
        sandbox.exec(["touch", "intruder"]).spawn().await.map(drop),
        sandbox.upload("/dev/null", "intruder").await,
        sandbox.download("mark", "copied").await,
        sandbox.set_policy(Policy::text("version: 1")).await.map(drop),
        sandbox.logs().await.map(drop),
        sandbox.stop().await,
        sandbox.start().await,
        fixture.faults().call(&sandbox, sandbox_harness::timeline::Verb::Delete).await.map(drop),
    ];
    assert!(results.iter().all(|result| matches!(result, Err(Error::NameReused(_)))), "{results:#?}");
    sandbox.delete().await
}

#[tokio::test]
async fn every_call_of_a_compat_guard() {
    let sandbox = compat::SandboxGuard::create(&["--name", "db"]).await.unwrap();
    pause("ready", "db").await;
    let results = [
        sandbox.exec(&["touch", "intruder"]).await,
        sandbox.upload("/dev/null", "intruder").await,
        sandbox.spawn_forward(1).map(|_| String::new()),
    ];
    assert!(
        results.iter().all(|result| result.as_ref().is_err_and(|error| error.contains("was left alone"))),
        "{results:#?}"
    );
}

/// `SUBJECT_STEPS` says what the test does with the deferred name before its pause, and after it.
#[sandbox_harness::test]
async fn deferred_provider(fixture: &Fixture) -> Result<()> {
    fixture.defer_openshell(["provider", "delete", "shared"]).await?;
    for step in setting("SUBJECT_STEPS").unwrap_or_default().split(' ') {
        match step {
            "create" => drop(fixture.openshell(CREATE_PROVIDER).any_status().await?),
            "fail" => drop(fixture.openshell(CREATE_PROVIDER).arg("--no-such-flag").fails().await?),
            "delete" => drop(fixture.openshell(["provider", "delete", "shared"]).await?),
            _ => pause("ready", "").await,
        }
    }
    Ok(())
}

#[sandbox_harness::test]
async fn deferred_stop(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().name("db").create().await?;
    fixture.defer_openshell(["sandbox", "stop", "db"]).await?;
    sandbox.delete().await?;
    pause("ready", "db").await;
    Ok(())
}

#[sandbox_harness::test]
async fn unguarded(fixture: &Fixture) -> Result<()> {
    fixture.openshell(CREATE_PROVIDER).await?;
    fixture.openshell(["workspace", "create", "--name", "left"]).await?;
    fixture.openshell(["workspace", "create", "--name", "tidied"]).await?;
    fixture.openshell(["workspace", "delete", "tidied"]).await.map(drop)
}
