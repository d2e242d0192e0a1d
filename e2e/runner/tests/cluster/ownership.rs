//! Guards and watchdogs delete nothing that is not their own. `sweep` has the rest.

use rustix::process::Signal;

use crate::support::{NOTHING, World, eventually_equals, processes_with, unique, until};

/// Replaces the sandbox of a waiting test with somebody else's of the same name.
fn name_is_reused(chosen: &str, signal: Option<Signal>) {
    let world = World::new();
    let mut test =
        world.subject("waits::with_a_sandbox").env("SUBJECT_NAME", chosen).env("SANDBOX_E2E_AUDIT", "owned").spawn();
    let name = test.reaches("ready");
    world.openshell(["sandbox", "delete", &name]).run().passes();
    eventually_equals(|| world.remains(), NOTHING);
    let successor = world.by_hand(&name);

    signal.into_iter().for_each(|signal| test.signal_group(signal));
    test.resume().exits(signal.map_or(0, |signal| 128 + signal.as_raw()));
    world.await_watchdogs();
    assert_eq!((world.resource(&name).uid, world.records()), (successor.uid, vec![name]));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_spares_the_successor_to_its_chosen_name() {
    name_is_reused("db", None)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_spares_the_successor_to_its_generated_name() {
    name_is_reused("", None)
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_watchdog_spares_the_successor() {
    name_is_reused("db", Some(Signal::KILL))
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_taken_name_is_spared() {
    let world = World::new();
    let name = format!("taken-{}", unique());
    let owner = world.by_hand(&name);
    let rival = || world.subject("ends::never").env("SUBJECT_NAME", &name);
    rival().run().fails().says("is taken; the sandbox that has it was left alone");

    // This one dies before it learns that the name is taken.
    let killed = rival().faults("create-slow=2s").spawn();
    until("the create", || processes_with(&format!("--name {name}")).pop());
    killed.signal_group(Signal::KILL);
    world.await_watchdogs();
    assert_eq!(world.resource(&name).resource_version, owner.resource_version);
    assert_eq!(world.open_claims(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_retry_waits_for_the_earlier_watchdog_and_keeps_its_own_sandbox() {
    let world = World::new();
    world.subject("ends::with_abort").env("SUBJECT_NAME", "db").faults("delete-refused=3s").run().exits(134);
    let mut retry = world.subject("waits::with_a_sandbox").env("SUBJECT_NAME", "db").spawn();
    retry.reaches("ready");
    assert_eq!((world.records(), world.open_claims()), (vec!["db".to_owned()], vec!["db".to_owned()]));
    assert!(!world.resource("db").is_terminating());
    retry.resume().passes();
}
