use sandbox_harness::Fixture;

#[sandbox_harness::test]
async fn workspace_survives_a_restart(fixture: &Fixture) -> sandbox_harness::Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    sandbox.exec(["tee", "mark"]).stdin("kept").await?;
    sandbox.stop().await?;
    sandbox.start().await?;
    assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept");
    Ok(())
}
