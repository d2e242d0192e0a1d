use sandbox_harness::{Fixture, Phase};

#[tokio::test]
async fn workspace_survives_a_restart() -> sandbox_harness::Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.sandbox().label("env", "dev").create().await?;

    sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;
    sandbox.stop().await?;
    sandbox.wait_for(Phase::Stopped).await?;
    sandbox.start().await?;
    assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept\n");

    fixture.finish().await // removes and audits; so does dropping it
}
