//! Tests of a gateway's replicas and rollouts. They need a chart lane, and pass on it.

use std::time::Duration;

use sandbox_harness::{Fixture, Result, faults};

use crate::driver::{pause, setting, with_sandbox};

// Tests as the report prints them.
include!("replicas.rs.txt");

/// The Pod of replica 2 takes no connection.
#[tokio::test]
async fn a_call_goes_to_its_replica() -> Result<()> {
    let fixture = Fixture::start().await?;
    let list = |replica| fixture.openshell(["sandbox", "list"]).on_replica(replica);
    assert_eq!(faults::replicas(), 2);
    for _ in 0..8 {
        list(1).await?;
    }
    assert!(list(2).timeout(Duration::from_secs(3)).await.is_err());
    assert!(list(3).await.unwrap_err().to_string().contains("there is no replica 3"));
    assert!(fixture.timeline().to_string().contains("[replica 2] $ openshell sandbox list"));
    fixture.finish().await
}

#[tokio::test]
async fn a_rollout_that_would_mislead_is_refused() -> Result<()> {
    let fixture = Fixture::start().await?;
    for (values, why) in [
        ("server: { sandboxNamespace: elsewhere }", "that would change the sandboxes' namespace"),
        ("server: { externalDbSecret: theirs }", "that would change the database"),
        ("server: { logLevel: debug }", "that changes nothing in the gateway's Pods"),
        ("replicaCount: 2", "that changes nothing in the gateway's Pods"),
        ("server: [", "could not roll the gateway"),
    ] {
        let error = fixture.faults().roll_gateway(values).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    assert!(faults::can_roll_gateway() && !faults::can_upgrade_gateway());
    assert!(fixture.faults().upgrade_gateway().await.unwrap_err().to_string().contains("nothing to upgrade to"));
    fixture.finish().await
}

#[tokio::test]
async fn changes_the_gateway_and_waits() -> Result<()> {
    let (fixture, _sandbox) = with_sandbox().await?;
    match setting("SUBJECT_VALUES") {
        Some(values) => fixture.faults().roll_gateway(values).await?,
        None => fixture.faults().upgrade_gateway().await?,
    }
    pause("ready", &std::process::id().to_string()).await;
    fixture.finish().await
}
