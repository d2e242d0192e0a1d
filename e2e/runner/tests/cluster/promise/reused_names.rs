//! A name is not an identity: what had it before the test, or takes it afterwards, is left alone.

use super::paused;
use crate::support::{NOTHING, World, eventually_equals};

fn create_provider(world: &World) {
    world
        .openshell(["provider", "create", "--name", "shared", "--type", "generic", "--credential", "A=b"])
        .run()
        .passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_older_sandbox_is_refused_unless_it_is_taken_over() {
    let mut world = World::new();
    world.set("SUBJECT_NAME", "db");
    world.by_hand("db");
    for subject in ["escapes::manage_existing", "escapes::adopt"] {
        for (name, value) in
            [("SANDBOX_E2E_AUDIT", ""), ("SANDBOX_E2E_AUDIT", "owned"), ("OPENSHELL_E2E_KUBE_CONTEXT", "")]
        {
            world.subject(subject).env(name, value).run().fails().says("sandbox db was there before the test began");
        }
    }
    world.await_watchdogs();
    assert_eq!(world.records(), ["db"]);
    world.subject("names::take_over").run().passes();
    assert_eq!(world.records(), NOTHING);

    world.subject("names::create_then_manage").run().passes();
    assert_eq!(world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn no_call_of_a_guard_reaches_a_successor() {
    for subject in ["names::every_call_of_a_guard", "names::every_call_of_a_compat_guard", "names::deferred_stop"] {
        let world = World::new();
        let (test, _) = paused(world.subject(subject).env("SANDBOX_E2E_AUDIT", "owned"));
        world.openshell(["sandbox", "delete", "db"]).run();
        eventually_equals(|| world.remains(), NOTHING);
        let successor = world.by_hand("db");
        test.resume().passes();
        world.openshell(["sandbox", "exec", "--name", "db", "--", "test", "!", "-e", "intruder"]).run().passes();
        assert_eq!(world.resource("db").uid, successor.uid, "{subject}");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_of_a_free_name_takes_only_the_first_sandbox_to_get_it() {
    let world = World::new();
    let (test, _) =
        paused(world.subject("escapes::manage_existing").env("SUBJECT_NAME", "db").env("SUBJECT_WAITS", "1"));
    world.by_hand("db");
    world.openshell(["sandbox", "delete", "db"]).run().passes();
    eventually_equals(|| world.remains(), NOTHING);
    world.by_hand("db");
    test.resume().passes();
    assert_eq!(world.records(), ["db"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_deferred_delete_takes_only_what_its_test_made() {
    // At the pause, somebody else makes a provider of that name, after deleting any that is there.
    for (steps, is_killed) in [
        ("create delete pause", false),
        ("create pause", false),
        ("create pause", true),
        ("pause create", false),
        ("fail pause", false),
    ] {
        let world = World::new();
        let (test, _) = paused(world.subject("names::deferred_provider").env("SUBJECT_STEPS", steps));
        world.openshell(["provider", "delete", "shared"]).run().passes();
        create_provider(&world);
        if is_killed {
            drop(test)
        } else {
            drop(test.resume().passes())
        }
        world.await_watchdogs();
        assert_eq!(world.extras(), ["shared"], "{steps}");
    }

    let world = World::new();
    world.subject("names::deferred_provider").env("SUBJECT_STEPS", "create delete create create").run().passes();
    assert_eq!(world.extras(), NOTHING);
}
