//! Three tests in one process, of which the leaky one ends last.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use sandbox_harness::{Fixture, Result};

use crate::driver::until;

static FINISHED: AtomicUsize = AtomicUsize::new(0);
static LEAKED: OnceLock<()> = OnceLock::new();

async fn neighbour(name: &str) -> Result<()> {
    let fixture = Fixture::start().await?;
    let _sandbox = fixture.sandbox().name(name).create().await?;
    until(|| LEAKED.get().is_some()).await;
    let result = fixture.finish().await;
    FINISHED.fetch_add(1, SeqCst);
    result
}

#[tokio::test]
async fn first_neighbour() -> Result<()> {
    neighbour("first").await
}

#[tokio::test]
async fn second_neighbour() -> Result<()> {
    neighbour("second").await
}

#[tokio::test]
async fn leaky() -> Result<()> {
    let fixture = Fixture::start().await?;
    while fixture.list(&[]).await?.len() < 2 {}
    fixture.openshell(["sandbox", "create", "--detach", "--name", "raw"]).await?;
    LEAKED.get_or_init(|| ());
    until(|| FINISHED.load(SeqCst) == 2).await;
    fixture.finish().await
}
