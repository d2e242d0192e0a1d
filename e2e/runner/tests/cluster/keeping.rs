//! `.keep()` and `SANDBOX_E2E_KEEP`.

use crate::support::{NOTHING, World, eventually_equals};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_kept_sandbox_is_spared_by_everything() {
    let world = World::new();
    let done = world.attach("uses::keep").run().passes().says("2 created, 1 removed, 1 kept, 0 leaked");
    let done = done.says("by hand:  openshell --workspace default sandbox delete NAME");

    // On another machine, only the Lease says that it is kept.
    let elsewhere = |job: crate::support::Job| job.env("SANDBOX_E2E_STATE_DIR", world.path("elsewhere")).run().passes();
    elsewhere(world.e2e(["sweep"])).says("its test kept it");
    elsewhere(world.e2e(["sweep", "--run", done.summary()["run"].as_str().unwrap()])).says("0 removed, 1 spared");
    elsewhere(world.e2e(["audit"])).says("1 sandbox, 0 leaks");

    world.openshell(["sandbox", "delete", &world.records()[0]]).run().passes();
    world.assert_ends_empty();
    elsewhere(world.e2e(["sweep"]));
    assert_eq!(world.kubectl(["get", "leases", "--output=name"]), "");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_reserved_sandbox_can_be_kept_unseen() {
    World::new().attach("uses::reserve").env("SUBJECT_KEEPS", "1").run().passes().says("1 created, 0 removed, 1 kept");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn only_a_failed_tests_sandboxes_are_kept() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_KEEP", "failed");
    for (name, subject) in
        [("error", "ends::with_an_error"), ("panic", "ends::with_a_panic"), ("abort", "ends::with_abort")]
    {
        assert_ne!(world.subject(subject).env("SUBJECT_NAME", name).run().status, 0);
    }
    let mut passing = world.subject("waits::with_a_sandbox").env("SUBJECT_NAME", "passing").spawn();
    passing.reaches("ready");
    passing.resume().passes();

    world.subject("ends::with_a_static").run().passes();
    world.await_watchdogs();
    assert_eq!(world.records(), ["abort", "error", "panic"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_that_is_dropped_in_mid_test_removes_its_sandbox_whatever_is_kept() {
    for (keep, left) in [("never", &[][..]), ("failed", &["last"])] {
        let world = World::new();
        let mut test = world.subject("uses::drop_and_go_on").env("SANDBOX_E2E_KEEP", keep).spawn();
        test.reaches("ready");
        eventually_equals(|| world.records(), NOTHING);
        test.resume().fails().says("on purpose");
        assert_eq!(world.records(), left);
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lane_stays_up_for_a_kept_sandbox_however_short_its_idle_time() {
    let world = World::new();
    let failing = world.e2e(["run"]).running(&world.subject("ends::with_an_error")).env("SANDBOX_E2E_IDLE", "1s");
    let done = failing.env("SANDBOX_E2E_KEEP", "failed").env("SANDBOX_E2E_KEEP_FOR", "12s").run().fails();
    let until = regex_lite::Regex::new(r"until (\S+Z)").unwrap().captures(&done.text).unwrap()[1].to_owned();
    let lane = world.path("ledgers/lanes").join(done.summary()["run"].as_str().unwrap());
    crate::support::until("the lane to go down", || (!lane.exists()).then_some(()));
    assert!(std::time::SystemTime::now() >= humantime::parse_rfc3339(&until).unwrap());
}
