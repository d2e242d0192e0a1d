//! Workspaces, providers and deferred commands. `endings` covers each way in which their test can end.

use insta::assert_snapshot;
use rustix::process::Signal;

use super::paused;
use crate::support::{NOTHING, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn after_a_kill_they_go_latest_first_and_the_rerun_passes() {
    let world = World::new();
    let (killed, _) = paused(world.subject("undos::nested").faults("delete-refused=2s"));
    killed.signal_group(Signal::TERM);
    killed.wait();
    paused(world.subject("undos::nested")).0.resume().passes();
    assert_eq!([world.remains(), world.extras()].concat(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_removal_is_content_to_find_them_gone() {
    let world = World::new();
    for subject in ["undos::already_gone", "escapes::defer_a_delete_and_do_it_too"] {
        world.subject(subject).run().passes();
    }
    assert_eq!(world.extras(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn any_deferred_command_outlives_the_process() {
    let world = World::new();
    world.subject("undos::any_command").run().exits(134);
    world.await_watchdogs();
    assert_eq!(world.extras(), ["made-by-the-undo"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_stays_fails_the_test_and_counts_as_leaked() {
    let world = World::new();
    let (run, _) = paused(world.attach("undos::nested").delete_timeout("4s").env("SANDBOX_E2E_AUDIT", "owned"));
    let foreign =
        ["--workspace", "team", "provider", "create", "--name", "theirs", "--type", "generic", "--credential", "A=b"];
    world.openshell(foreign).run().passes();
    let done = run.resume().fails().says("1 created, 1 removed, 1 leaked");
    assert_snapshot!(done.complaints().split("\nleak: ").last().unwrap(), @r#"
    workspace team was not removed (test undos::nested)
      `openshell workspace delete team` exited with status 1: code: 'The system is not in a state required for the operation's execution', message: "workspace 'team' still contains resources: provider"
      by hand: openshell workspace delete team
    "#);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_name_that_is_taken_cannot_be_deferred() {
    let world = World::new();
    let (first, _) = paused(world.subject("undos::nested").env("SUBJECT_KEEPS", "1"));
    world.subject("undos::nested").run().fails().says("test undos::nested of run ID is using that name");
    // The kept sandbox keeps its workspace and its provider.
    first.resume().passes().says("openshell workspace delete team");
    world.subject("undos::nested").run().fails().says("it exists already, so it may be somebody else's");
    world.await_watchdogs();
    assert_eq!(world.extras(), ["team"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn of_tests_that_defer_one_name_together_only_one_gets_it() {
    World::new().subject("undos::rivals").run().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_name_that_is_masked_is_still_seen_to_be_gone() {
    let world = World::new();
    world.subject("undos::masked_name").delete_timeout("4s").run().passes();
    assert_eq!(world.extras(), NOTHING);
}
