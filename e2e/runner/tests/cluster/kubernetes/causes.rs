//! Errors that quote what Kubernetes said.

use std::fs;

use sandbox_harness_core::clients::kubernetes::{Cause, Select};
use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use crate::support::{Job, NOTHING, World, eventually_equals, until};

fn create(world: &World) -> Job {
    world.subject("ends::with_explicit_cleanup").env("SANDBOX_E2E_STUCK_TIMEOUT", "1s")
}

/// A quota with a scope does not count as room, so the create goes ahead.
fn forbid_pods(world: &World) {
    world.kubectl(["create", "quota", "none", "--hard=pods=0", "--scopes=NotTerminating"]);
    world.kubectl(["wait", "quota/none", "--for=jsonpath={.status.hard.pods}=0"]);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn an_exhausted_quota_is_in_the_error_and_in_the_report() {
    let world = World::new();
    forbid_pods(&world);
    let done = world.attach("ends::with_explicit_cleanup").env("SANDBOX_E2E_STUCK_TIMEOUT", "1s").run();
    let done = done.says("sandbox NAME cannot start").says("is forbidden: exceeded quota: none, requested: pods=1");
    assert!(fs::read_to_string(done.artifacts().join("report.html")).unwrap().contains("exceeded quota"));
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_bad_image_ends_the_create_early() {
    let world = World::new();
    let invalid =
        create(&world).env("SANDBOX_E2E_IMAGE", "Example.invalid/UPPER:1").env("SANDBOX_E2E_STUCK_TIMEOUT", "1h");
    let missing =
        create(&world).env("SANDBOX_E2E_IMAGE", "example.invalid/does-not-exist:1").env("SUBJECT_NAME", "chosen");
    let (invalid, missing) = (invalid.spawn(), missing.spawn());
    invalid.wait().fails().says("sandbox NAME cannot start").says("InvalidImageName");
    missing.wait().fails().says("sandbox chosen cannot start").says("ImagePullBackOff").says("does-not-exist:1");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_silent_supervisor_or_a_rejected_configuration_ends_the_create_early() {
    let world = World::new();
    let start = |fault| create(&world).faults(fault).env("SANDBOX_E2E_OPERATION_TIMEOUT", "30s");
    let silent = start("supervisor-silent").spawn();
    let rejected = start("configuration-rejected").spawn();
    silent.wait().fails().says("sandbox NAME cannot start").says("the supervisor has not connected");
    let rejected = rejected.wait().fails().says("sandbox NAME cannot start");
    assert!(!rejected.says("(ConfigurationInvalid): the policy could not be loaded").text.contains("not connected"));
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_create_that_times_out_says_why() {
    let world = World::new();
    let job = world.subject("ends::with_explicit_cleanup").env("SANDBOX_E2E_IMAGE", "example.invalid/does-not-exist:1");
    job.env("SANDBOX_E2E_OPERATION_TIMEOUT", "8s").run().fails().says("gave up after 8s").says("ImagePullBackOff");
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_start_that_is_refused_a_pod_ends_early() {
    let world = World::new();
    let mut test = world.subject("waits::and_then_restarts").env("SANDBOX_E2E_STUCK_TIMEOUT", "1s").spawn();
    test.reaches("ready");
    forbid_pods(&world);
    test.resume().fails().says("sandbox NAME cannot start").says("exceeded quota");
    world.assert_ends_empty();
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_failed_stop_shows_the_last_events() {
    let world = World::new();
    let mut test = world.subject("waits::and_then_restarts").spawn();
    test.reaches("ready");
    world.kubectl(["delete", "sandboxes", "--all"]);
    eventually_equals(|| world.remains(), NOTHING);
    let said = test.resume().fails().complaints();
    assert!(
        said.contains("sandbox stop NAME") && said.contains(" ago: Sandbox [") && said.contains("] is gone"),
        "{said}"
    );
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_refused_pod_counts_only_while_its_controller_exists() {
    let world = World::new();
    world.kubectl(["create", "job", "install", "--image=none"]);
    let job = world.list(Kind::new("Job", "batch/v1", "jobs")).remove(0);
    let event = json!({
        "metadata": { "name": "refusal", "namespace": world.namespace },
        "involvedObject": { "kind": "Job", "name": job.name, "namespace": world.namespace, "uid": job.uid },
        "reason": "FailedCreate", "message": "pods is forbidden",
    });
    world.cluster.create(Kind::EVENT, event).unwrap();
    let causes =
        || Vec::from_iter(world.cluster.why_not_up(&Select::within(&world.namespace)).iter().map(Cause::to_string));
    assert_eq!(causes(), ["Job install: pods is forbidden"]);
    world.kubectl(["delete", "job", &job.name]);
    eventually_equals(causes, NOTHING);
}

#[test]
#[ignore = "needs a cluster: run `scripts/mise run test`"]
fn a_namespace_says_what_holds_it() {
    let world = World::new();
    let metadata = json!({ "name": "held", "namespace": world.namespace, "finalizers": ["example.com/hold"] });
    world.cluster.create(Kind::SECRET, json!({ "metadata": metadata })).unwrap();
    world.kubectl(["delete", "namespace", &world.namespace, "--wait=false"]);
    let namespace =
        world.cluster.list(Kind::NAMESPACE, &Select::everywhere().named(&world.namespace)).unwrap().remove(0);
    let lines =
        until("its conditions", || Some(world.cluster.why_not_gone(&namespace)).filter(|lines| !lines.is_empty()));
    world.patch(&world.list(Kind::SECRET)[0], json!({ "finalizers": null }));
    assert!(lines.concat().contains("example.com/hold in 1 resource instances"), "{lines:?}");
}
