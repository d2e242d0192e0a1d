//! Each row of the removal table, and the wait for dependents.

use insta::assert_snapshot;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use crate::support::{Done, Job, NOTHING, Proxy, World, eventually_equals, processes_with};

const WAITS: &str = "waits::with_a_sandbox";

fn with_a_finalizer(world: &World, subject: Job) -> Done {
    let mut test = subject.delete_timeout("4s").spawn();
    let name = test.reaches("ready");
    world.patch(&world.resource(&name), json!({ "finalizers": ["example.com/hold"] }));
    let done = test.resume();
    assert_eq!(world.resource(&name).finalizers, ["example.com/hold"]);
    done
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_refusal_is_retried() {
    let world = World::new();
    let done = world.subject("ends::by_returning").faults("delete-refused=2s").with_evidence().run().passes();
    assert!(done.timeline().contains("delete exited with status 1"));
    assert_eq!((done.complaints().as_str(), world.remains().len()), ("", 0));
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lost_resource_is_rescued_and_counted() {
    let world = World::new();
    let done = world.attach("ends::with_explicit_cleanup").faults("delete-loses-resource").run().passes();
    assert_snapshot!(done.complaints(), @"warning: the gateway dropped sandbox NAME but left its Sandbox resource, which was then deleted by UID (test ends::with_explicit_cleanup)");
    done.says("1 created, 1 removed (1 rescued after the gateway lost them), 0 leaked");
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_rescue_fails_when_strict() {
    let world = World::new();
    let strict = |job: Job| job.faults("delete-loses-resource").env("SANDBOX_E2E_STRICT", "1").run();
    strict(world.subject("ends::by_returning")).fails().says("the gateway dropped sandbox NAME");
    // The test has passed by the time that its watchdog finds out.
    strict(world.attach("ends::with_forget")).exits(1).says("SANDBOX_E2E_STRICT is set");
    assert_eq!(world.remains(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_gateway_that_is_down_leaves_the_claim_open() {
    let mut world = World::new();
    world.stand_in_for(&["openshell"]);
    let mut test = world.subject(WAITS).delete_timeout("6s").spawn();
    let name = test.reaches("ready");
    world.write("stand-ins/faults", "gateway-down");
    assert_snapshot!(test.resume().fails().complaints(), @r"
    Error: sandbox NAME is not confirmed gone 6s after delete (test waits::with_a_sandbox, age AGE)
      could not confirm that the gateway's record is gone: `openshell sandbox get NAME -o json` exited with status 1: transport error: tcp connect error: Connection refused (os error 111)
      its Sandbox resource was deleted by UID
      inspect: openshell --workspace default sandbox get NAME
    ");
    assert!(world.resources().is_empty());
    assert_eq!(world.open_claims(), [name]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_hung_delete_is_killed_at_the_deadline() {
    let world = World::new();
    let mut test = world.subject(WAITS).faults("delete-hangs").delete_timeout("6s").spawn();
    let name = test.reaches("ready");
    assert_snapshot!(test.resume().fails().complaints(), @r"
    Error: sandbox NAME is not confirmed gone 6s after delete (test waits::with_a_sandbox, age AGE)
      could not confirm that the gateway's record is gone: gave up after 4.5s waiting for `openshell sandbox delete NAME`, and killed it
      its Sandbox resource was deleted by UID
      inspect: openshell --workspace default sandbox get NAME
    ");
    world.assert_ends_empty();
    eventually_equals(|| processes_with(&format!("delete {name}")), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_delete_that_keeps_failing_says_why() {
    let world = World::new();
    world
        .subject("ends::by_returning")
        .faults("delete-fails")
        .delete_timeout("6s")
        .run()
        .fails()
        .says("delete sandbox failed: simulated fault");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_finalizer_is_named_and_left_alone() {
    let world = World::new();
    assert_snapshot!(with_a_finalizer(&world, world.subject(WAITS)).fails().complaints(), @r"
    Error: sandbox NAME is still there 4s after delete (test waits::with_a_sandbox, age AGE)
      held by finalizer example.com/hold
      inspect: kubectl --context sandbox-e2e-local -n NS describe sandbox default--NAME
    ");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_guard_without_a_fixture_panics_but_not_while_unwinding() {
    let world = World::new();
    let bare = || world.subject("waits::with_a_bare_guard");
    with_a_finalizer(&world, bare()).fails().says("\nsandbox NAME is still there 4s after delete");
    with_a_finalizer(&world, bare().env("SUBJECT_PANICS", "1")).fails().says("warning: sandbox NAME is still there");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn without_a_cluster_the_cli_alone_confirms() {
    let world = World::new();
    let alone = |subject| {
        world
            .subject(subject)
            .env("OPENSHELL_E2E_KUBE_CONTEXT", "")
            .env("SANDBOX_E2E_AUDIT", " Gateway")
            .env("KUBECONFIG", "/no/such/file")
    };
    alone("ends::by_returning").faults("delete-refused=1s").run().passes();
    assert_eq!(world.records(), NOTHING);
    alone("ends::by_returning").faults("delete-fails").delete_timeout("2s").run().fails().says("is not confirmed gone");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_frozen_api_server_does_not_hold_drop() {
    let world = World::new();
    let proxy = Proxy::new(&world);
    let mut test = world
        .subject("waits::with_a_bare_guard")
        .env("KUBECONFIG", &proxy.kubeconfig)
        .delete_timeout("8s")
        .with_evidence()
        .spawn();
    test.reaches("ready");
    proxy.freeze();
    let frozen = std::time::Instant::now();
    let done = test.resume().fails().says("sandbox NAME is not confirmed gone 8s after delete");
    // One request would otherwise wait 8s by itself, and a removal makes several.
    assert!((6..14).contains(&frozen.elapsed().as_secs()), "it gave up after {:?}", frozen.elapsed());
    done.says("could not confirm that its Sandbox resource is gone: could not list sandboxes in namespace NS")
        .says("the API server did not answer");
    assert_eq!(world.records(), NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_credential_plugin_that_never_answers_does_not_hold_drop() {
    let mut world = World::new();
    world.stand_in_for(&["credential-plugin"]);
    let log_in_as = |profile: &str| {
        world.kubeconfig(|config| {
            let user = &mut config["users"][0]["user"];
            let arguments = json!([user["token"], profile]);
            *user = json!({
                "exec": { "apiVersion": "client.authentication.k8s.io/v1", "command": "credential-plugin", "args": arguments },
            });
        })
    };
    let kubeconfig = log_in_as("first");
    let subject = || world.subject(WAITS).env("KUBECONFIG", &kubeconfig).delete_timeout("6s");
    let mut test = subject().spawn();
    test.reaches("ready");
    world.write("stand-ins/hang", "");
    // The client drops its token when the plugin's arguments change, so the next request has to ask the plugin.
    std::fs::rename(log_in_as("second"), &kubeconfig).unwrap();
    test.resume().fails().says("could not confirm that its Sandbox resource is gone");
    assert_eq!(world.records(), NOTHING);
    subject().run().fails().says("the kubeconfig's credential plugin did not answer within 6s");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_lingering_pod_is_waited_for_and_then_named() {
    let world = World::new();
    world.subject("ends::with_explicit_cleanup").faults("pod-lingers=2s").run().passes();
    assert_eq!(world.remains(), NOTHING);

    let done = world
        .subject("ends::with_explicit_cleanup")
        .faults("pod-lingers=1m")
        .env("SANDBOX_E2E_AUDIT_TIMEOUT", "5s")
        .run();
    assert_snapshot!(done.fails().complaints(), @r"
    Error: sandbox NAME still has dependents 5s after its removal (test ends::with_explicit_cleanup, age AGE)
      Pod default--NAME is still terminating
      inspect: kubectl --context sandbox-e2e-local -n NS describe pod default--NAME
    ");
    world
        .e2e(["audit"])
        .env("SANDBOX_E2E_AUDIT_TIMEOUT", "1s")
        .run()
        .exits(1)
        .says("Pod default--NAME has outlived its Sandbox");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_pod_whose_deletion_is_refused_is_explained() {
    let world = World::new();
    let mut test = world.subject(WAITS).env("SANDBOX_E2E_AUDIT_TIMEOUT", "2s").spawn();
    let pod = format!("pod/default--{}", test.reaches("ready"));
    let rules = json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"] }]);
    let here = json!({ "matchLabels": { "kubernetes.io/metadata.name": world.namespace } });
    let policy = json!({
        "matchConstraints": { "resourceRules": rules, "namespaceSelector": here },
        "validations": [{ "expression": "false", "message": "Pods stay for the auditors" }],
    });
    let binding = json!({ "policyName": world.namespace, "validationActions": ["Deny"] });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        let object = json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": world.namespace }, "spec": spec });
        world.kubectl(["create", "--filename", world.write("object.json", object).to_str().unwrap()]);
    }
    let try_out = || world.command("kubectl").args(["delete", &pod, "--dry-run=server", "-n", &world.namespace]).run();
    eventually_equals(|| try_out().status, 1);
    test.resume().fails().says("is not being deleted; its deletion is refused").says("Pods stay for the auditors");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_grandchild_is_traced_through_a_pod_that_has_gone() {
    let world = World::new();
    let mut test = world.subject(WAITS).env("SANDBOX_E2E_AUDIT_TIMEOUT", "5s").spawn();
    test.reaches("ready");
    let pod = world.list(Kind::POD).remove(0);
    let owners = json!([{ "apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid }]);
    let metadata = json!({
        "name": "held",
        "namespace": world.namespace,
        "ownerReferences": owners,
        "finalizers": ["example.com/hold"],
    });
    world.cluster.create(Kind::SECRET, json!({ "metadata": metadata })).unwrap();
    test.resume().fails().says("Secret held is held by finalizer example.com/hold");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leak_does_not_hide_the_call_that_failed_the_test() {
    let world = World::new();
    let done = world.subject("ends::with_an_error").faults("delete-fails").delete_timeout("4s").run().fails();
    done.says("is not confirmed gone").says("Its last call exited with status 3: openshell sandbox exec");
}
