//! One test for each way in which a test can end.

use std::sync::OnceLock;

use sandbox_harness::timeline::{Verb, What};
use sandbox_harness::{Fixture, Phase, Result, compat};

use crate::driver::{described, setting, start, until, with_sandbox};

#[tokio::test]
async fn with_explicit_cleanup() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    sandbox.delete().await?;
    fixture.finish().await
}

#[tokio::test]
async fn by_returning() -> Result<()> {
    with_sandbox().await.map(drop)
}

#[tokio::test]
async fn with_an_error() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    sandbox.exec(["sh", "-c", "echo on purpose >&2; exit 3"]).await?;
    fixture.finish().await
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_panic() {
    let _held = with_sandbox().await.unwrap();
    panic!("on purpose");
}

#[tokio::test]
async fn with_a_failed_create() -> Result<()> {
    let fixture = start().await?;
    described(&fixture).command(["false"]).create().await?.wait_for(Phase::Stopped).await.map(drop)
}

#[tokio::test]
async fn with_a_cancelled_create() -> Result<()> {
    let fixture = start().await?;
    let is_create = |what: &What| matches!(what, What::Called { verb: Verb::Create, .. });
    tokio::select! {
        biased;
        () = until(|| fixture.timeline().events().iter().any(|event| is_create(&event.what))) => {}
        created = described(&fixture).command(["sleep", "600"]).create() => panic!("it was not cancelled: {created:?}"),
    }
    fixture.finish().await
}

#[tokio::test]
async fn with_exit() {
    let _held = with_sandbox().await.unwrap();
    std::process::exit(3);
}

#[tokio::test]
async fn with_abort() {
    let _held = with_sandbox().await.unwrap();
    std::process::abort();
}

#[tokio::test]
async fn with_forget() -> Result<()> {
    with_sandbox().await.map(std::mem::forget)
}

#[tokio::test]
async fn with_a_static() {
    static SHARED: OnceLock<compat::SandboxGuard> = OnceLock::new();
    static FIXTURE: OnceLock<Fixture> = OnceLock::new();
    SHARED.set(compat::SandboxGuard::create(&[]).await.unwrap()).unwrap();
    if setting("SUBJECT_EXTRAS").is_some() {
        FIXTURE.set(start().await.unwrap()).unwrap();
    }
}

/// For signals and timeouts.
#[tokio::test]
async fn never() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    if !sandbox_harness::scenario::has_sessions() {
        tokio::time::sleep(std::time::Duration::from_secs(300)).await;
    }
    sandbox.exec(["sleep", "300"]).await?;
    fixture.finish().await
}

#[test]
fn outside_any_runtime() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (fixture, sandbox) = runtime.block_on(with_sandbox())?;
    drop(runtime);
    std::thread::spawn(move || drop(sandbox)).join().unwrap();
    assert!(fixture.timeline().events().iter().any(|event| event.what == What::Removed { rescued: false }));
    Ok(())
}
