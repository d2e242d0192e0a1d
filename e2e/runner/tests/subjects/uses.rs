//! Tests that each use one part of the API.

use std::time::Duration;

use sandbox_harness::{Error, Fixture, Phase, Result, compat};

use crate::driver::{described, pause, setting, with_sandbox};

#[tokio::test]
async fn keep() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    sandbox.keep();
    let _another = fixture.sandbox().create().await?;
    if setting("SUBJECT_WAITS").is_some() {
        pause("ready", sandbox.name()).await;
    }
    fixture.finish().await
}

#[tokio::test]
async fn a_create_that_fails_and_goes_on() -> Result<()> {
    let fixture = Fixture::start().await?;
    assert!(described(&fixture).create().await.is_err());
    fixture.finish().await
}

#[tokio::test]
async fn reserve() -> Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.reserve().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await?;
    setting("SUBJECT_KEEPS").inspect(|_| sandbox.keep());
    fixture.finish().await
}

#[tokio::test]
async fn reserve_adopt_and_defer() -> Result<()> {
    let fixture = Fixture::start().await?;
    let reserved = fixture.reserve().await?;
    for name in [reserved.name(), "by-hand"] {
        fixture.openshell(["sandbox", "create", "--detach", "--name", name]).await?;
    }
    let _adopted = fixture.adopt("by-hand").await?;
    assert!(matches!(fixture.adopt("missing").await, Err(Error::NotFound(_))));
    assert_eq!(
        fixture.adopt("e2e-zzzzzz-aaaaaa1s").await.unwrap_err().to_string(),
        "sandbox e2e-zzzzzz-aaaaaa1s belongs to run zzzzzz"
    );

    // The workspace cannot be deleted while it has a sandbox.
    fixture.openshell(["workspace", "create", "--name", "team"]).await?;
    fixture.defer("delete the workspace", fixture.openshell(["workspace", "delete", "team"]));
    let _inside = fixture.sandbox().args(["--workspace=team", "--name", "inside"]).create().await?;
    assert_eq!(fixture.list_in("team", &[]).await?[0].name, "inside");
    fixture.finish().await
}

#[tokio::test]
async fn cleanups_that_fail() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.defer("fail", async { Err::<(), _>("on purpose") });
    fixture.defer("hang", std::future::pending::<Result<()>>());
    fixture.defer::<(), Error>("panic", async { panic!("on purpose") });
    fixture.finish().await
}

#[tokio::test]
async fn bad_requests() -> Result<()> {
    let fixture = Fixture::start().await?;
    let builders = [
        fixture.sandbox().name("--all"),
        fixture.sandbox().label("a=b", "c"),
        fixture.sandbox().args(["--gateway", "prod"]),
        fixture.sandbox().args(["--name"]),
        fixture.sandbox().workspace("missing").name("db"),
    ];
    for builder in builders {
        println!("Error: {}", builder.create().await.unwrap_err());
    }
    fixture.finish().await
}

#[tokio::test]
async fn deadlines() -> Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.sandbox().timeout(Duration::from_secs(5)).create().await?;
    let (exec, wait) = tokio::join!(sandbox.exec(["sleep", "300"]), sandbox.wait_for(Phase::Stopped));
    println!("Error: {}\nError: {}", exec.unwrap_err(), wait.unwrap_err());
    fixture.finish().await
}

#[tokio::test]
async fn every_page() -> Result<()> {
    let fixture = Fixture::start().await?;
    println!("listed {}", fixture.list(&[]).await?.len());
    fixture.finish().await
}

#[tokio::test]
async fn secrets() -> Result<()> {
    let fixture = Fixture::start().await?;
    let main = "echo booting with $DB_PASS; echo Authorization: Bearer sha256~on-the-log; sleep 300";
    let sandbox =
        fixture.sandbox().args(["--env", "DB_PASS=correct-horse"]).command(["sh", "-c", main]).create().await?;
    sandbox.exec(["sh", "-c", "echo $DB_PASS; exit 3"]).await?;
    fixture.finish().await
}

#[tokio::test]
async fn no_guard_for_a_generated_name() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", &compat::unique_sandbox_name()]).await?;
    fixture.finish().await
}

#[tokio::test]
async fn the_drop_in() -> Result<(), Box<dyn std::error::Error>> {
    use compat::SandboxGuard as Guard;
    let folder = tempfile::tempdir()?;
    let local = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(local("note"), "up\n")?;

    let mut plain = Guard::create(&["--no-keep", "--", "sh", "-c", "echo out; echo err >&2"]).await?;
    assert!(plain.create_output.contains(&plain.name) && plain.create_output.ends_with("out\nerr\n"));
    let failed = plain.exec(&["sh", "-c", "echo out; echo err >&2; exit 7"]).await;
    assert_eq!(failed.unwrap_err(), "sandbox exec failed (exit Some(7)):\nout\nerr\n");
    plain.upload(&local("note"), "/sandbox/a").await?;
    plain.upload_to_workdir(&local("note")).await?;
    plain.upload_with_gitignore("note", "/sandbox/b", folder.path()).await?;
    assert_eq!(plain.exec(&["cat", "a", "note", "b"]).await?, "up\nup\nup\n");
    plain.download("/sandbox/a", &local("down")).await?;
    assert_eq!(std::fs::read_to_string(local("down"))?, "up\n");
    plain.spawn_forward(8123)?.wait().await?;
    plain.cleanup().await;
    plain.cleanup().await;
    assert!(plain.exec(&["true"]).await.is_err());

    let kept = Guard::create_keep_with_args(&["--name", "kept"], &["sh", "-c", "echo it is Ready; sleep 300"], "Ready")
        .await?;
    assert!(kept.name == "kept" && kept.create_output.ends_with("it is Ready\n"));
    assert!(Guard::create_keep(&["sleep", "2"], "Ready").await.is_err());
    assert!(Guard::create(&["--", "false"]).await.is_err());
    assert!(
        Guard::create_with_upload(&local("note"), "/sandbox/c", &["cat", "c"]).await?.create_output.ends_with("up\n")
    );
    Guard::create_detached_main(&["sleep", "300"]).await?.delete().await?;

    let _existing = Guard::take_over("by-hand".into());
    let early = Guard::manage_existing(compat::unique_sandbox_name());
    let mut create = tokio::process::Command::new(setting("OPENSHELL_BIN").unwrap());
    assert!(create.args(["sandbox", "create", "--name", &early.name]).status().await?.success());
    Ok(())
}

#[sandbox_harness::test]
async fn an_assertion_that_is_retried(fixture: &Fixture) -> Result<()> {
    let tries = std::cell::Cell::new(0);
    let check = || async {
        assert!(tries.replace(tries.get() + 1) > 0, "too early");
        Result::<()>::Ok(())
    };
    fixture.eventually(std::time::Duration::from_secs(60), check).await?;
    panic!("for real")
}

/// It is run with `SANDBOX_E2E_KEEP=failed`, and without.
#[sandbox_harness::test]
async fn drop_and_go_on(fixture: &Fixture) -> Result<()> {
    drop(fixture.sandbox().name("first").create().await?);
    assert!(fixture.get("first").await?.is_none());
    drop(fixture.sandbox().name("second").create().await?);
    crate::driver::pause("ready", "").await;
    let _last = fixture.sandbox().name("last").create().await?;
    Err(Error::Failed("on purpose".into()))
}

#[sandbox_harness::test]
async fn send_to_a_sandbox(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let mut sort = sandbox.exec(["sort"]).open_stdin().spawn().await?;
    sort.send("b\n").await?;
    sort.send("a\n").await?;
    assert_eq!(sort.next_line().await?.as_deref(), Some("a"));
    assert!(sort.send("c\n").await.is_err_and(|error| error.to_string().contains("before any read")));
    assert_eq!(sort.wait().await?.stdout(), "a\nb\n");
    Ok(())
}
