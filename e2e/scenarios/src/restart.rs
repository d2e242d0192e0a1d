//! Sandboxes across a restart of the gateway.

use std::time::Duration;

use sandbox_harness::{Fixture, Phase, Result};

/// A supervisor reconnects to the new gateway with a growing pause between its tries.
pub const RECONNECT: Duration = Duration::from_secs(120);

pub async fn a_running_sandbox_survives(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;

    fixture.faults().restart_gateway().await?;
    fixture.faults().assert_settles(&sandbox, RECONNECT).await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Ready);
    assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept\n");
    Ok(())
}

pub async fn a_stopped_sandbox_survives(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;
    sandbox.stop().await?;

    fixture.faults().restart_gateway().await?;
    fixture.faults().assert_settles(&sandbox, RECONNECT).await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Stopped);
    sandbox.start().await?;
    assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept\n");
    Ok(())
}
