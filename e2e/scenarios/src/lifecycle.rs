//! From create to delete.

use std::collections::BTreeSet;
use std::fs;

use futures_util::future::try_join_all;
use sandbox_harness::{Error, Fixture, Phase, Result};

use crate::lost_status::expect_status;
use crate::unique;

pub async fn reaches_ready(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    let record = sandbox.get().await?;
    assert_eq!((record.name.as_str(), record.phase), (sandbox.name(), Phase::Ready));
    Ok(())
}

pub async fn exec_returns_both_streams(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    let output = sandbox.exec(["sh", "-c", "echo out; echo err >&2"]).await?;
    assert_eq!((output.stdout(), output.stderr()), ("out\n", "err\n"));
    Ok(())
}

pub async fn exec_returns_its_status(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    expect_status(&sandbox.try_exec(["sh", "-c", "exit 7"]).await?, 7)?;
    match sandbox.exec(["sh", "-c", "exit 7"]).await {
        Err(Error::Command { status: Some(7), .. }) => Ok(()),
        Err(other) => Err(other),
        Ok(output) => panic!("status 7 was not an error: {output:?}"),
    }
}

pub async fn exec_keeps_arguments_whole(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    let text = "two  words; $(echo no) 'and' \"a\"\nnew line";
    assert_eq!(sandbox.exec(["printf", "%s", text]).await?.stdout(), text);
    Ok(())
}

pub async fn a_file_goes_up(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let local = tempfile::NamedTempFile::new()?;
    fs::write(&local, "up\n")?;

    sandbox.upload(&local, "/sandbox/note").await?;
    assert_eq!(sandbox.exec(["cat", "/sandbox/note"]).await?.stdout(), "up\n");
    Ok(())
}

pub async fn a_file_comes_down(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    let folder = tempfile::tempdir()?;
    sandbox.exec(["sh", "-c", r"printf '\377\000down' > note"]).await?;

    sandbox.download("/sandbox/note", folder.path().join("note")).await?;
    assert_eq!(fs::read(folder.path().join("note"))?, b"\xff\0down");
    Ok(())
}

pub async fn workspace_survives_a_restart(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.exec(["sh", "-c", "echo kept > mark"]).await?;

    sandbox.stop().await?;
    sandbox.wait_for(Phase::Stopped).await?;
    sandbox.start().await?;
    assert_eq!(sandbox.exec(["cat", "mark"]).await?.stdout(), "kept\n");
    Ok(())
}

pub async fn stop_is_idempotent(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;

    sandbox.stop().await?;
    sandbox.stop().await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Stopped);
    Ok(())
}

pub async fn start_is_idempotent(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.stop().await?;

    sandbox.start().await?;
    sandbox.start().await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Ready);
    Ok(())
}

pub async fn exec_is_refused_while_stopped(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.stop().await?;

    let result = sandbox.try_exec(["true"]).await;
    assert!(matches!(&result, Err(Error::Command { message, .. }) if message.contains("not ready")), "{result:?}");
    Ok(())
}

pub async fn delete_while_stopped(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().create().await?;
    sandbox.stop().await?;

    sandbox.delete().await?;
    assert_eq!(fixture.get(sandbox.name()).await?, None);
    Ok(())
}

/// `begin` returns at the first sight of the record, which a quick gateway may already call Ready.
pub async fn delete_while_provisioning(fixture: &Fixture) -> Result<()> {
    let sandbox = fixture.sandbox().command(["sleep", "600"]).begin().await?;

    sandbox.delete().await?;
    assert_eq!(fixture.get(sandbox.name()).await?, None);
    Ok(())
}

pub async fn main_exit_is_terminal(fixture: &Fixture) -> Result<()> {
    // It outlasts the exec that tells it to end.
    let main = "until [ -e /sandbox/end ]; do sleep 0.1; done; sleep 1";
    let sandbox = fixture.sandbox().command(["sh", "-c", main]).create().await?;

    sandbox.exec(["touch", "/sandbox/end"]).await?;
    let ended = sandbox.wait_for_exit().await?.phase;
    let ready = sandbox.wait_for(Phase::Ready).await;
    assert!(matches!(&ready, Err(Error::Phase { found, .. }) if *found == ended), "{ready:?}");
    Ok(())
}

pub async fn a_taken_name_is_refused(fixture: &Fixture) -> Result<()> {
    let owner = fixture.sandbox().name(unique()).create().await?;
    let before = owner.get().await?;

    let rival = fixture.sandbox().name(owner.name()).create().await;
    assert!(matches!(rival, Err(Error::NameTaken(_))), "{rival:?}");
    assert_eq!(owner.get().await?, before);
    Ok(())
}

pub async fn a_name_is_reusable_after_delete(fixture: &Fixture) -> Result<()> {
    let first = fixture.sandbox().name(unique()).create().await?;
    let first_id = first.get().await?.id;
    first.delete().await?;

    let second = fixture.sandbox().name(first.name()).create().await?;
    drop(first);
    assert_ne!(second.get().await?.id, first_id);
    Ok(())
}

pub async fn concurrent_creates(fixture: &Fixture) -> Result<()> {
    let sandboxes = try_join_all((0..4).map(|_| fixture.sandbox().create())).await?;

    let records = try_join_all(sandboxes.iter().map(|sandbox| sandbox.get())).await?;
    assert!(records.iter().all(|record| record.phase == Phase::Ready), "{records:?}");
    assert_eq!(records.iter().map(|record| &record.id).collect::<BTreeSet<_>>().len(), 4);
    Ok(())
}
