//! "Could not see" is never taken for "nothing there".

use std::fs;

use super::{on_another_machine, paused};
use crate::support::{NOTHING, World, eventually_equals};

const ALL_BUT_LEASES: &str = "sandboxes,pods,persistentvolumeclaims,services,secrets,networkpolicies";

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_the_leases_a_sweep_deletes_nothing() {
    let world = World::new();
    let (_run, kept) = paused(on_another_machine(&world, world.attach("uses::keep")).env("SUBJECT_WAITS", "1"));
    let (before, kubeconfig) = (world.records(), world.account_for(ALL_BUT_LEASES));
    for command in [world.e2e(["sweep", "--run", &kept[4..10]]), world.e2e(["sweep"]), world.e2e(["audit"])] {
        command
            .env("KUBECONFIG", &kubeconfig)
            .run()
            .exits(2)
            .says("the sandboxes' owners were not audited")
            .says("leases");
    }
    // Nor does it if it looks for them in the wrong namespace.
    for (namespace, says) in [("default", "has its Lease in namespace NS"), ("typo", "has no namespace typo")] {
        let sweep = world.e2e(["sweep", "--run", &kept[4..10]]).env("OPENSHELL_E2E_SANDBOX_NAMESPACE", namespace);
        sweep.run().exits(2).says(says);
    }
    assert_eq!(world.records(), before);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_the_gateway_nothing_reads_as_clean() {
    let world = World::new();
    let running = ["sweep", "audit"].map(|command| world.e2e([command, "--json"]).faults("gateway-down").spawn());
    for command in running {
        let done =
            command.wait().exits(2).says("error: the gateway's records were not audited").says("tcp connect error");
        assert_eq!(done.json()["not_audited"].as_array().unwrap().len(), 1);
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_forbidden_kind_or_namespace_makes_the_audit_incomplete() {
    let mut world = World::new();
    let kubeconfig = world.account_for("sandboxes,pods,leases");
    let audit = |world: &World| world.e2e(["audit"]).env("KUBECONFIG", &kubeconfig);
    audit(&world).run().exits(2).says("secrets were not audited");

    world.set("SANDBOX_E2E_AUDIT", "owned");
    audit(&world).run().passes();
    world
        .openshell(["sandbox", "create", "--name", "hidden"])
        .env("SANDBOX_SIM_WORKSPACE_MODE", "managed")
        .run()
        .passes();
    audit(&world).run().exits(2).says("sandboxes outside namespace NS were not audited");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_watchdog_needs_none_of_its_paths_to_stay() {
    let world = World::new();
    let (kubeconfig, temporary) = (world.kubeconfig(|_| ()), world.path("temporary"));
    fs::create_dir(&temporary).unwrap();
    let subject = world.subject("escapes::pause_then_exit").without("SANDBOX_E2E_STATE_DIR");
    let (test, _) =
        paused(subject.env("TMPDIR", &temporary).env("KUBECONFIG", &kubeconfig).faults("delete-loses-resource"));
    fs::remove_dir_all(temporary).and(fs::remove_file(kubeconfig)).unwrap();
    test.resume().passes();
    eventually_equals(|| world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_run_whose_ledgers_were_deleted_says_so() {
    let world = World::new();
    let (run, _) = paused(world.attach("escapes::pause_then_exit").env("SUBJECT_NAME", "db"));
    fs::remove_dir_all(world.path("ledgers")).unwrap();
    let done = run.resume().says(&format!("the state folder {} ", world.path("ledgers").display()));
    assert!(done.status != 0 && !done.text.contains(" 0 leaked"), "{}", done.text);
    eventually_equals(|| world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_state_folder_that_cannot_be_used_is_named() {
    let world = World::new();
    let folder = world.write("a-file", "").join("state");
    let done = world.subject("ends::by_returning").env("SANDBOX_E2E_STATE_DIR", &folder).run();
    done.fails().says(&format!("could not use the state folder {} (SANDBOX_E2E_STATE_DIR)", folder.display()));
}

/// Only the gateway can tell that this workspace exists: the Role hides its namespace.
#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_workspace_that_nothing_else_mentions_is_listed_too() {
    let mut world = World::new();
    world.set("SANDBOX_SIM_WORKSPACE_MODE", "managed");
    world.openshell(["workspace", "create", "--name", "team"]).run().passes();
    world.openshell(["--workspace", "team", "sandbox", "create", "--name", "hidden"]).run().passes();
    let sweep = world.e2e(["sweep"]).env("KUBECONFIG", world.account_for("sandboxes,pods,leases"));
    sweep.run().exits(2).says("sandboxes outside namespace NS were not audited");
}
