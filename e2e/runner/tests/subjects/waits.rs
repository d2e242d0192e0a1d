//! Tests that pause, so that their driver can change something before they end.

use sandbox_harness::{Fixture, Result, compat, invariants};

use crate::driver::{announce, pause, setting, until, with_sandbox};

#[tokio::test]
async fn with_a_sandbox() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    pause("ready", sandbox.name()).await;
    drop(sandbox);
    announce("dropped", "");
    fixture.finish().await
}

#[tokio::test]
async fn with_a_bare_guard() {
    let sandbox = compat::SandboxGuard::create(&[]).await.unwrap();
    pause("ready", &sandbox.name).await;
    assert_eq!(setting("SUBJECT_PANICS"), None, "on purpose");
}

#[tokio::test]
async fn with_nothing() -> Result<()> {
    let fixture = Fixture::start().await?;
    pause("ready", "").await;
    fixture.finish().await
}

#[tokio::test]
async fn with_nothing_too() -> Result<()> {
    let fixture = Fixture::start().await?;
    pause("ready", "").await;
    fixture.finish().await
}

#[tokio::test]
async fn and_then_restarts() -> Result<()> {
    let (fixture, sandbox) = with_sandbox().await?;
    pause("ready", sandbox.name()).await;
    sandbox.stop().await?;
    sandbox.start().await?;
    until(|| fixture.timeline().to_string().contains("is gone")).await;
    let verdict = fixture.assert(invariants::ALL);
    fixture.finish_with(verdict).await
}
