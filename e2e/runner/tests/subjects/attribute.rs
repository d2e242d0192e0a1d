//! Tests that use the test attribute. Those under `red` fail on purpose.

use std::time::Duration;

use sandbox_harness::{Error, Fixture, FixtureBuilder, Result};

mod red {
    use sandbox_harness::{Condition, Fixture};

    #[sandbox_harness::test]
    async fn a_denial(fixture: &Fixture) -> anyhow::Result<()> {
        let sandbox = fixture.sandbox().create().await?;
        sandbox.exec(["curl", "--silent", "--fail", "http://denied.invalid/"]).await?;
        Ok(())
    }

    #[sandbox_harness::test]
    async fn an_assertion(fixture: &Fixture) -> Result<(), Box<dyn std::error::Error>> {
        assert_eq!(fixture.sandbox().run(["echo", "4"]).await?.stdout(), "5\n", "two and two");
        Ok(())
    }

    #[sandbox_harness::test]
    async fn a_main_process(fixture: &Fixture) -> sandbox_harness::Result<()> {
        let main = "echo starting; until [ -e /sandbox/end ]; do sleep 0.1; done; echo no $((6 * 7)); sleep 1; exit 7";
        let sandbox =
            fixture.sandbox().command(["sh", "-c", main]).ready_when(Condition::line("start")).create().await?;
        sandbox.exec(["touch", "/sandbox/end"]).await?;
        sandbox.wait_until(Condition::port(1)).await.map(drop)
    }

    #[sandbox_harness::test]
    async fn a_string(_: &Fixture) -> Result<(), String> {
        Err("a <plain> string".into())
    }

    #[sandbox_harness::test]
    #[should_panic(expected = "one thing")]
    async fn the_wrong_panic(_: &Fixture) {
        panic!("another");
    }

    #[sandbox_harness::test]
    #[should_panic]
    async fn no_panic(_: &Fixture) {}
}

#[sandbox_harness::test]
#[should_panic = "on purpose"]
async fn an_expected_panic(fixture: &Fixture) -> Result<()> {
    let _sandbox = fixture.sandbox().create().await?;
    panic!("on purpose");
}

#[sandbox_harness::test]
#[ignore = "to show that it can be"]
async fn ignored(_: &Fixture) -> Result<(), &'static str> {
    Err("it was run")
}

fn impatient() -> FixtureBuilder {
    Fixture::builder().operation_timeout(Duration::from_millis(1500)).image("from-code:1")
}

#[sandbox_harness::test(fixture = impatient())]
async fn settings_in_code(fixture: &Fixture) -> Result<()> {
    let waited = fixture.sandbox().timeout(Duration::from_secs(120)).create().await?;
    let hung = fixture.openshell(["sandbox", "exec", "--name", waited.name(), "--", "sleep", "60"]).await;
    assert!(matches!(&hung, Err(Error::Timeout { waited, .. }) if waited.as_millis() == 1500), "{hung:?}");
    assert!(waited.resource().await?.to_string().contains("from-code:1"));

    let chosen = fixture.sandbox().image("chosen:2").timeout(Duration::from_secs(120)).create().await?;
    assert!(chosen.resource().await?.to_string().contains("chosen:2"));

    let refused = Fixture::builder().namespace("Not One").start().await;
    assert!(matches!(refused, Err(Error::Setting { name: "OPENSHELL_E2E_SANDBOX_NAMESPACE", .. })), "{refused:?}");
    Ok(())
}

/// The driver sets `OPENSHELL_BIN` to a shell, so the arguments are the shell's.
#[sandbox_harness::test]
async fn options_of_the_cli(fixture: &Fixture) -> Result<()> {
    let shell = |script: &str| fixture.openshell(["-c", script]);
    let folder = std::env::temp_dir().canonicalize()?;
    assert_eq!(shell("pwd -P").current_dir(&folder).await?.stdout().trim(), folder.to_string_lossy());
    assert_eq!(
        shell("echo $KEY ${SUBJECT_DIR-unset}").env("KEY", "hunter2hunter2").env_remove("SUBJECT_DIR").await?.stdout(),
        "hunter2hunter2 unset\n"
    );
    shell("test -t 0 -a -t 1").tty().await?;
    shell("test -t 1").fails().await?;

    let mut echo = shell("cat").open_stdin().spawn().await?;
    echo.send("ping\n").await?;
    assert_eq!(echo.next_line().await?.as_deref(), Some("ping"));
    assert_eq!(echo.wait().await?.stdout(), "ping\n");

    let mut brief = shell("echo bye; exit 3").spawn().await?;
    eprintln!("Error: {}", brief.wait_for_line("hello").await.expect_err("no such line"));
    let mut late = shell("exec sleep 60").timeout(Duration::from_millis(100)).spawn().await?;
    eprintln!("Error: {}", late.next_line().await.expect_err("no line in time"));

    let mut killed = shell("echo up; exec sleep 60").spawn().await?;
    killed.wait_for_line("up").await?;
    assert_eq!(killed.kill().await?.stdout(), "up\n");
    std::mem::forget(shell("exec sleep 61").spawn().await?);
    Ok(())
}
