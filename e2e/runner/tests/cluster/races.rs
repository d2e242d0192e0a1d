//! Each of the simulator's missing safeguards is found by its own invariant, and none is made up.

use crate::support::{Job, World};

fn races(world: &World) -> Job {
    world.e2e(["races", "--lane", "attach", "--seed", "1"])
}

fn is_found(fault: &str, version: &str, invariant: &str) {
    let world = World::new();
    let done = races(&world)
        .args(["--rounds", "60"])
        .faults(fault)
        .env("SANDBOX_SIM_VERSION", version)
        .run()
        .exits(1)
        .says("what led to it");
    let mut findings = done.stdout.lines().filter(|line| line.contains(" violates "));
    assert!(findings.clone().count() > 0 && findings.all(|line| line.contains(invariant)), "{}", done.stdout);
    assert!(
        std::fs::read_to_string(done.artifacts().join("report.html"))
            .unwrap()
            .contains(&format!("<span>{invariant}</span>"))
    );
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
fn lost_resource() {
    is_found("delete-loses-resource", "0.0.111", "delete-removes-resource")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_is_found_with_the_safeguards_in_place() {
    assert_eq!(races(&World::new()).args(["--rounds", "60"]).run().passes().stdout, "not observed in 60 rounds\n");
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
