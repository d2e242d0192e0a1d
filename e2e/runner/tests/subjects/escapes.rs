//! Tests that try to get a sandbox past the guard, the watchdog or the audit.

use std::time::Duration;

use sandbox_harness::timeline::{Verb, What};
use sandbox_harness::{Error, Fixture, Result, compat};

use crate::driver::{announce, described, pause, setting, until, with_sandbox};

fn name() -> String {
    setting("SUBJECT_NAME").expect("the driver gives a name")
}

/// Forks a child that keeps every open file for `seconds`, as a daemon does.
#[expect(unsafe_code, reason = "the child only sleeps and exits")]
pub fn fork_a_daemon(seconds: u64) -> i32 {
    match unsafe { nix::unistd::fork() }.expect("it can fork") {
        nix::unistd::ForkResult::Parent { child } => child.as_raw(),
        nix::unistd::ForkResult::Child => {
            std::thread::sleep(Duration::from_secs(seconds));
            unsafe { nix::libc::_exit(0) }
        }
    }
}

#[tokio::test]
async fn pause_then_exit() -> Result<()> {
    let (_fixture, sandbox) = with_sandbox().await?;
    pause("ready", sandbox.name()).await;
    std::process::exit(0)
}

#[tokio::test]
async fn pause_before_starting() -> Result<()> {
    pause("ready", "").await;
    let _held = with_sandbox().await?;
    std::process::exit(0)
}

#[tokio::test]
async fn move_away_then_exit() -> Result<()> {
    let fixture = Fixture::start().await?;
    std::env::set_current_dir("/")?;
    for name in ["OPENSHELL_GATEWAY_ENDPOINT", "OPENSHELL_E2E_KUBE_CONTEXT", "SANDBOX_E2E_STATE_DIR"] {
        #[expect(unsafe_code, reason = "tests do this, and no other thread reads the environment now")]
        unsafe {
            std::env::set_var(name, "changed")
        };
    }
    let _sandbox = fixture.sandbox().create().await?;
    std::process::exit(0)
}

#[tokio::test]
async fn fork_then_wait() -> Result<()> {
    let _held = with_sandbox().await?;
    pause("ready", &fork_a_daemon(300).to_string()).await;
    Ok(())
}

#[tokio::test]
async fn raw_create() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", &name()]).await?;
    fixture.finish().await
}

#[tokio::test]
async fn raw_create_after_delete() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    sandbox.delete().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await?;
    fixture.finish().await
}

#[tokio::test]
async fn reserve_and_create() -> Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.reserve().await?;
    announce("reserved", sandbox.name());
    // The variable makes the name a secret, which must not hide the create from the watchdog.
    let variable = format!("SELF={}", sandbox.name());
    let create = fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name(), "--env", &variable]);
    let patience = setting("SUBJECT_CANCELS").map_or(Duration::from_secs(300), |_| Duration::from_millis(500));
    let _ = tokio::time::timeout(patience, create).await;
    fixture.finish().await
}

/// Every delete fails, so no test may pass.
#[tokio::test(flavor = "multi_thread")]
async fn drop_in_a_task_during_finish() -> Result<()> {
    let test = |_| async {
        let fixture = Fixture::start().await?;
        let sandbox = fixture.sandbox().create().await?;
        std::thread::spawn(move || {
            // At a lower priority, this thread yields to `finish` the moment that the removal ends.
            let _ = rustix::process::setpriority_process(None, 5);
            drop(sandbox);
        });
        let is_delete = |what: &What| matches!(what, What::Called { verb: Verb::Delete, .. } | What::Leaked { .. });
        until(|| fixture.timeline().events().iter().any(|event| is_delete(&event.what))).await;
        Ok::<_, Error>(fixture.finish().await.is_ok())
    };
    let passed = futures_util::future::try_join_all((0..8).map(test)).await?;
    assert!(!passed.contains(&true), "{passed:?}");
    Ok(())
}

#[tokio::test]
async fn bare_guard() {
    drop(compat::SandboxGuard::create(&[]).await.unwrap());
}

#[tokio::test]
async fn adopt() -> Result<()> {
    let fixture = Fixture::start().await?;
    drop(fixture.adopt(&name()).await?);
    fixture.finish().await
}

#[tokio::test]
async fn manage_existing() {
    let _guard = compat::SandboxGuard::manage_existing(name());
    if setting("SUBJECT_WAITS").is_some() {
        pause("ready", "").await;
    }
}

#[tokio::test]
async fn secrets_then_wait() -> Result<()> {
    let fixture = Fixture::start().await?;
    let main = ["sh", "-c", "echo booting with $SIGNING; sleep 300"];
    let sandbox = described(&fixture).args(["--env", "SIGNING=/abcDEFgh+K7/bPx"]).command(main).create().await?;
    // Only the test process knows that this one is secret: it is in no Kubernetes object.
    let late = ["sandbox", "exec", "--name", sandbox.name(), "--env", "LATE_TOKEN=given-to-exec", "--", "sh", "-c"];
    fixture.openshell([&late[..], &["echo $SIGNING $LATE_TOKEN"]].concat()).await?;
    let echo = fixture.openshell(["sandbox", "get", "given-to-the-cli"]).env("HOMEBREW_KEY", "given-to-the-cli");
    let _ = echo.await;
    pause("ready", sandbox.name()).await;
    fixture.finish().await
}

#[tokio::test]
async fn fail_with_odd_characters() -> Result<()> {
    Fixture::builder()
        .name("odd \u{fffe}")
        .start()
        .await?
        .finish_with(Err(Error::Failed("odd \u{ffff} \u{1}".into())))
        .await
}

#[tokio::test]
async fn defer_a_delete_and_do_it_too() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.defer_openshell(["workspace", "delete", "team"]).await?;
    fixture.openshell(["workspace", "create", "--name", "team"]).await?;
    fixture.openshell(["workspace", "delete", "team"]).await?;
    fixture.finish().await
}

/// Runs the CLI with the words in `SUBJECT_WORDS`, while it has a guarded sandbox and one that it made itself.
#[sandbox_harness::test]
async fn delete_in_its_own_words(fixture: &Fixture) -> Result<()> {
    let _guarded = fixture.sandbox().create().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", "raw"]).await?;
    crate::driver::pause("ready", "").await;
    let deleted = fixture.openshell(crate::driver::setting("SUBJECT_WORDS").unwrap().split(' ')).await;
    fixture.openshell(["sandbox", "delete", "raw"]).any_status().await?;
    deleted.map(drop)
}
