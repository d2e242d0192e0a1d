//! Tests of a program in a sandbox, which fail in the ways that such programs do.

use std::os::unix::fs::PermissionsExt;

use sandbox_harness::{Condition, Fixture, Result};

use crate::driver::{announce, setting};

const SECRET: &str = "hunter2-Zq81kLm0pX";

#[sandbox_harness::test]
async fn hangs(fixture: &Fixture) -> Result<()> {
    let main = ["sh", "-c", "echo serving-$((6*7)); exec sleep 600"];
    let builder = fixture.sandbox().env("API_TOKEN", SECRET).collect("trace.log").command(main);
    let sandbox = builder.ready_when(Condition::line("serving")).create().await?;
    let script =
        "echo traced-$((6*7)) $API_TOKEN >trace.log; echo $API_TOKEN; printf 'go on at %s? ' $((6*7)); sleep 600";
    sandbox.exec(["sh", "-c", script]).await.map(drop)
}

#[sandbox_harness::test]
async fn crashes(fixture: &Fixture) -> Result<()> {
    let builder = fixture.sandbox().env("API_TOKEN", SECRET).collect("/sandbox/my logs").collect("absent");
    let sandbox = builder.create().await?;
    fixture.attach("../request.txt", format!("asked with {SECRET}"));
    let script = "mkdir -p 'my logs/inner'; echo oom-$((6*7)) $API_TOKEN >'my logs/inner/$a.log'; \
                  seq 400000 >'my logs/long'; printf '\\0\\377' >'my logs/core'; echo said-$((6*7)); exit $0";
    sandbox.exec(["sh", "-c", script, &setting("SUBJECT_STATUS").unwrap_or("3".into())]).await.map(drop)
}

/// Nothing about the command looks denied, and the denial reaches the log after the test has failed.
#[sandbox_harness::test]
async fn is_denied_quietly(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    announce("created", sandbox.name());
    if setting("SUBJECT_KEEPS").is_some() {
        sandbox.keep();
    }
    let script = "echo mark >mark; curl -s --fail http://denied.invalid/ || true";
    assert_eq!(sandbox.exec(["sh", "-c", script]).await?.stdout(), "hi");
    Ok(())
}

#[tokio::test]
async fn is_wrong_after_a_denial_that_it_wanted() -> Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["curl", "-s", "--fail", "http://denied.invalid/"]).fails().await?;
    assert_eq!(sandbox.exec(["expr", "2", "+", "2"]).await?.stdout(), "5\n");
    fixture.finish().await
}

#[sandbox_harness::test]
async fn is_rate_limited_now_and_then(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let reply = setting("SUBJECT_REPLY").unwrap_or_default();
    let output = sandbox.exec(["cat"]).stdin(format!("request {}\n{reply}\n", std::process::id())).await?;
    assert!(output.stdout().contains("done"), "no answer");
    Ok(())
}

#[sandbox_harness::test]
async fn is_uploaded_and_is_the_main_process(fixture: &Fixture) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("agent");
    std::fs::write(&program, "#!/bin/sh\necho \"started with $1\"\nexec sleep 600\n")?;
    std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o755))?;

    let builder = fixture.sandbox().upload(&program, "/sandbox/agent").command(["./agent", "a $b"]);
    let sandbox = builder.ready_when(Condition::line("started with a $b")).create().await?;
    sandbox.stop().await?;
    sandbox.start().await?;
    sandbox.wait_until(Condition::line("started")).await.map(drop)
}
