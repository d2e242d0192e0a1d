//! Suites that do not use the harness, behind the gateway proxy.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Job, NOTHING, Running, World, eventually_equals, processes_with, unique, until};

/// Shell functions for the scripts below. `gone` waits until the gateway has no such sandbox.
const PRELUDE: &str = r#"
    set -e
    make() { openshell sandbox create --detach --name "$1" >/dev/null; }
    gone() { while openshell sandbox get "$1" >/dev/null 2>&1; do sleep 0.1; done; }
    pause() { touch "$SUBJECT_DIR/ready"; until test -e "$SUBJECT_DIR/ready.go"; do sleep 0.1; done; }
"#;

fn script(world: &World, flags: &[&str], script: &str) -> Job {
    let run = world.e2e(["run", "--lane", "attach"]).args(flags).env("SANDBOX_E2E_LEASE_DURATION", "2s");
    run.args(["--", "bash", "-c", &format!("{PRELUDE}{script}")])
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn all_that_a_script_leaves_is_removed_and_fails_it() {
    let world = World::new();
    let leaves = "make tidy; make db; openshell sandbox delete tidy; openshell workspace create --name team
                  openshell provider create --name keys --type generic --credential KEY=value";
    let done = script(&world, &[], leaves).run().exits(1).says("leak: sandbox db was left by the command");
    let done = done.says("leak: provider keys was left").says("leak: workspace team was left");
    assert_eq!([&done.summary()["sandboxes"]["created"], &done.summary()["sandboxes"]["peak"]], [2, 2]);
    assert_eq!([world.records(), world.extras()], [NOTHING; 2]);

    script(&world, &["--leftovers", "remove"], "make db").run().passes().says("warning: sandbox db was left");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_with_a_process_group_loses_its_sandbox_as_it_ends_and_gets_the_verdict_of_the_junit_file() {
    let world = World::new();
    for (name, body) in
        [("leaks", "make leaked"), ("fails", "make failed"), ("tidy", "make a; openshell sandbox delete a")]
    {
        world.write(name, format!("{PRELUDE}{body}"));
    }
    let cases = r#"<testsuite><testcase name="bash leaks"/><testcase name="bash tidy"/>
                   <testcase name="bash fails"><failure message="1 is not 2"/></testcase></testsuite>"#;
    let runner = format!(
        "make shared; set -m; bash leaks; bash fails; bash tidy; set +m; gone leaked; gone failed
         openshell sandbox get shared; openshell sandbox delete shared; echo '{cases}' > out.xml; exit 3"
    );
    let done = script(&world, &["--junit", "out.xml", "--max-sandboxes", "9"], &runner).run().exits(3);
    let done = done.says("1 is not 2").says("run --lane attach --max-sandboxes=9 -- ");
    assert_eq!(done.summary()["leaks"], json!(["sandbox leaked was left by test bash leaks, and has been removed"]));
    assert_eq!(["total", "passed", "failed"].map(|count| done.summary()["tests"][count].clone()), [3, 1, 2]);
    let files =
        walkdir::WalkDir::new(done.artifacts()).into_iter().map(|file| file.unwrap().path().display().to_string());
    assert_eq!(files.filter(|file| file.contains("/failed.") && file.ends_with("/sandbox.json")).count(), 1);
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_the_command_has_started_may_finish_its_writing_and_is_then_ended() {
    let world = World::new();
    let mark = format!("600.{}", unique());
    let late = format!("(sleep 0.5; echo done > late.txt) & sleep {mark} &");
    script(&world, &[], &late).run().passes();
    assert_eq!(fs::read_to_string(world.path("late.txt")).unwrap(), "done\n");
    eventually_equals(|| processes_with(&mark), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn tests_without_a_verdict_share_one_paragraph() {
    let world = World::new();
    for name in ["one", "two"] {
        world.write(name, "openshell sandbox list; true");
    }
    let done = script(&world, &[], "set -m; bash one; bash two; exit 3").run().exits(3);
    let done = done.says("may have failed: 2 tests, such as bash one, bash two");
    assert_eq!(done.stderr.matches("Pass --junit FILE").count(), 1, "{}", done.stderr);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_colleagues_sandbox_is_neither_deleted_nor_blamed() {
    let world = World::new();
    let mut run = script(&world, &[], "pause; ! make theirs; ! openshell sandbox delete theirs").spawn();
    run.reaches("ready");
    let theirs = world.by_hand("theirs");
    run.resume().passes().says("sandbox theirs was not created by this");
    assert_eq!(world.resource("theirs").uid, theirs.uid);

    let mut run = script(&world, &[], "make reused; pause; ! openshell sandbox delete reused").spawn();
    run.reaches("ready");
    world.openshell(["sandbox", "delete", "reused"]).run().passes();
    eventually_equals(|| (world.records(), world.resources().len()), (vec!["theirs".to_owned()], 1));
    world.by_hand("reused");
    run.resume().passes().says("sandbox reused was not created by this");

    let mut run = world.attach("waits::with_a_sandbox").spawn();
    run.reaches("ready");
    world.by_hand("later");
    run.resume().passes();
    assert_eq!(world.records(), ["later", "reused", "theirs"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nothing_stays_after_the_runner_is_killed_or_its_machine_is_lost() {
    let world = World::new();
    let mut run = script(&world, &[], "make db; pause").spawn();
    run.reaches("ready");
    run.signal(Signal::KILL);
    eventually_equals(|| world.records(), NOTHING);

    let mut run = script(&world, &[], "make db; pause").spawn();
    run.reaches("ready");
    eventually_equals(|| world.kubectl(["get", "leases", "-o", "yaml"]).contains("witnessed"), true);
    run.vanish();
    fs::remove_dir_all(world.path("ledgers")).unwrap();
    assert_eq!(world.records(), ["db"]);
    world.e2e(["sweep"]).run().passes();
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_sweep_names_the_sandbox_whose_create_was_under_way_when_its_machine_was_lost() {
    let world = World::new();
    let run = script(&world, &[], "make db").faults("create-slow=3s").spawn();
    until("the claim", || (world.open_claims() == ["db"]).then_some(()));
    // The claim is written just before the call goes on.
    std::thread::sleep(Duration::from_secs(1));
    run.vanish();
    eventually_equals(|| world.records(), ["db"]);
    let sweep = world.e2e(["sweep"]).run().exits(1).says("sandbox db was not removed (test the command)");
    sweep.says("the answer to its create was lost").says("by hand: openshell --workspace default sandbox delete db");
    assert_eq!(world.records(), ["db"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failure_in_one_dead_runs_lane_does_not_end_the_sweep() {
    let mut world = World::new();
    let refuses =
        "#!/bin/sh\ncase $* in *delete*stuck*) echo 'Error:   × no' >&2; exit 1 ;; esac; exec openshell \"$@\"";
    world.set("OPENSHELL_BIN", world.program("cli", refuses));
    world.set("SANDBOX_E2E_DELETE_TIMEOUT", "1s");
    let here =
        script(&world, &[], "openshell provider create --name stuck --type generic --credential KEY=value; pause");
    let remote = script(&world, &[], "pause").env("SANDBOX_E2E_STATE_DIR", world.path("remote"));
    let mut runs = [here, remote].map(Job::spawn);
    runs.iter_mut().for_each(|run| drop(run.reaches("ready")));
    runs.into_iter().for_each(Running::vanish);
    let leases = || world.kubectl(["get", "leases", "-o", "name"]).lines().count();
    assert_eq!(leases(), 2);

    world.e2e(["sweep"]).run().exits(1).says("provider stuck was not removed");
    assert_eq!(leases(), 1, "only the Lease of the run with the provider stays");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_native_test_that_creates_without_a_guard_fails_once_and_its_sandbox_goes() {
    let world = World::new();
    let done = world
        .e2e(["run", "--lane", "attach"])
        .running(&world.nextest("escapes::raw_create", ""))
        .env("SUBJECT_NAME", "raw")
        .run();
    let done =
        done.exits(100).says("sandbox raw was created without a guard, and is still there (test escapes::raw_create");
    assert_eq!(["total", "failed"].map(|count| done.summary()["tests"][count].clone()), [1, 1]);
    world.assert_ends_empty();
}

const SUITE: &str = r#"
import os, signal, subprocess, time, pytest

def cli(*words):
    return subprocess.run(["openshell", "sandbox", *words], capture_output=True).returncode == 0

def make(name):
    assert cli("create", "--detach", "--name", name)

@pytest.fixture(scope="module")
def shared():
    make("shared")
    yield
    assert cli("delete", "shared")

def test_leaks(shared):
    make("leaked")

def test_sees_only_the_wider_one(shared):
    while cli("get", "leaked"):
        time.sleep(0.1)
    assert cli("get", "shared")

def test_fails(shared):
    make("leaked")
    assert 1 == 2

@pytest.mark.skip
def test_skipped():
    pass

class TestLast:
    def test_is_killed(self):
        make("killed")
        os.kill(os.getpid(), signal.SIGKILL)
"#;

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn pytests_tests_and_fixtures_are_told_apart() {
    let world = World::new();
    world.write("test_suite.py", SUITE);
    let python = concat!(env!("CARGO_TARGET_TMPDIR"), "/python/0.0/bin/python");
    let done =
        world.e2e(["run", "--lane", "attach", "--", python, "-m", "pytest"]).run().exits(137).says("assert 1 == 2");
    assert_eq!(
        done.summary()["leaks"],
        json!(["sandbox leaked was left by test test_suite.py::test_leaks, and has been removed"])
    );
    assert_eq!(
        ["total", "passed", "failed", "cut_off"].map(|count| done.summary()["tests"][count].clone()),
        [4, 1, 3, 1]
    );
    assert_eq!(done.summary()["sandboxes"]["created"], 4);
    world.assert_ends_empty();
}
