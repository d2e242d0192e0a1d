//! Nothing stays for good, and nothing that is left goes untold.

use rustix::process::Signal;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::{on_another_machine, paused};
use crate::support::{NOTHING, World, eventually_equals, until};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_vanished_runs_provider_workspace_and_adopted_sandbox_are_audited_and_swept() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_AUDIT", "owned");
    world.by_hand("db");
    let jobs = [
        world.attach("waits::with_a_sandbox").env("SUBJECT_EXTRAS", "1"),
        world.attach("names::take_over").env("SUBJECT_WAITS", "1"),
    ];
    jobs.map(|job| paused(on_another_machine(&world, job)).0).into_iter().for_each(|run| run.vanish());
    world.openshell(["workspace", "create", "--name", "theirs"]).run().passes();

    let audit = world.e2e(["audit", "--json"]).run().exits(1).json();
    let kinds = audit["others"].as_array().unwrap().iter().map(|row| format!("{} {}", row["kind"], row["verdict"]));
    assert_eq!(Vec::from_iter(kinds), [r#""provider" "leak""#, r#""profile" "leak""#, r#""workspace" "leak""#]);
    world.e2e(["sweep"]).run().passes().says("5 removed, 0 spared");
    assert_eq!([world.records(), world.extras()].concat(), ["theirs"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_provider_or_workspace_from_the_raw_cli_is_reported_and_only_a_run_removes_it() {
    let world = World::new();
    let done = world.subject("names::unguarded").run().fails().says("provider shared was created by the test");
    assert!(!done.says("by hand: openshell workspace delete left").text.contains("tidied"));

    let run = world.e2e(["run", "--lane", "attach", "--", "openshell", "workspace", "create", "--name", "by-a-script"]);
    run.run().exits(1).says("workspace by-a-script was left by the command").says("1 leaked");
    assert_eq!(world.extras(), ["left", "shared"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_a_failure_kept_expires_and_what_a_test_kept_does_not() {
    let mut world = World::new();
    world.attach("uses::keep").env("SUBJECT_NAME", "for-good").env("SANDBOX_E2E_KEEP_FOR", "1s").run().passes();
    world.set("SANDBOX_E2E_KEEP", "failed");
    let failing = |name| world.attach("ends::with_an_error").env("SUBJECT_NAME", name);
    failing("for-a-day").run().fails().says("for-a-day (test ends::with_an_error) until 20");
    let brief = failing("briefly").env("SUBJECT_EXTRAS", "1").env("SANDBOX_E2E_KEEP_FOR", "1s");
    on_another_machine(&world, brief).run().fails();
    world.subject("ends::with_abort").env("SUBJECT_NAME", "with-no-lease").env("SANDBOX_E2E_KEEP_FOR", "1s").run();
    world.await_watchdogs();

    let after_a_sweep = || {
        world.e2e(["sweep"]).run().passes();
        [world.records(), world.extras()].concat()
    };
    eventually_equals(after_a_sweep, ["for-a-day", "for-good"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_a_plain_test_left_is_removed_by_the_next_run_of_either_kind() {
    let mut world = World::new();
    world.set("SUBJECT_NAME", "db");
    for next in [world.subject("waits::with_nothing"), world.attach("waits::with_nothing")] {
        paused(world.subject("waits::with_a_sandbox").env("SUBJECT_EXTRAS", "1")).0.vanish();
        world.await_watchdogs();
        assert_eq!(world.records(), ["db"]);
        paused(next).0.resume().passes().says(" db");
        assert_eq!([world.records(), world.extras(), world.open_claims()].concat(), NOTHING);
        world.assert_ends_empty();
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_next_run_tells_of_a_removal_that_the_watchdog_could_not_finish() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_DELETE_TIMEOUT", "4s");
    let (test, name) = paused(world.subject("waits::with_a_sandbox"));
    world.patch(&world.resource(&name), json!({ "finalizers": ["example.com/hold"] }));
    test.signal_group(Signal::KILL);
    world.await_watchdogs();
    for next in [world.subject("waits::with_nothing"), world.attach("waits::with_nothing")] {
        paused(next).0.resume().passes().says("(test waits::with_a_sandbox").says("held by finalizer example.com/hold");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_that_is_paused_on_this_machine_is_not_swept() {
    let world = World::new();
    let (run, name) = paused(world.attach("waits::with_a_sandbox"));
    run.signal(Signal::STOP);
    world.e2e(["sweep", "--run", &name[4..10]]).run().passes().says("its run is alive");
    let lease = until("its Lease", || {
        world.cluster.get(&format!("/apis/{}/namespaces/{}/leases", Kind::LEASE.api_version, world.namespace)).ok()
    });
    assert_eq!(lease["items"][0]["spec"]["holderIdentity"], name[4..10]);
    run.signal(Signal::CONT);
    run.resume().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn with_no_context_a_test_fails_before_it_creates_anything() {
    let world = World::new();
    let test = world.command(&*crate::support::SUBJECTS).args(["--exact", "ends::by_returning"]);
    test.env("OPENSHELL_E2E_KUBE_CONTEXT", "").run().fails().says("set SANDBOX_E2E_AUDIT=gateway");
    assert_eq!(world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_workspace_that_had_to_wait_for_a_bystander_is_swept_once_that_has_gone() {
    let world = World::new();
    paused(on_another_machine(&world, world.attach("waits::with_a_sandbox").env("SUBJECT_EXTRAS", "1"))).0.vanish();
    let workspace = world.extras().remove(0);
    world.openshell(["--workspace", &workspace, "sandbox", "create", "--detach", "--name", "theirs"]).run().passes();
    world.e2e(["sweep"]).run().passes().says("sandbox theirs stays, and may need it");
    world.openshell(["--workspace", &workspace, "sandbox", "delete", "theirs"]).run().passes();
    let after_a_sweep = || {
        world.e2e(["sweep"]).run();
        world.extras()
    };
    eventually_equals(after_a_sweep, NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_a_plain_test_kept_is_still_known_to_be_kept_a_year_later() {
    let world = World::new();
    world.subject("uses::keep").run().passes();
    world.await_watchdogs();
    let long_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(365 * 24 * 60 * 60);
    for ledger in world.ledgers().read_all(None).unwrap() {
        std::fs::File::open(ledger.path).unwrap().set_modified(long_ago).unwrap();
    }
    world.attach("ends::by_returning").run().passes();
    world.e2e(["sweep"]).run().passes().says("its test kept it");
}
