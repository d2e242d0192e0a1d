//! The main process's output and exit status.

use sandbox_harness::{Condition, Error, Fixture, Result};

use crate::lost_status;

pub async fn gives_its_output_and_status(fixture: &Fixture) -> Result<()> {
    // The last sleep lets the exec that creates the file return first.
    let main = "echo ready $((1 + 1)); until [ -e /sandbox/end ]; do sleep 0.1; done; echo bye >&2; sleep 1; exit 7";
    let sandbox = fixture.sandbox().command(["sh", "-c", main]).ready_when(Condition::line("ready")).create().await?;
    assert!(sandbox.create_output().text().contains(sandbox.name()), "{:?}", sandbox.create_output());
    assert_eq!(sandbox.wait_until(Condition::line("ready")).await?, "ready 2");
    assert_eq!(sandbox.main_output().await?.status(), None);

    sandbox.exec(["touch", "/sandbox/end"]).await?;
    let never = sandbox.wait_until(Condition::line("never printed")).await;
    let explained = |detail: &str| detail.contains("status 7") && detail.contains("bye");
    assert!(matches!(&never, Err(Error::Ended { detail, .. }) if explained(detail)), "{never:?}");

    assert_eq!(sandbox.wait_for_exit().await?.exit_code, Some(7));
    let output = sandbox.main_output().await?;
    assert_eq!((output.status(), output.stdout()), (Some(7), "ready 2\n"));
    assert!(output.stderr().ends_with("bye\n"), "{output:?}");
    Ok(())
}

pub async fn can_be_connected_to(fixture: &Fixture) -> Result<()> {
    let main = ["sh", "-c", "echo started $((1 + 1)); exec sleep 600"];
    let sandbox = fixture.sandbox().command(main).detached().create().await?;

    let mut connection = sandbox.openshell(["sandbox", "connect", sandbox.name()]).open_stdin().spawn().await?;
    connection.wait_for_line("started 2").await?;
    assert_eq!(connection.kill().await?.stdout(), "started 2\n");
    Ok(())
}

/// Whether the create or the wait notices the exit depends on timing, and on the gateway's version.
pub async fn an_early_exit_names_its_status(fixture: &Fixture) -> Result<()> {
    let builder = fixture.sandbox().command(["sh", "-c", "exit $((3 + 4))"]).ready_when(Condition::line("ready"));

    let result = builder.create().await;
    let Err(error) = &result else { panic!("{result:?}") };
    let signs = ["SupervisorNotConnected", "main process exited with status 1"];
    if signs.iter().any(|sign| error.to_string().contains(sign)) {
        return Err(lost_status::name(error));
    }
    if !error.to_string().contains("exited with status 7") {
        assert!(!pods_report_on_containers(fixture).await?, "{error}");
        assert!(matches!(error, Error::Ended { .. }) || error.to_string().contains("MainProcess"), "{error}");
    }
    Ok(())
}

/// On 0.0.111 only the Pod has the status of so early an exit. Without a kubelet, nothing has.
async fn pods_report_on_containers(fixture: &Fixture) -> Result<bool> {
    if fixture.kube().is_err() {
        return Ok(false);
    }
    let pods = fixture.sandbox().ready_when(Condition::settled()).create().await?.pods().await?;
    Ok(pods.iter().any(|pod| pod["status"]["containerStatuses"].is_array()))
}
