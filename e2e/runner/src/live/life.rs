//! One sandbox, from its create to its delete.

use anyhow::{Context, Result, ensure};
use sandbox_harness::{Condition, Fixture, Phase, SandboxGuard, scenario};
use sandbox_harness_core::model::error::Complaint;
use serde_json::Value;

use super::errors::{fails_as, fails_with};
use super::notebook::Notebook;
use super::notebook::Subject::Cli;
use super::{objects, sessions};

const LABEL: &str = "sandbox-e2e-doctor";

pub async fn check(notebook: &mut Notebook, fixture: &Fixture) {
    let version = async || {
        let printed = fixture.openshell(["--version"]).await?.text();
        let is_version = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
        ensure!(printed.split_whitespace().nth(1).is_some_and(is_version), "it printed {printed:?}");
        Ok(printed)
    };
    let version = notebook.check(Cli, "`--version` prints the version as its second word", version).await;

    let label = &format!("{:012x}", fastrand::u64(..1 << 48));
    let create = async || {
        let builder = fixture.sandbox().label(LABEL, label).command(["sh", "-c", sessions::MAIN_PROCESS]);
        Ok(builder.detached().create().await?)
    };
    let Some(sandbox) = notebook.check(Cli, "`sandbox create` returns a sandbox that is ready", create).await else {
        return notebook.skip(Cli, "all that needs a sandbox", "none could be created");
    };

    check_record(notebook, fixture, &sandbox, label).await;
    objects::check(notebook, &sandbox, version.as_deref()).await;
    if scenario::has_sessions() {
        sessions::check(notebook, &sandbox).await;
    } else {
        notebook.skip(Cli, "all that needs `exec`, `connect` or a copy", "this gateway's topology has no sessions");
    }
    match check_restart(notebook, &sandbox).await {
        Some(()) if scenario::has_sessions() => sessions::check_after_restart(notebook, &sandbox).await,
        Some(()) => {}
        None => notebook.skip(Cli, "all that follows a restart", "the sandbox did not stop and start"),
    }
    check_delete(notebook, fixture, &sandbox).await;
}

async fn check_record(notebook: &mut Notebook, fixture: &Fixture, sandbox: &SandboxGuard, label: &str) {
    let announced = async || {
        let printed = sandbox.create_output().text();
        ensure!(sandbox.create_output().stdout().contains("Created sandbox"), "it printed:\n{printed}");
        Ok(())
    };
    notebook.check(Cli, "`sandbox create` prints `Created sandbox` once there is a record", announced).await;

    let fields = async || {
        let record = sandbox.get().await?;
        let is_ours = record.name == sandbox.name() && record.workspace == sandbox.workspace();
        let has_label = record.labels.get(LABEL).is_some_and(|value| value == label);
        ensure!(is_ours && has_label && record.phase == Phase::Ready && record.created_at.is_some(), "{record:?}");
        Ok(())
    };
    notebook.check(Cli, "`sandbox get` has the id, name, workspace, phase, labels and time", fields).await;

    let taken = async || {
        let again = sandbox.openshell(["sandbox", "create", "--detach", "--name", sandbox.name()]).await;
        fails_with(again, &format!("sandbox '{}' already exists", sandbox.name()))
    };
    notebook.check(Cli, "`sandbox create` says that a name is taken", taken).await;

    let selected = async || {
        let names = Vec::from_iter(fixture.list(&[(LABEL, label)]).await?.into_iter().map(|record| record.name));
        ensure!(names == [sandbox.name()], "by its own label, it listed {names:?}");
        let others = fixture.list(&[(LABEL, "nobodys")]).await?;
        ensure!(others.is_empty(), "by a label that no sandbox has, it listed {}", others.len());
        Ok(())
    };
    notebook.check(Cli, "`sandbox list` selects by label", selected).await;

    let list_flags = async || check_list_flags(fixture).await;
    notebook.check(Cli, "`sandbox list` has the flags for further pages and for all workspaces", list_flags).await;
}

async fn check_list_flags(fixture: &Fixture) -> Result<()> {
    let listed = fixture.openshell(["sandbox", "list", "-o", "json"]).await?;
    let paging: &[&str] = match serde_json::from_str(listed.stdout()).context("the list is not JSON")? {
        Value::Object(page) => {
            ensure!(page.contains_key("next_page_token"), "a page has only {:?}", Vec::from_iter(page.keys()));
            &["--page-token"]
        }
        _ => &["--limit", "--offset"],
    };
    let help = fixture.openshell(["sandbox", "list", "--help"]).await?.text();
    for flag in paging.iter().chain(&["--all-workspaces"]) {
        ensure!(help.contains(flag), "its help does not have {flag}:\n{help}");
    }
    Ok(())
}

/// A guard's stop and start also wait until the Sandbox's spec, its conditions and its Pods agree with the phase.
async fn check_restart(notebook: &mut Notebook, sandbox: &SandboxGuard) -> Option<()> {
    let stop = async || {
        sandbox.stop().await?;
        is_in(sandbox, Phase::Stopped).await
    };
    notebook.check(Cli, "`sandbox stop` leads to Stopped, a suspended Sandbox and no Pod", stop).await?;

    if scenario::has_sessions() {
        let refused = async || fails_with(sandbox.try_exec(["true"]).await, "not ready");
        notebook.check(Cli, "`sandbox exec` says that a stopped sandbox is not ready", refused).await;
    }

    let start = async || {
        sandbox.start().await?;
        is_in(sandbox, Phase::Ready).await
    };
    notebook.check(Cli, "`sandbox start` leads back to Ready", start).await
}

async fn is_in(sandbox: &SandboxGuard, expected: Phase) -> Result<()> {
    sandbox.wait_until(Condition::settled()).await?;
    let phase = sandbox.get().await?.phase;
    ensure!(phase == expected, "it is {phase}");
    Ok(())
}

async fn check_delete(notebook: &mut Notebook, fixture: &Fixture, sandbox: &SandboxGuard) {
    let delete = async || Ok(sandbox.delete().await?);
    if notebook.check(Cli, "`sandbox delete` removes the record and the Sandbox", delete).await.is_none() {
        return notebook.skip(Cli, "a second `sandbox delete`", "the first failed");
    }
    let again = async || match fixture.openshell(["sandbox", "delete", sandbox.name()]).await {
        Ok(_) => Ok(()),
        refused => fails_as(refused, Complaint::NotFound),
    };
    notebook.check(Cli, "a second `sandbox delete` succeeds, or says that nothing was found", again).await;
}
