//! Tests that fail now and then.

use sandbox_harness::{Fixture, Result, invariants};

use crate::driver::setting;

/// Fails if the gateway has a race, or for no reason at the step that the driver names.
#[sandbox_harness::test]
async fn restarts(fixture: &Fixture) -> Result<()> {
    let toss = |step: &str| assert!(setting("SUBJECT_FAILS_AT").is_none_or(|unlucky| unlucky != step), "bad luck");
    let restart = async {
        let sandbox = fixture.sandbox().create().await?;
        toss("created");
        sandbox.stop().await?;
        toss("stopped");
        sandbox.start().await?;
        sandbox.exec(["true"]).await?;
        toss("started");
        Ok(())
    };
    let result = restart.await;
    fixture.assert(invariants::ALL).and(result)
}

/// `SandboxGuard::stop` would first wait for the controller.
#[sandbox_harness::test]
async fn stops_straight_after_ready(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.reserve().await?;
    fixture.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await?;
    fixture.openshell(["sandbox", "stop", sandbox.name()]).await.map(drop)
}
