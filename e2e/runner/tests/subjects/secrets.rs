//! A test that brings a secret in by every way, and lets each out by every way that it can.

use sandbox_harness::{Condition, Fixture, Result};

use crate::driver::setting;

/// Each of these has the shape of nothing that is masked by itself.
fn secret(way: &str) -> String {
    format!("planted-{way}-Zq81k")
}

#[sandbox_harness::test]
async fn by_every_way(fixture: &Fixture) -> Result<()> {
    let provider = fixture.provider("generic").credential("KEY", secret("credential")).create().await?;
    fixture.defer_openshell(["provider", "delete", "raw"]).await?;
    let create = ["provider", "create", "--name", "raw", "--type", "generic"];
    fixture.openshell(create).arg(format!("--credential=KEY={}", secret("raw-credential"))).await?;
    fixture.openshell(["sandbox", "list"]).env("CLI_TOKEN", secret("cli-variable")).await?;

    let main = ["sh", "-c", "echo booting with $API_TOKEN; sleep 300"];
    let builder = fixture.sandbox().provider(provider.name()).env("API_TOKEN", secret("variable")).command(main);
    let sandbox = builder.ready_when(Condition::line("booting")).create().await?;
    sandbox.exec(["printenv", "DB_PASSWORD"]).env("DB_PASSWORD", secret("exec-variable")).await?;
    sandbox.exec(["echo", &format!("https://ci:{}@git.invalid/", secret("url"))]).await?;
    sandbox.exec(["echo", "--password", &secret("flag")]).await?;
    sandbox.exec(["sh", "-c", &format!("echo curl -u ci:{}", secret("script"))]).await?;

    let ways = ["credential", "raw-credential", "cli-variable", "variable", "exec-variable", "url", "flag", "script"];
    let all = format!("{} {}", ways.map(secret).join(" "), setting("INHERITED_TOKEN").unwrap_or_default());
    // The driver's stand-in for the gateway's log.
    setting("SUBJECT_LOG").iter().try_for_each(|log| std::fs::write(log, &all))?;
    println!("printed: {all}");
    let echoed = sandbox.exec(["cat"]).stdin(&all).await?;
    let failure = sandbox.exec(["sh", "-c", "cat >&2; exit 1"]).stdin(&all).await.unwrap_err();
    eprintln!("{echoed:?} {failure}");
    assert_eq!(echoed.stdout(), "something else");
    Ok(())
}

/// A value that is masked changes no lookup and no rule.
#[sandbox_harness::test]
async fn names_given_to_variables(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().env("TEAM", "blue-team").env("MODE", "not found").create().await?;
    sandbox.exec(["true"]).env("PEER", sandbox.name()).await?;
    sandbox.stop().await?;
    let timeline = fixture.timeline();
    assert_eq!(Vec::from_iter(timeline.by_sandbox().into_keys()), [sandbox.name()]);
    assert!(timeline.to_string().contains(&format!("sandbox stop {}", sandbox.name())), "{timeline}");

    fixture.defer_openshell(["sandbox", "exec", "--name", sandbox.name(), "--env", "MODE=debug", "--", "true"]).await?;
    fixture.defer_openshell(["workspace", "delete", "blue-team"]).await?;
    fixture.openshell(["workspace", "create", "--name", "blue-team"]).await.map(drop)
}

/// Fails on a comparison of two plain settings, after it has printed a secret that only the run can recognise.
#[sandbox_harness::test]
async fn beside_plain_settings(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().env("MODEL", "large-model").env("DB_PASS", "planted \"pass/word").create().await?;
    println!("Authorization: Bearer planted-bearer");
    println!("/v1?key=planted%20%22pass%2Fword");
    assert_eq!(sandbox.exec(["printenv", "MODEL", "DB_PASS"]).await?.stdout(), "small-model");
    Ok(())
}
