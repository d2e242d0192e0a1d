//! The guard and the watchdog look where the sandbox is, whatever has changed since the test began.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::{Pid, Signal, kill_process};

use super::paused;
use crate::support::{Job, NOTHING, SUBJECTS, World, eventually_equals, processes_with, until};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_change_of_folder_or_variable_changes_nothing() {
    let world = World::new();
    fs::copy(world.get("KUBECONFIG"), world.path("config")).unwrap();
    symlink(world.get("OPENSHELL_BIN"), world.path("openshell")).unwrap();
    let subject = world.subject("escapes::move_away_then_exit").env("SANDBOX_E2E_STATE_DIR", "ledgers");
    subject.env("KUBECONFIG", "config").env("OPENSHELL_BIN", "./openshell").run().passes();
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn selecting_another_gateway_changes_nothing() {
    let world = World::new();
    let by_name = |job: Job| job.without("OPENSHELL_GATEWAY_ENDPOINT").env("XDG_CONFIG_HOME", world.path("config"));
    for (name, namespace) in [("other", "default"), ("ours", &world.namespace)] {
        let endpoint = format!("{}/{namespace}", world.get("OPENSHELL_GATEWAY_ENDPOINT"));
        by_name(world.openshell(["gateway", "add", &endpoint, "--name", name])).run().passes();
    }
    // Without a cluster, only the gateway can confirm a removal.
    let tests = ["waits::with_a_sandbox", "escapes::pause_then_exit"].map(|subject| {
        paused(
            by_name(world.subject(subject)).env("OPENSHELL_E2E_KUBE_CONTEXT", "").env("SANDBOX_E2E_AUDIT", "gateway"),
        )
        .0
    });
    by_name(world.openshell(["gateway", "select", "other"])).run().passes();
    tests.into_iter().for_each(|test| drop(test.resume().passes()));
    eventually_equals(|| world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
#[cfg(target_os = "linux")]
fn a_rebuilt_test_binary_still_has_a_watchdog() {
    let world = World::new();
    let binary = world.path("suite");
    world.command("cp").args([&*SUBJECTS, &binary]).run().passes();
    let (test, _) = paused(world.command(&binary).args(["--exact", "escapes::pause_before_starting"]));
    fs::remove_file(&binary).unwrap();
    test.resume().passes();
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_watchdog_does_not_wait_for_a_daemon_that_the_test_forked() {
    let world = World::new();
    let (test, daemon) = paused(world.subject("escapes::fork_then_wait"));
    let _daemon =
        scopeguard::guard(Pid::from_raw(daemon.parse().unwrap()).unwrap(), |pid| _ = kill_process(pid, Signal::KILL));
    test.signal(Signal::KILL);
    eventually_equals(|| world.remains(), NOTHING);
    world.await_watchdogs();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_slow_raw_create_is_awaited_after_a_kill_or_a_cancellation() {
    let world = World::new();
    let subject = || world.subject("escapes::reserve_and_create").faults("create-slow=5s").with_evidence();
    let (cancelled, mut killed) = (subject().env("SUBJECT_CANCELS", "1").spawn(), subject().spawn());
    let name = killed.reaches("reserved");
    until("the create", || processes_with(&format!("--name {name}")).pop());
    killed.signal_group(Signal::KILL);
    let tests = [cancelled.wait().passes(), killed.wait()];
    world.assert_ends_empty();
    for timeline in tests.map(|done| done.timeline()) {
        assert!(timeline.contains("delete exited with status 0"), "{timeline}");
    }
}
