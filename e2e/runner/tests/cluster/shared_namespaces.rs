//! The shipped Role, less than that, and workspaces with namespaces of their own.

use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::object::Kind;

use crate::support::{NOTHING, World};

fn deployed(file: &str) -> String {
    format!("--filename={}/../../deploy/{file}", env!("CARGO_MANIFEST_DIR"))
}

/// The kubeconfig of an account that has exactly `deploy/role.yaml`.
fn under_the_role(world: &World) -> std::path::PathBuf {
    world.kubectl(["apply", &deployed("role.yaml")]);
    world.kubectl([
        "create",
        "rolebinding",
        "e2e",
        "--role=sandbox-e2e",
        &format!("--serviceaccount={}:e2e", world.namespace),
    ]);
    world.account("e2e")
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn the_role_is_enough_for_everything() {
    let mut world = World::new();
    let kubeconfig = under_the_role(&world);
    world.set("KUBECONFIG", kubeconfig);
    let doctor = world.e2e(["doctor", "--lane", "attach"]).run().passes();
    assert!(!doctor.stdout.contains("warn"), "{}", doctor.stdout);

    // A chosen name goes into the Lease, a failure saves evidence, and a rescue deletes by UID.
    let done =
        world.attach("ends::with_an_error").env("SUBJECT_NAME", "db").faults("delete-loses-resource").run().fails();
    assert_eq!(done.complaints().matches("warning").count(), 2, "{}", done.complaints());
    let done = done.says("deploy/volumes.yaml allows that");
    assert!(!done.timeline().contains("GAP"));
    assert!(walkdir::WalkDir::new(done.attempt()).into_iter().all(|entry| entry.unwrap().file_name() != "missing.txt"));
    assert_eq!((world.remains().len(), world.list(Kind::LEASE).len()), (0, 0));

    world.by_hand("e2e-zzzzzz-aaaaaaaa");
    world.e2e(["audit"]).run().exits(1);
    world.e2e(["sweep", "--run", "zzzzzz"]).run().passes().says("1 removed");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn less_than_the_role_says_what_it_could_not_do() {
    let world = World::new();
    world.kubectl(["create", "role", "least", "--verb=list,watch,delete", "--resource=sandboxes,pods"]);
    world.kubectl([
        "create",
        "rolebinding",
        "least",
        "--role=least",
        &format!("--serviceaccount={}:least", world.namespace),
    ]);
    let done = world.attach("ends::with_explicit_cleanup").env("KUBECONFIG", world.account("least")).run().passes();
    done.says("warning: this run has no Lease")
        .says("warning: secrets were not audited: it is forbidden to list secrets in namespace NS");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_managed_workspace_is_audited_where_it_is() {
    let mut world = World::new();
    let kubeconfig = under_the_role(&world);
    world.set("SANDBOX_SIM_WORKSPACE_MODE", "managed");
    world.openshell(["workspace", "create", "--name", "team"]).run().passes();
    let subject = |name| world.subject(name).env("SUBJECT_WORKSPACE", "team").env("KUBECONFIG", &kubeconfig);
    subject("ends::by_returning")
        .run()
        .fails()
        .says("has no Sandbox resource for it in namespace NS, or in any other that it may list");

    world.kubectl(["apply", &deployed("managed-workspaces.yaml")]);
    let account = format!("--serviceaccount={}:e2e", world.namespace);
    world.kubectl([
        "create",
        "clusterrolebinding",
        &world.namespace,
        "--clusterrole=sandbox-e2e-managed-workspaces",
        &account,
    ]);
    subject("ends::with_explicit_cleanup")
        .faults("delete-loses-resource,pod-lingers=1s")
        .run()
        .passes()
        .says("deleted by UID");
    let theirs = Select::within(&format!("openshell-{}-team", world.namespace));
    assert_eq!(
        world.cluster.list(Kind::POD, &theirs).unwrap().iter().map(ToString::to_string).collect::<Vec<_>>(),
        NOTHING
    );

    let mut test = subject("waits::with_a_sandbox").spawn();
    test.reaches("ready");
    world.openshell(["--workspace", "team", "sandbox", "create", "--name", "raw"]).run().passes();
    test.resume().fails().says("-n openshell-NS-team describe sandbox raw");
    assert_eq!(world.e2e(["audit", "--json"]).run().exits(1).json()["sandboxes"].as_array().unwrap().len(), 1);
}
