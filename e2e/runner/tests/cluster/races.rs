//! Each of the simulator's missing safeguards is found by its own invariant, and none is made up.

use serde_json::Value;

use crate::support::{Job, World};

fn races(world: &World) -> Job {
    world.e2e(["races", "--lane", "attach", "--seed", "1"])
}

/// Every step that has a race is slow, with or without its safeguard. The cleanup after a stop lasts until
/// the next start, so a busy machine cannot make the hunt miss it.
fn hunt_with(world: &World, fault: &str) -> Job {
    races(world).args(["--rounds", "60"]).faults(fault).env("SANDBOX_SIM_SLOW_STEP", "10m")
}

/// Each finding breaks `rule`, and the report marks where `invariant` was violated.
#[track_caller]
fn assert_finds(hunt: Job, rule: &str, invariant: &str) -> Value {
    let done = hunt.run().exits(1).says("what led to it");
    let read = |name| std::fs::read_to_string(done.artifacts().join(name)).unwrap();
    let findings = serde_json::from_str::<Value>(&read("findings.json")).unwrap()["findings"].take();
    let mut ids = findings.as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap());
    assert!(ids.len() > 0 && ids.all(|id| id.ends_with(rule) && done.stdout.contains(id)), "{}", done.stdout);
    assert!(read("report.html").contains(&format!("<span>{invariant}</span>")));
    findings[0].clone()
}

fn is_found(fault: &str, version: &str, invariant: &str) {
    let world = World::new();
    assert_finds(hunt_with(&world, fault).env("SANDBOX_SIM_VERSION", version), invariant, invariant);
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn stale_cleanup() {
    is_found("stale-cleanup", "0.0.111", "started-pod-survives")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn stale_cleanup_with_a_supervisor_pod() {
    is_found("stale-cleanup", "0.1", "started-pod-survives")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn early_fence() {
    is_found("early-fence", "0.0.111", "no-early-suspend")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn poll_during_start() {
    is_found("poll-during-start", "0.0.111", "no-error-during-start")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lost_resource_is_found_and_can_be_replayed() {
    let (world, fault) = (World::new(), "delete-loses-resource");
    let id = "delete.none.agrees";
    let found = assert_finds(hunt_with(&world, fault).args(["--settle", "2s"]), id, "delete-removes-resource");
    let replay = ["explore", "--lane", "attach", "--settle", "2s", "--replay", found["replay"].as_str().unwrap()];
    world.e2e(replay).faults(fault).run().exits(1).says(id);
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_call_that_fails_is_not_a_clean_hunt() {
    let world = World::new();
    for (fault, call) in [("create-fails", "sandbox create"), ("delete-refused", "sandbox delete")] {
        let done = races(&world).args(["--rounds", "1"]).faults(fault).run().exits(2);
        done.says("error: could not judge `create; stop after").says(call).says("inconclusive in");
    }
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_is_found_with_the_safeguards_in_place() {
    assert_eq!(hunt_with(&World::new(), "").run().passes().stdout, "not observed in 60 rounds\n");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_an_audit_log_it_says_what_was_not_checked() {
    let world = World::new();
    races(&world)
        .args(["--rounds", "2"])
        .env("SANDBOX_E2E_AUDIT_LOG", "")
        .run()
        .passes()
        .says("rejected attempts to suspend were not checked");
}

/// The safeguard for a fresh sandbox must not excuse a fence that really changed.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_altered_fence_still_suspends() {
    let world = World::new();
    world.by_hand("fenced");
    world.kubectl([
        "patch",
        "networkpolicy",
        "openshell-sandbox-workloads",
        "--patch",
        r#"{"spec":{"policyTypes":["Ingress"]}}"#,
    ]);
    crate::support::until("the suspension", || {
        world.openshell(["sandbox", "get", "fenced"]).run().stdout.contains("Stopped").then_some(())
    });
}
