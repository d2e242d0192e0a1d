//! Taking turns under a quota or `--max-sandboxes`.

use crate::support::{Job, World, eventually_equals};

fn under_a_quota(pods: usize) -> World {
    let world = World::new();
    world.kubectl(["create", "quota", "small", &format!("--hard=pods={pods}")]);
    eventually_equals(|| world.kubectl(["get", "quota", "small", "-o", "jsonpath={.status.used.pods}"]), "0");
    world
}

fn run(world: &World, filter: &str) -> Job {
    world.e2e(["run", "--lane", "attach"]).running(&world.subjects(filter).args(["--test-threads=4"]))
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn tests_that_say_what_they_need_take_turns_in_what_others_leave() {
    let world = under_a_quota(3);
    world.by_hand("theirs");
    let done = run(&world, "room::declared").run().passes();
    let done = done.says("waits for room: quota small (pods: 3, others use 1) leaves this run 2 sandboxes");
    assert_eq!([&done.summary()["sandboxes"]["created"], &done.summary()["sandboxes"]["peak"]], [4, 2]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_deadlock_fails_one_test_and_a_need_that_cannot_be_met_fails_at_once() {
    let world = under_a_quota(2);
    let done = run(&world, "room::undeclared").run().fails().says("1 passed; 1 failed");
    done.says("quota small (pods: 2) leaves this run 2 sandboxes").says("#[sandbox_harness::test(sandboxes = 2)]");

    let on_the_newest = run(&world, "room::declared").env("SANDBOX_SIM_VERSION", "0.1").run().fails();
    on_the_newest.says(
        "needs 2 sandboxes at once, and quota small (pods: 2, 2 for each sandbox) never has room for more than 1",
    );
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_test_that_is_killed_while_it_holds_room_or_waits_for_it_blocks_nobody() {
    let world = World::new();
    let script = r#"
        "$@" & holder=$!
        until test -e "$SUBJECT_DIR/ready"; do sleep 0.1; done
        timeout --signal=KILL 2 "$@"
        timeout --signal=KILL 1 openshell sandbox create --detach --name never
        ! openshell sandbox get never
        kill -KILL $holder
        openshell sandbox create --detach --name last && openshell sandbox delete last"#;
    let run = world.e2e(["run", "--lane", "attach", "--max-sandboxes", "1", "--", "sh", "-c", script, "sh"]);
    let done = run.followed_by(&world.subject("waits::with_a_sandbox")).run();
    let done = done.says("the command waits for room: --max-sandboxes 1 leaves this run 1 sandbox");
    assert_eq!([&done.summary()["command_status"], &done.summary()["sandboxes"]["created"]], [0, 2], "{}", done.text);
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_explorer_keeps_to_its_room() {
    let world = World::new();
    let done = world.e2e(["explore", "--only", "delete.conflict", "--max-sandboxes", "3"]).run().passes();
    assert!((1..=3).contains(&done.summary()["sandboxes"]["peak"].as_u64().unwrap()), "{}", done.text);
}
