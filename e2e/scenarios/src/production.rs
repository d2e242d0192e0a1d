//! Sandboxes on a gateway that is run as in production: with replicas, through rollouts and upgrades.

use anyhow::{Context, Result, ensure};
use sandbox_harness::timeline::Verb;
use sandbox_harness::{Fixture, Phase, SandboxGuard, faults};

use crate::restart::RECONNECT;

const LABEL: (&str, &str) = ("survives", "yes");

pub async fn every_replica_serves_every_sandbox(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    for replica in 1..=faults::replicas() {
        sandbox.exec(["sh", "-c", &format!("echo {replica} >> mark")]).on_replica(replica).await?;
    }

    let faults = fixture.faults();
    ensure!(faults.call_on(1, &sandbox, Verb::Stop).await?, "replica 1 could not stop it");
    faults.await_cluster(&sandbox).await?;
    ensure!(faults.call_on(2, &sandbox, Verb::Start).await?, "replica 2 could not start what replica 1 had stopped");
    let lines = sandbox.exec(["cat", "mark"]).on_replica(1).await?.stdout().lines().count();
    assert_eq!(lines, faults::replicas());
    Ok(())
}

/// Each is killed in turn, so one of them has a sandbox's session, and one does the background work.
pub async fn sandboxes_survive_a_killed_replica(fixture: &Fixture) -> Result<()> {
    survive(fixture, async || {
        for replica in 1..=faults::replicas() {
            fixture.faults().kill_replica(replica).await?;
        }
        Ok(())
    })
    .await
}

pub async fn sandboxes_survive_a_rollout(fixture: &Fixture) -> Result<()> {
    survive(fixture, async || fixture.faults().roll_gateway("podAnnotations: { sandbox-e2e/rolled: once }").await).await
}

pub async fn sandboxes_survive_an_upgrade(fixture: &Fixture) -> Result<()> {
    survive(fixture, async || fixture.faults().upgrade_gateway().await).await
}

/// Takes a running and a stopped sandbox through `step`. The error says what each has lost.
async fn survive(fixture: &Fixture, step: impl AsyncFnOnce() -> sandbox_harness::Result<()>) -> Result<()> {
    let mut sandboxes = Vec::new();
    for phase in [Phase::Ready, Phase::Stopped] {
        let sandbox = fixture.sandbox().label(LABEL.0, LABEL.1).create().await?;
        sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;
        if phase == Phase::Stopped {
            sandbox.stop().await?;
        }
        sandboxes.push((sandbox, phase));
    }

    step().await?;

    let mut losses = Vec::new();
    for (sandbox, phase) in &sandboxes {
        let lost = check(fixture, sandbox, phase).await.err();
        losses.extend(lost.map(|lost| format!("the {phase} sandbox {} has lost {lost:#}", sandbox.name())));
    }
    ensure!(losses.is_empty(), losses.join("\n"));
    Ok(())
}

async fn check(fixture: &Fixture, sandbox: &SandboxGuard, phase: &Phase) -> Result<()> {
    sandbox.get().await.context("its record")?;
    fixture.faults().assert_settles(sandbox, RECONNECT).await.context("its phase")?;
    let record = sandbox.get().await?;
    ensure!(record.phase == *phase, "its phase, and is {}", record.phase);
    ensure!(record.labels.get(LABEL.0).is_some_and(|value| value == LABEL.1), "its label: {:?}", record.labels);
    if *phase == Phase::Stopped {
        sandbox.start().await.context("the means to start")?;
    }
    let mark = sandbox.exec(["cat", "mark"]).await.context("its file")?;
    ensure!(mark.stdout() == "kept\n", "what its file held: {:?}", mark.stdout());
    Ok(())
}
