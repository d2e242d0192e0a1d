//! A test cannot take over, and so delete, what another live run owns.

use sandbox_harness_core::model::object::Kind;

use super::{on_another_machine, paused};
use crate::support::{NOTHING, World};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_live_runs_sandbox_is_refused_and_that_run_is_named() {
    let mut world = World::new();
    world.set("SUBJECT_NAME", "db");
    world.set("SANDBOX_E2E_AUDIT", "owned");
    let (owner, _) = paused(world.attach("waits::with_a_sandbox"));
    let run = &world.list(Kind::LEASE)[0].name["sandbox-e2e-".len()..];
    let refusal = format!("sandbox db belongs to run {run} (test waits::with_a_sandbox), which is still alive");
    for subject in ["escapes::adopt", "escapes::manage_existing", "names::take_over"] {
        for rival in [world.subject(subject), on_another_machine(&world, world.subject(subject))] {
            let done = rival.run().fails();
            assert!(done.text.contains(&refusal), "{}", done.text);
        }
    }
    assert_eq!(world.records(), ["db"]);
    owner.resume().passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_a_lease_the_label_protects_it_even_from_an_earlier_guard() {
    let mut world = World::new();
    world.set("SUBJECT_NAME", "db");
    let (early, _) = paused(world.subject("escapes::manage_existing").env("SUBJECT_WAITS", "1"));
    let (_owner, _) = paused(on_another_machine(&world, world.subject("waits::with_a_sandbox")));
    early.resume().passes();
    world.subject("escapes::adopt").run().fails().says("has the claim label of run ID");
    assert_eq!(world.records(), ["db"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn what_a_finished_run_kept_can_be_taken_over() {
    let mut world = World::new();
    world.set("SUBJECT_NAME", "db");
    world.subject("uses::keep").run().passes();
    world.await_watchdogs();
    world.subject("names::take_over").run().passes();
    assert_eq!(world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_the_leases_a_sandbox_in_another_namespace_is_not_taken_for_new() {
    let mut world = World::new();
    world.set("SANDBOX_SIM_WORKSPACE_MODE", "managed");
    world.openshell(["sandbox", "create", "--name", "db"]).run().passes();
    let adopt = world.subject("escapes::adopt").env("SUBJECT_NAME", "db");
    adopt.env("KUBECONFIG", world.account_for("sandboxes,pods")).run().fails().says("may belong to a live run");
    assert_eq!(world.records(), ["db"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_tests_own_delete_takes_nothing_of_anybody_elses() {
    let mut world = World::new();
    world.set("SANDBOX_E2E_AUDIT", "owned");
    let deleting =
        |words| super::paused(world.subject("escapes::delete_in_its_own_words").env("SUBJECT_WORDS", words)).0;
    deleting("sandbox delete --all").resume().passes();

    world
        .openshell(["provider", "create", "--name", "keys", "--type", "generic", "--credential", "A=b"])
        .run()
        .passes();
    let test = deleting("sandbox delete --all");
    world.by_hand("theirs");
    test.resume().fails().says("the delete was refused: sandbox theirs is not this test's");
    deleting("sandbox delete raw theirs").resume().fails().says("sandbox theirs was there before the test began");
    deleting("sandbox delete -- theirs").resume().fails().says("sandbox theirs was there before the test began");
    deleting("provider delete keys").resume().fails().says("provider keys is not known to be this test's");
    assert_eq!([world.records(), world.extras()].concat(), ["theirs", "keys"]);
}
