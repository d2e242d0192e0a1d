//! However a test ends, its sandboxes, workspaces and providers go. Those without a fault also run against a real gateway.

use rustix::process::Signal;

use crate::support::{Done, Job, NOTHING, World, eventually_equals, processes_with, unique, until};

/// The test removed its own sandbox, and left the watchdog nothing to do.
#[track_caller]
fn cleans_up_itself(world: &World, subject: Job, status: i32) {
    let done = subject.with_evidence().run().exits(status);
    assert_eq!([world.remains(), world.extras()].concat(), NOTHING);
    let timeline = done.timeline();
    assert!(
        timeline.contains("confirmed gone") && timeline.lines().last().unwrap().contains("the test ended"),
        "{timeline}"
    );
}

#[track_caller]
fn watchdog_cleans_up(world: &World, done: &Done) {
    world.assert_ends_empty();
    assert_eq!(world.extras(), NOTHING);
    let timeline = done.timeline();
    assert!(
        timeline.split_once("the test ended: killed").is_some_and(|(_, after)| after.contains("confirmed gone")),
        "{timeline}"
    );
}

/// A world whose tests also make a workspace and a provider.
fn world_with_extras() -> World {
    let mut world = World::new();
    world.set("SUBJECT_EXTRAS", "1");
    world
}

fn by_itself(subject: &str, status: i32) {
    let world = world_with_extras();
    cleans_up_itself(&world, world.subject(subject), status);
}

fn without_drop(subject: &str, status: i32) {
    let world = world_with_extras();
    watchdog_cleans_up(&world, &world.subject(subject).with_evidence().run().exits(status));
}

fn by_signal(signal: Signal) {
    let world = world_with_extras();
    let mut test = world.subject("ends::never").with_evidence().spawn();
    let name = test.reaches("created");
    if sandbox_harness::scenario::has_sessions() {
        until("its exec", || processes_with(&format!("exec --name {name}")).pop());
    }
    test.signal_group(signal);
    watchdog_cleans_up(&world, &test.wait().exits(128 + signal.as_raw()));
    eventually_equals(|| processes_with(&format!("exec --name {name}")), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn explicit_cleanup() {
    by_itself("ends::with_explicit_cleanup", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn plain_return() {
    by_itself("ends::by_returning", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn error() {
    by_itself("ends::with_an_error", 101)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn panic() {
    by_itself("ends::with_a_panic", 101)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn failed_create() {
    by_itself("ends::with_a_failed_create", 101)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn cancelled_create() {
    by_itself("ends::with_a_cancelled_create", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn no_runtime() {
    by_itself("ends::outside_any_runtime", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn exit() {
    without_drop("ends::with_exit", 3)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn abort() {
    without_drop("ends::with_abort", 134)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn forget() {
    without_drop("ends::with_forget", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn guard_in_a_static() {
    without_drop("ends::with_a_static", 0)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sigint() {
    by_signal(Signal::INT)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sigterm() {
    by_signal(Signal::TERM)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn sigkill() {
    by_signal(Signal::KILL)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nextest_ctrl_c() {
    let world = World::new();
    let mut nextest = world.nextest("ends::never", "").with_evidence().spawn();
    nextest.reaches("created");
    nextest.signal_group(Signal::INT);
    watchdog_cleans_up(&world, &nextest.wait().exits(100).says("SIGINT"));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn nextest_timeout() {
    let world = World::new();
    let done =
        world.nextest("ends::never", "slow-timeout = { period = '6s', terminate-after = 1 }").with_evidence().run();
    watchdog_cleans_up(&world, &done.exits(100).says("TIMEOUT"));
}

/// The watchdog works on for longer than nextest waits for a test's output to close.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn slow_watchdog_is_no_leaked_handle() {
    let world = World::new();
    let done = world.nextest("ends::with_forget", "").faults("delete-refused=5s").with_evidence().run();
    watchdog_cleans_up(&world, &done.passes());
}

/// The create lands long after any settle period that began with the cancellation.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn slow_create_is_cancelled() {
    let world = World::new();
    cleans_up_itself(&world, world.subject("ends::with_a_cancelled_create").faults("create-slow=4s"), 0);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn slow_create_is_killed() {
    let world = World::new();
    let name = format!("slow-{}", unique());
    let test = world.subject("ends::never").env("SUBJECT_NAME", &name).faults("create-slow=4s").with_evidence().spawn();
    until("the create", || processes_with(&format!("--name {name}")).pop());
    test.signal_group(Signal::KILL);
    let done = test.wait();
    watchdog_cleans_up(&world, &done);
    assert!(done.timeline().contains("delete exited with status 0"), "{}", done.timeline());
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn slow_create_does_not_hold_the_watchdog_past_its_deadline() {
    let world = World::new();
    let name = format!("stuck-{}", unique());
    let test =
        world.subject("ends::never").env("SUBJECT_NAME", &name).faults("create-slow=1h").delete_timeout("3s").spawn();
    until("the create", || processes_with(&format!("--name {name}")).pop());
    test.signal_group(Signal::KILL);
    world.await_watchdogs();
    eventually_equals(|| processes_with(&format!("--name {name}")), NOTHING);
    assert_eq!(world.open_claims(), [name]);
}
