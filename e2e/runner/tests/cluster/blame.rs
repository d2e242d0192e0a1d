//! Each row of the blame table. That of a sandbox that survives removal is in `removal`.

use insta::assert_snapshot;
use rustix::process::Signal;
use sandbox_harness_core::model::names::RunId;

use crate::support::{Running, World};

fn waiting(world: &World, subject: &str) -> Running {
    let mut test = world.subject(subject).spawn();
    test.reaches("ready");
    test
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_stray_fails_the_last_suspect_and_names_them_all() {
    let world = World::new();
    let [first, last] = ["waits::with_nothing", "waits::with_nothing_too"].map(|subject| waiting(&world, subject));
    let stray = world.by_hand("raw");
    let latecomer = waiting(&world, "waits::with_a_sandbox");

    first.resume().passes();
    assert_snapshot!(last.resume().fails().complaints(), @r"
    Error: sandbox raw appeared during the test and is nobody's (tests waits::with_nothing, waits::with_nothing_too, age AGE)
      it was not removed, because nothing shows that it is this run's
      any of those tests may have made it; the last to end fails
      create it through the fixture, or hand it over with `reserve` or `adopt`; in a shared namespace, set SANDBOX_E2E_AUDIT=owned
      inspect: kubectl --context sandbox-e2e-local -n NS describe sandbox default--raw
    ");
    latecomer.resume().passes();
    assert_eq!(world.resource("raw").uid, stray.uid);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn suspects_that_end_together_do_not_all_pass() {
    let world = World::new();
    let tests: Vec<_> = (0..4).map(|_| waiting(&world, "waits::with_nothing")).collect();
    world.by_hand("raw");
    tests.iter().for_each(Running::release);
    let statuses: Vec<_> = tests.into_iter().map(|test| test.wait().status).collect();
    assert!(statuses.contains(&101), "{statuses:?}");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_killed_suspect_is_not_waited_for() {
    let world = World::new();
    let [killed, survivor] = ["waits::with_nothing", "waits::with_nothing_too"].map(|subject| waiting(&world, subject));
    world.by_hand("raw");
    killed.signal(Signal::KILL);
    killed.wait();
    survivor.resume().fails().says("sandbox raw appeared during the test");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leaky_test_fails_while_its_neighbours_on_other_threads_pass() {
    let world = World::new();
    let done = world.subjects("threads::").args(["--test-threads=3"]).run().fails();
    done.says("2 passed; 1 failed")
        .says("failures:\n    threads::leaky")
        .says("sandbox raw appeared during the test and is nobody's");
    assert_eq!(world.records(), ["raw"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_owned_scope_ignores_a_stray() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_AUDIT", "owned");
    let mut run = world.attach("waits::with_a_sandbox").spawn();
    run.reaches("ready");
    world.by_hand("raw");
    run.resume().passes();
    world.e2e(["audit"]).run().passes().says("1 sandbox, 0 leaks");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sandboxes_of_other_tests_and_runs_are_ignored() {
    let world = World::new();
    let witness = waiting(&world, "waits::with_nothing");

    world.subject("uses::keep").env("SUBJECT_NAME", "kept").run().passes();
    let foreign = "zzzzzz".parse::<RunId>().unwrap().new_name();
    world.by_hand(&foreign);
    let _neighbour = waiting(&world, "waits::with_a_sandbox");
    // Only its Lease tells of a chosen name on another machine.
    let mut remote = world
        .attach("waits::with_a_sandbox")
        .env("SUBJECT_NAME", "remote")
        .env("SANDBOX_E2E_STATE_DIR", world.path("elsewhere"))
        .spawn();
    remote.reaches("ready");
    // Neither of those can take the blame off the witness, as they audit only their own.
    let mut local =
        world.subject("waits::with_a_sandbox").env("SUBJECT_NAME", "local").env("SANDBOX_E2E_AUDIT", "owned").spawn();
    local.reaches("ready");
    _neighbour.resume().passes();

    witness.resume().passes();
    assert_eq!(world.records(), [&foreign, "kept", "local", "remote"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_sandbox_that_was_there_before_is_listed_but_not_blamed() {
    let world = World::new();
    world.by_hand("old");
    let done = world.attach("ends::with_explicit_cleanup").run().passes().says("not ours   old");
    assert_eq!(done.summary()["there_before"][0], "old");
    let audit = world.e2e(["audit", "--json"]).run().exits(1).json();
    assert_eq!([&audit["sandboxes"][0]["name"], &audit["sandboxes"][0]["standing"]], ["old", "nobodys"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_whose_proxy_cannot_stand_in_between_says_so_and_reports_a_stray() {
    let world = World::new();
    let run = world.e2e(["run", "--lane", "attach", "--", "openshell", "sandbox", "create", "--name", "raw"]);
    let folder = world.path("config/openshell/gateways/edge");
    let metadata = serde_json::json!({ "gateway_endpoint": world.get("OPENSHELL_GATEWAY_ENDPOINT"), "auth_mode": "cloudflare_jwt" });
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join("metadata.json"), metadata.to_string()))
        .unwrap();
    let done = run.env("XDG_CONFIG_HOME", world.path("config")).env("OPENSHELL_GATEWAY", "edge").run().exits(1);
    let done = done.says("the gateway proxy cannot stand in front of this gateway: it is behind an edge tunnel");
    done.says("leak: sandbox raw appeared during the run and is nobody's").says("0 created, 0 removed, 1 leaked");
    assert_eq!(world.records(), ["raw"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_run_removes_and_reports_its_own_sandbox_that_had_no_guard() {
    let world = World::new();
    world
        .attach("uses::no_guard_for_a_generated_name")
        .env("SANDBOX_E2E_AUDIT", "owned")
        .run()
        .exits(1)
        .says("sandbox NAME is this run's, but no guard held it");
    world.assert_ends_empty();
}
