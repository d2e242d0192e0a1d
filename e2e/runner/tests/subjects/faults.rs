//! Tests that place faults. They need a lane with the interposer, and all of them pass on it.

use std::time::Duration;

use sandbox_harness::faults::{Fault, Point};
use sandbox_harness::timeline::{Verb, What};
use sandbox_harness::{Fixture, Phase, Result, SandboxGuard};

const PATIENCE: Duration = Duration::from_secs(30);
const FOR_EVER: Duration = Duration::from_secs(3600);

// Tests as the report prints them.
include!("regression.rs.txt");
include!("passes.rs.txt");
include!("links.rs.txt");

/// The API server's answers to the gateway's requests of one verb about the Sandbox resource.
fn answers(fixture: &Fixture, sandbox: &SandboxGuard, wanted: &str) -> Vec<Option<u16>> {
    let timeline = fixture.timeline();
    let answer = |what: &What| match what {
        What::Request { verb, resource, status, .. } if verb == wanted && resource == "sandboxes" => Some(*status),
        _ => None,
    };
    timeline.by_sandbox()[sandbox.name()].iter().filter_map(|event| answer(&event.what)).collect()
}

#[tokio::test]
async fn each_does_what_it_says_and_only_to_its_own_sandbox() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, patch) = (fixture.faults(), Point::request("patch", "sandboxes"));
    let (sandbox, other) = tokio::try_join!(fixture.sandbox().create(), fixture.sandbox().create())?;
    faults.place(&sandbox, Fault::Refuse(503), patch.clone()).await?;
    other.stop().await?;
    assert!(!answers(&fixture, &other, "patch").contains(&Some(503)));
    faults.call(&sandbox, Verb::Stop).await?;
    faults.assert_settles(&sandbox, PATIENCE).await?;
    assert!(answers(&fixture, &sandbox, "patch").contains(&Some(503)));

    faults.place(&other, Fault::LoseRequest, patch).await?;
    faults.call(&other, Verb::Start).await?;
    faults.assert_settles(&other, PATIENCE).await?;
    assert!(answers(&fixture, &other, "patch").contains(&None));
    fixture.finish().await
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_applied() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.reserve().await?);
    faults.place(&sandbox, Fault::LoseReply, Point::request("create", "sandboxes")).await?;
    faults.call(&sandbox, Verb::Create).await?;
    faults.assert_settles(&sandbox, PATIENCE).await?;
    assert!(answers(&fixture, &sandbox, "create").contains(&Some(201)));
    fixture.finish().await
}

#[tokio::test]
async fn one_that_never_strikes_fails_its_test() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
    faults.place(&sandbox, Fault::LoseRequest, Point::request("delete", "sandbox")).await?;
    let error = faults.assert_settles(&sandbox, PATIENCE).await.unwrap_err().to_string();
    assert!(error.contains("never struck: lose-request at the `delete sandbox` request"), "{error}");
    fixture.finish().await
}

#[tokio::test]
async fn a_hang_up_kills_only_a_call_that_is_made_for_it() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
    faults.place(&sandbox, Fault::HangUp, Point::request("patch", "sandboxes")).await?;
    assert!(!faults.call(&sandbox, Verb::Stop).await?, "the caller was killed");
    faults.assert_settles(&sandbox, PATIENCE).await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Stopped);

    faults.place(&sandbox, Fault::HangUp, Point::request("patch", "sandboxes")).await?;
    let (started, lifted) = tokio::join!(sandbox.start(), faults.lift(&sandbox));
    assert!(lifted.unwrap_err().to_string().contains("needs a call that is made with `faults.call`"));
    started?;
    fixture.finish().await
}

#[tokio::test]
async fn the_wait_for_a_resync_ends_with_a_later_request_about_that_sandbox() -> Result<()> {
    let fixture = Fixture::start().await?;
    let faults = fixture.faults();
    let (sandbox, other) = tokio::try_join!(fixture.sandbox().create(), fixture.sandbox().create())?;
    // The simulator leaves a sound sandbox alone, so calls stand in for a periodic pass.
    let call_periodically = async {
        for verb in [Verb::Stop, Verb::Start].into_iter().cycle() {
            tokio::time::sleep(Duration::from_secs(2)).await;
            faults.call(&sandbox, verb).await?;
        }
        unreachable!()
    };
    let waits =
        async { tokio::try_join!(faults.await_resync(&sandbox, PATIENCE), faults.await_resync(&other, PATIENCE / 10)) };
    assert_eq!(tokio::select! { asked = waits => asked, failed = call_periodically => failed }?, (true, false));
    fixture.finish().await
}

#[tokio::test]
async fn a_late_request_arrives_after_its_repetition_and_is_refused() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
    faults.place(&sandbox, Fault::LateRequest(FOR_EVER), Point::request("patch", "sandboxes")).await?;
    for verb in [Verb::Stop, Verb::Start] {
        assert!(faults.call(&sandbox, verb).await?);
        faults.await_cluster(&sandbox).await?;
    }
    faults.assert_settles(&sandbox, PATIENCE).await?;
    assert_eq!(answers(&fixture, &sandbox, "patch").last(), Some(&Some(409)));
    // A list of all sandboxes is on the timeline too, as no sandbox's.
    faults.await_pass(PATIENCE).await?;
    let is_list = |what: &What| matches!(what, What::Request { verb, status: Some(200), .. } if verb == "list");
    assert!(fixture.timeline().events().iter().any(|event| event.sandbox.is_none() && is_list(&event.what)));
    fixture.finish().await
}

/// If the fault outlived the test, the removal would wait for an hour and fail.
#[tokio::test]
async fn one_that_is_still_in_place_does_not_hinder_removal() -> Result<()> {
    let fixture = Fixture::start().await?;
    let sandbox = fixture.sandbox().create().await?;
    fixture.faults().place(&sandbox, Fault::Delay(FOR_EVER), Point::request("delete", "sandboxes")).await?;
    fixture.finish().await
}

#[tokio::test]
async fn a_kill_restarts_the_gateway() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
    faults.place(&sandbox, Fault::KillBefore, Point::request("patch", "sandboxes")).await?;
    assert!(!faults.call(&sandbox, Verb::Stop).await?, "the call cannot outlive its gateway");
    faults.assert_settles(&sandbox, PATIENCE).await?;
    fixture.finish().await
}

#[tokio::test]
async fn an_evicted_sandbox_gets_a_new_pod_and_keeps_its_files() -> Result<()> {
    let fixture = Fixture::start().await?;
    let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
    faults.write_file(&sandbox).await?;
    faults.evict(&sandbox).await?;
    faults.assert_settles(&sandbox, PATIENCE).await?;
    assert_eq!(sandbox.get().await?.phase, Phase::Ready);
    let timeline = fixture.timeline();
    let pod = |what: &What| if let What::Pod { uid, .. } = what { Some(uid.clone()) } else { None };
    let pods: std::collections::HashSet<_> = timeline.events().iter().filter_map(|event| pod(&event.what)).collect();
    assert_eq!(pods.len(), 2);

    sandbox.exec(["sh", "-c", "rm sandbox-e2e-mark"]).await?;
    let error = faults.assert_settles(&sandbox, Duration::from_millis(100)).await.unwrap_err().to_string();
    assert!(error.contains("breaks the rule keeps-data"), "{error}");
    fixture.finish().await
}
