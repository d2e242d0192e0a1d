//! Tests that each need two sandboxes at once.

use std::sync::Barrier;

use sandbox_harness::{Fixture, Result};

async fn hold_two(fixture: &Fixture, between: impl FnOnce()) -> Result<()> {
    let first = fixture.sandbox().create().await?;
    between();
    let second = fixture.sandbox().create().await?;
    assert_ne!(first.get().await?.id, second.get().await?.id);
    Ok(())
}

#[sandbox_harness::test(sandboxes = 2)]
async fn declared_one(fixture: &Fixture) -> Result<()> {
    hold_two(fixture, || std::thread::sleep(std::time::Duration::from_secs(1))).await
}

#[sandbox_harness::test(sandboxes = 2)]
async fn declared_two(fixture: &Fixture) -> Result<()> {
    hold_two(fixture, || std::thread::sleep(std::time::Duration::from_secs(1))).await
}

/// Each has its first sandbox before either asks for its second.
static BOTH_HAVE_ONE: Barrier = Barrier::new(2);

#[sandbox_harness::test]
async fn undeclared_one(fixture: &Fixture) -> Result<()> {
    hold_two(fixture, || _ = BOTH_HAVE_ONE.wait()).await
}

#[sandbox_harness::test]
async fn undeclared_two(fixture: &Fixture) -> Result<()> {
    hold_two(fixture, || _ = BOTH_HAVE_ONE.wait()).await
}
