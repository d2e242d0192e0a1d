//! A leak never passes green.

use std::fs;

use rustix::process::Signal;
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::paused;
use crate::support::{SUBJECTS, World, processes_with, unique, until};

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failed_create_is_audited_with_or_without_evidence() {
    let world = World::new();
    let subject = || {
        let subject = world.subject("uses::a_create_that_fails_and_goes_on");
        subject.faults("create-fails,delete-refused=2s").env("SANDBOX_E2E_AUDIT_TIMEOUT", "2s")
    };
    // The Pod of a sandbox that has failed is deleted at once, so a finalizer has to hold it.
    for test in [subject(), subject().with_evidence()] {
        let test = test.spawn();
        let pod = until("its Pod", || world.list(Kind::POD).into_iter().find(|pod| pod.finalizers.is_empty()));
        world.patch(&pod, json!({ "finalizers": ["example.com/hold"] }));
        test.wait().fails().says("still has dependents");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_name_that_only_looks_generated_is_a_stray() {
    let world = World::new();
    let test = world.subject("escapes::raw_create").env("SUBJECT_NAME", "e2e-upload-symlinks").run();
    test.fails().says("appeared during the test and is nobody's");
    let run =
        world.e2e(["run", "--lane", "attach", "--", "openshell", "sandbox", "create", "--name", "e2e-policy-defaults"]);
    run.run().exits(1).says("sandbox NAME was left by the command");
    assert_eq!(world.records(), ["e2e-upload-symlinks"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_generated_name_without_a_claim_is_a_stray() {
    for subject in ["escapes::raw_create_after_delete", "uses::no_guard_for_a_generated_name"] {
        let world = World::new();
        world.subject(subject).run().fails().says("sandbox NAME appeared during the test");
    }
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_finished_tests_claim_to_a_name_excuses_nothing() {
    let world = World::new();
    let name = format!("stale-{}", unique());
    let killed =
        world.subject("ends::never").env("SUBJECT_NAME", &name).faults("create-slow=1h").delete_timeout("1s").spawn();
    until("the create", || processes_with(&format!("--name {name}")).pop());
    killed.signal_group(Signal::KILL);
    world.await_watchdogs();
    assert_eq!(world.open_claims(), [&*name]);
    world.subject("escapes::raw_create").env("SUBJECT_NAME", &name).run().fails().says("is nobody's");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
#[cfg(target_os = "linux")]
fn a_guard_that_fails_on_another_thread_during_finish_fails_the_test() {
    let world = World::new();
    // On one CPU the two threads take turns, which makes the race likely.
    let one_cpu =
        world.command("sh").args(["-c", r#"exec taskset -c "$(taskset -pc $$ | grep -o '[0-9]*$')" "$@""#, "sh"]);
    let subject = one_cpu.args([&*SUBJECTS]).args(["--exact", "escapes::drop_in_a_task_during_finish"]);
    // The subject's assertion holds, and its leaks then fail the process.
    subject.faults("delete-fails").delete_timeout("4s").run().fails().says("test result: ok");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leak_that_only_the_final_audit_finds_fails_its_test_and_has_evidence() {
    let world = World::new();
    let run = world.attach("escapes::bare_guard").faults("pod-lingers=1m").env("SANDBOX_E2E_AUDIT_TIMEOUT", "1s");
    let done = run.run().exits(1).says("1 run, 0 passed, 1 failed");
    let junit = fs::read_to_string(done.artifacts().join("junit.xml")).unwrap();
    let (_, case) = junit.split_once("escapes::bare_guard").unwrap();
    assert!(case.split("<testcase").next().unwrap().contains("still has dependents"), "{junit}");
    let files = walkdir::WalkDir::new(done.attempt()).into_iter().map(|entry| entry.unwrap().into_path());
    assert_eq!(
        files.filter(|file| file.ends_with("survivors/dependents.json") || file.ends_with("calls.log")).count(),
        2
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_shell_that_exits_0_does_not_speak_for_its_tests() {
    let world = World::new();
    let script =
        r#"for test in with_abort with_an_error with_explicit_cleanup; do "$0" --exact ends::$test; done; true"#;
    let run = world.e2e(["run", "--lane", "attach", "--", "sh", "-c", script]).args([&*SUBJECTS]);
    let done = run.run().exits(1).says("3 run, 1 passed, 2 failed").says("even though its command reported success");
    let files = walkdir::WalkDir::new(done.artifacts()).into_iter().map(|entry| entry.unwrap().into_path());
    assert_eq!(files.filter(|file| file.ends_with("sandbox.json")).count(), 2);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_resource_whose_record_went_unseen_fails_the_guard_of_its_name() {
    let world = World::new();
    let (test, _) =
        paused(world.subject("escapes::manage_existing").env("SUBJECT_NAME", "db").env("SUBJECT_WAITS", "1"));
    let resource = world.by_hand("db");
    world.openshell(["sandbox", "delete", "db"]).faults("delete-loses-resource").run().passes();
    test.resume().fails().says("has that name and no record");
    world.await_watchdogs();
    assert_eq!(world.resource("db").uid, resource.uid);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_leak_of_a_test_that_chose_another_cluster_fails_the_run() {
    let world = World::new();
    let elsewhere = [
        "OPENSHELL_E2E_KUBE_CONTEXT=",
        "OPENSHELL_E2E_KUBE_CONTEXT_ACTIVE=",
        "SANDBOX_E2E_AUDIT=gateway",
        "SANDBOX_SIM_FAULTS=delete-fails",
    ];
    let run = world.e2e(["run", "--lane", "attach", "--", "env"]).args(elsewhere).args([&*SUBJECTS]);
    let run = run.args(["--exact", "ends::with_forget"]).env("SUBJECT_NAME", "db").env("SANDBOX_E2E_AUDIT", "owned");
    run.delete_timeout("2s").run().exits(1).says("leak: sandbox db").says("1 leaked");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_stray_record_without_a_resource_fails_the_run_that_made_it() {
    let outer = World::new();
    let world = outer.apart();
    // A webhook that cannot be called makes the API server answer 500 to each create of a resource.
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": "absent" },
        "webhooks": [{
            "name": "absent.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": { "url": "https://127.0.0.1:0" },
            "rules": [{ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["sandboxes"] }],
        }],
    });
    world.kubectl(["create", "--filename", world.write("webhook.json", webhook).to_str().unwrap()]);
    let run = |script| world.e2e(["run", "--lane", "attach", "--", "sh", "-c", script]).delete_timeout("2s").run();
    run("timeout 3 openshell sandbox create --name db; true").exits(1).says("leak: sandbox db is not confirmed gone");
    assert_eq!(world.remains(), ["db"]);
    run("true").passes();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_volume_that_the_cluster_retains_is_named_and_not_deleted() {
    use sandbox_harness_core::model::object::Kind;

    let world = World::new();
    let (run, name) = super::paused(world.attach("waits::with_a_sandbox"));
    let spec = serde_json::json!({
        "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "hostPath": { "path": "/none" },
        "persistentVolumeReclaimPolicy": "Retain",
        "claimRef": { "namespace": world.namespace, "name": format!("workspace-default--{name}") },
    });
    let volume = serde_json::json!({ "metadata": { "name": world.namespace }, "spec": spec });
    world.cluster.create(Kind::PERSISTENT_VOLUME, volume).unwrap();
    run.resume().passes().says("PersistentVolume NS of sandbox NAME (test waits::with_a_sandbox) stays with its disk");
    world.kubectl(["get", "persistentvolume", &world.namespace]);
}
