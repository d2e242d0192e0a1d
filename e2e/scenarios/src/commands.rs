//! The options of a command, in a sandbox and through the CLI.

use std::path::Path;
use std::time::Duration;

use sandbox_harness::{Error, Fixture, Result};

use crate::lost_status::expect_status;

pub async fn take_input_environment_and_a_folder(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    let bytes = Vec::from_iter(0..=u8::MAX);
    assert_eq!(sandbox.exec(["cat"]).stdin(&bytes).await?.stdout_bytes(), bytes);

    let greeting = sandbox.exec(["printenv", "GREETING"]).env("GREETING", "a=b c").await?;
    assert_eq!(greeting.stdout(), "a=b c\n");

    let folder = Path::new("/sandbox/my folder");
    sandbox.exec(["mkdir"]).arg(folder).await?;
    sandbox.exec(["touch", "mark"]).current_dir(folder).await?;
    assert_eq!(sandbox.exec(["ls"]).arg(folder).await?.stdout(), "mark\n");
    Ok(())
}

pub async fn can_be_expected_to_fail(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    let failed = sandbox.exec(["sh", "-c", "echo no >&2; exit 3"]).fails().await?;
    expect_status(&failed, 3)?;
    assert_eq!(failed.stderr(), "no\n");

    let succeeded = sandbox.exec(["true"]).fails().await;
    if let Ok(output) = &succeeded {
        expect_status(output, 0)?;
    }
    assert!(matches!(&succeeded, Err(Error::Failed(why)) if why.contains("expected to fail")), "{succeeded:?}");

    let refused = sandbox.openshell(["sandbox", "get", &crate::unique()]).fails().await?;
    assert!(refused.text().contains("not found"), "{refused:?}");
    Ok(())
}

pub async fn stream_their_lines(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let script = "echo one; echo waiting >&2; until [ -e go ]; do sleep 0.1; done; printf two";
    let mut running = sandbox.exec(["sh", "-c", script]).spawn().await?;

    assert_eq!(running.wait_for_line("wait").await?, "waiting");
    assert_eq!(running.next_line().await?.as_deref(), Some("one"));
    sandbox.exec(["touch", "go"]).await?;
    assert_eq!(running.next_line().await?.as_deref(), Some("two"));
    assert_eq!(running.next_line().await?, None);
    assert_eq!(running.wait().await?.stdout(), "one\ntwo");
    Ok(())
}

pub async fn show_their_output_after_a_timeout(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let hangs = ["sh", "-c", "echo step $((1 + 1)); exec sleep 60"];

    // On a busy machine, a short deadline can pass before the command has printed.
    let mut timeouts = (0..).map(|doublings| Duration::from_millis(500 << doublings));
    let times_out = || {
        let command = sandbox.exec(hangs).timeout(timeouts.next().unwrap_or_default());
        async {
            match command.await {
                Err(error @ Error::Timeout { .. }) if error.to_string().contains("step 2") => Ok(()),
                other => Err(format!("{other:?}")),
            }
        }
    };
    fixture.eventually(Duration::from_secs(60), times_out).await
}

pub async fn a_short_one_runs_to_its_end(fixture: &Fixture) -> Result<()> {
    assert_eq!(fixture.sandbox().run(["echo", "ok"]).await?.stdout(), "ok\n");
    Ok(())
}
