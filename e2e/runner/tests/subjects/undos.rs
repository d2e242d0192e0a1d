//! Tests that make workspaces and providers, and defer commands.

use futures_util::future::{join_all, try_join_all};
use sandbox_harness::{Fixture, Result};

use crate::driver::{pause, setting};

/// Each thing can be deleted only after the ones that are made later.
#[tokio::test]
async fn nested() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.defer_openshell(["workspace", "delete", "team"]).await?;
    fixture.openshell(["workspace", "create", "--name", "team"]).await?;
    let provider = fixture.provider("generic").credential("KEY", "not-a-real-key").workspace("team").create().await?;
    let sandbox = fixture.sandbox().workspace("team").provider(provider.name()).create().await?;
    setting("SUBJECT_KEEPS").inspect(|_| sandbox.keep());
    pause("ready", provider.name()).await;
    fixture.finish().await
}

#[tokio::test]
async fn already_gone() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (first, second) = (fixture.workspace().create().await?, fixture.workspace().label("a", "b").create().await?);
    let provider = fixture.provider("generic").credential("KEY", "not-a-real-key").create().await?;
    fixture.defer_openshell(["provider", "delete", "never-made"]).await?;
    first.delete().await?;
    fixture.openshell(["workspace", "delete", second.name()]).await?;
    fixture.openshell(["provider", "delete", provider.name()]).await?;
    fixture.finish().await
}

#[tokio::test]
async fn any_command() -> Result<()> {
    let fixture = Fixture::start().await?;
    fixture.defer_openshell(["workspace", "create", "--name", "made-by-the-undo"]).await?;
    std::process::abort()
}

#[tokio::test]
async fn rivals() -> Result<()> {
    let fixtures = try_join_all((0..6).map(|_| Fixture::start())).await?;
    let deferred = join_all(fixtures.iter().map(|fixture| fixture.defer_openshell(["provider", "delete", "p"]))).await;
    assert_eq!(deferred.iter().filter(|deferred| deferred.is_ok()).count(), 1, "{deferred:?}");
    try_join_all(fixtures.into_iter().map(Fixture::finish)).await.map(drop)
}

/// The workspace's name counts as a secret, because it was given as a variable.
#[tokio::test]
async fn masked_name() -> Result<()> {
    let fixture = Fixture::start().await?;
    let team = fixture.workspace().create().await?;
    let provider = fixture.provider("generic").credential("KEY", "not-a-real-key").workspace(team.name());
    let provider = provider.create().await?;
    let delete = fixture.openshell(["--workspace", team.name(), "provider", "delete", provider.name()]);
    delete.env("TEAM", team.name()).await?;
    team.delete().await?;
    fixture.finish().await
}
