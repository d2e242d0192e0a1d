//! A shared sandbox is made once for a run, and goes when that ends.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Done, Job, NOTHING, SUBJECTS, World, eventually_equals, unique, until};

/// A stand-in for nextest, quicker to start. It runs each test in a process of its own, under a wrapper.
fn in_turn(world: &World, tests: &str) -> Job {
    let wrapped = r#"sh -c '"$@"; exit $?' - "$0" --nocapture sharing::$test"#;
    let one = format!("NEXTEST_RUN_ID={} {wrapped} || status=101", &unique()[6..]);
    world
        .command("sh")
        .args(["-c", &format!("for test in {tests}; do {one}; done; exit ${{status-0}}")])
        .args([&*SUBJECTS])
}

fn under_a_run(world: &World, tests: &str) -> Job {
    world.e2e(["run", "--lane", "attach"]).running(&in_turn(world, tests))
}

/// How many tests got a sandbox, and how many sandboxes those were.
fn uses(done: &Done) -> (usize, usize) {
    let names = fs::read_to_string(done.folder.join("used")).unwrap_or_default();
    (names.lines().count(), BTreeSet::from_iter(names.lines()).len())
}

/// What the evidence of `test` has about its sandbox.
fn evidence(done: &Done, test: &str, file: &str) -> Option<String> {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let attempt = entries(&done.artifacts().join("tests")).find(|path| path.to_string_lossy().contains(test));
    entries(&attempt.unwrap()).find_map(|sandbox| fs::read_to_string(sandbox.join(file)).ok())
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn under_cargo_test_it_has_gone_when_the_process_exits() {
    let world = World::new();
    let done = world.subjects("sharing::reads").args(["--test-threads", "4"]).run().passes();
    assert_eq!(world.remains(), NOTHING);
    assert_eq!((uses(&done), done.complaints().as_str()), ((4, 1), ""));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn under_nextest_it_outlives_each_process_and_not_the_run() {
    let world = World::new();
    assert_eq!(uses(&world.nextest_with("sharing::reads", "", &["-j2"]).run().passes()), (4, 1));
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_that_fails_or_dies_gets_its_evidence_and_the_next_its_sandbox() {
    let world = World::new();
    let done = under_a_run(&world, "reads::case_1 fails reads::case_2 aborts").run().fails();
    assert_eq!(world.remains(), NOTHING);
    let done =
        done.says("1 created, 1 removed, 0 leaked").says("(shared, so another test may be the cause): its policy");
    let tests = &done.summary()["tests"];
    assert_eq!((uses(&done), &tests["total"], &tests["passed"]), ((4, 1), &json!(4), &json!(2)));

    assert!(evidence(&done, "fails", "denials.txt").unwrap().contains("denied.invalid"));
    assert!(evidence(&done, "fails", "main.log").unwrap().contains("serving"));
    let has_snapshot = ["fails", "aborts", "case_1"].map(|test| evidence(&done, test, "sandbox.json").is_some());
    assert_eq!(has_snapshot, [true, true, false]);
    assert!(done.text.contains("[redacted TOKEN]") && !done.text.contains("hunter2"), "{}", done.text);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn it_goes_when_the_run_is_killed() {
    let world = World::new();
    for run in [in_turn, under_a_run] {
        let mut run = run(&world, "reads::case_1 waits").spawn();
        assert_eq!([run.reaches("ready")], *world.records());
        // Nobody waits for it, so it stays as a zombie.
        run.signal_group(Signal::KILL);
        world.assert_ends_empty();
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_next_run_removes_it_if_its_watchdog_was_killed_too() {
    let world = World::new();
    let mut test = world.subject("sharing::waits").spawn();
    test.reaches("ready");
    test.vanish();
    world.await_watchdogs();
    world.subjects("tables::rstest_told").run().passes().says("removed NAME, which an earlier run had left");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn other_runs_spare_it_and_a_delete_by_hand_is_named() {
    let world = World::new();
    let mut first = in_turn(&world, "reads::case_1 waits reads::case_2").spawn();
    let name = first.reaches("ready");
    let second = world.subjects("sharing::reads::case_1").run().passes();
    assert_ne!(fs::read_to_string(second.folder.join("used")).unwrap().trim(), name);
    world.e2e(["sweep"]).run().passes().says("0 removed, 1 spared");

    world.openshell(["sandbox", "delete", &name]).run().passes();
    eventually_equals(|| world.resources().len(), 0);
    assert_eq!(uses(&first.resume().fails().says(r#"the shared sandbox "tools" has gone"#)), (2, 1));
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn one_that_cannot_be_removed_fails_the_process_or_the_run() {
    for (is_run, status) in [(false, 101), (true, 1)] {
        let world = World::new();
        let job = if is_run { under_a_run(&world, "waits") } else { world.subject("sharing::waits") };
        // Saving the evidence gets only a part of this time.
        let mut test = job.delete_timeout(if is_run { "5s" } else { "1s" }).spawn();
        let resource = world.resource(&test.reaches("ready"));
        world.patch(&resource, json!({ "finalizers": ["example.com/hold"] }));
        let done =
            test.resume().exits(status).says(r#"(test sharing::waits, shared as "tools""#).says("example.com/hold");
        assert!(!is_run || evidence(&done, "waits", "sandbox.json").is_some());
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failed_set_up_fails_every_user_with_the_first_error() {
    let world = World::new();
    let job = under_a_run(&world, "reads::case_1 reads::case_2").env("SUBJECT_SET_UP", "echo no $((6 * 7)); false");
    let done = job.env("SUBJECT_IS_IMPATIENT", "1").run().fails().says("1 created, 1 removed, 0 leaked");
    let (_, second) = done.stderr.split_once("failed: sharing::reads::case_2").unwrap();
    let first_error = r#"the shared sandbox "tools" could not be set up by test sharing::reads::case_1: gave up"#;
    assert!(second.contains(first_error) && second.contains("no 42"), "{second}");
    assert!(evidence(&done, "case_1", "sandbox.json").is_some());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_set_up_that_is_cut_short_passes_to_the_next_user() {
    let world = World::new();
    world.subject("sharing::gives_up_on_the_set_up").run().passes();
    assert_eq!(world.remains(), NOTHING);

    let (flag, run) = (world.path("go-on"), unique());
    let test = || {
        let job = world.subject("sharing::waits").env("NEXTEST_RUN_ID", &run[6..]);
        job.env("SUBJECT_SET_UP", format!("test -e {}", flag.display())).spawn()
    };
    let first = test();
    let half_made = until("the first sandbox", || world.records().pop());
    let mut second = test();
    drop(first);
    fs::write(&flag, "").unwrap();
    let name = second.reaches("ready");
    assert_ne!(name, half_made);
    until("the first sandbox to go", || (world.records() == [&*name]).then_some(()));
    second.resume().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn it_is_kept_if_a_user_fails_or_dies() {
    for ending in ["fails", "aborts"] {
        let world = World::new();
        let run = under_a_run(&world, &format!("reads::case_1 {ending} reads::case_2"));
        let done = run.env("SANDBOX_E2E_KEEP", "failed").run().fails().says("1 created, 0 removed, 1 kept");
        assert_eq!((uses(&done), world.records().len()), ((3, 1), 1));
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn misuse_is_refused() {
    let world = World::new();
    assert_snapshot!(world.subject("sharing::misuses").run().passes().complaints(), @r#"
    Error: the key "tools" has two builders: this one and that of test sharing::misuses differ in env, image
      build both in one function, or give each a key of its own
    Error: the shared sandbox "named" cannot have a name: tests find it by its key
    Error: a shared sandbox cannot use workspace NAME, which goes with this test
    Error: sandbox NAME is shared as "tools" until run ID ends, so a test cannot claim it
    Error: sandbox NAME is shared as "tools" until run ID ends, so a test cannot claim it
    Error: sandbox NAME is shared as "tools" until run ID ends, so a test cannot stop it
    Error: sandbox NAME is shared as "tools" until run ID ends, so a test cannot delete it
    "#);
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_that_outlives_its_test_names_it() {
    let done = World::new().subjects("sharing::in_a_static").args(["--test-threads", "1"]).run().fails();
    let said = |fate| format!("{fate} test sharing::in_a_static::case_1_first, and its guard was used after");
    let counts = ["went with", "was lent to"].map(|fate| done.text.matches(&said(fate)).count());
    assert_eq!(counts, [3, 1], "{}", done.text);
}
