//! Tests that meet what is new in OpenShell since 0.0.111.

use sandbox_harness::faults::{Fault, Point};
use sandbox_harness::timeline::What;
use sandbox_harness::{Fixture, Result};

use crate::driver::{pause, setting};

#[sandbox_harness::test]
async fn connect_with_no_proxy(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["bash", "-c", r#"[ -z "$HTTP_PROXY" ] && exec 3<>/dev/tcp/192.0.2.1/443"#]).await.map(drop)
}

#[sandbox_harness::test]
async fn a_built_in_provider(fixture: &Fixture) -> Result<()> {
    fixture.provider("github").credential("GITHUB_TOKEN", "not-a-real-key").create().await.map(drop)
}

#[sandbox_harness::test]
async fn claim_a_spare(fixture: &Fixture) -> Result<()> {
    let _fills_the_pool = fixture.sandbox().create().await?;
    let sandbox = fixture.sandbox().create().await?;
    assert!(sandbox.resource().await?["metadata"]["name"].as_str().is_some_and(|name| name.starts_with("warm-")));
    sandbox.stop().await?;
    let is_its_pod = |event: &&sandbox_harness::timeline::Event| {
        event.sandbox.as_deref() == Some(sandbox.name()) && matches!(event.what, What::Pod { .. })
    };
    assert!(fixture.timeline().events().iter().any(|event| is_its_pod(&event)));
    Ok(())
}

#[sandbox_harness::test]
async fn leave_a_claimed_spare(fixture: &Fixture) -> Result<()> {
    fixture.openshell(["sandbox", "create", "--detach", "--name", "unguarded"]).await.map(drop)
}

#[sandbox_harness::test]
async fn kill_the_gateway_in_a_stop(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    fixture.faults().place(&sandbox, Fault::KillAfter, Point::request("patch", "sandboxes")).await?;
    assert!(sandbox.stop().await.is_err());
    fixture.eventually(std::time::Duration::from_secs(60), || sandbox.get()).await.map(drop)
}

/// The harness sees nothing of this create, as of one through an SDK.
#[sandbox_harness::test]
async fn create_by_another_client(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.reserve().await?;
    let mut client = std::process::Command::new(setting("OPENSHELL_BIN").unwrap_or_default());
    assert!(client.args(["sandbox", "create", "--detach", "--name", sandbox.name()]).status()?.success());
    pause("created", sandbox.name()).await;
    Ok(())
}

/// Kubernetes lists Pods by name, and this workspace's come after `os-supervisor-`.
#[sandbox_harness::test]
async fn list_both_pods(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().workspace("team").create().await?;
    let pods = sandbox.pods().await?;
    assert_eq!(pods.len(), 2);
    assert_eq!(pods[0]["metadata"]["name"], format!("team--{}", sandbox.name()));
    Ok(())
}
