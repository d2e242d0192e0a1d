//! Tables of what Kubernetes reports, and what the rules make of it.

use insta::assert_snapshot;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Cause, coming_up, going};
use crate::model::fields::decode;

fn object<K: DeserializeOwned + Default>(name: &str, status: Value) -> K {
    decode(&json!({ "metadata": { "name": name, "uid": name }, "status": status }))
}

fn event(about: &str, second: u32, kind: &str, reason: &str, message: &str) -> Event {
    let at = format!("2026-01-01T00:00:{second:02}Z");
    let about = json!({ "uid": about });
    decode(&json!({ "involvedObject": about, "lastTimestamp": at, "type": kind, "reason": reason, "message": message }))
}

fn with_container(mut container: Value) -> Pod {
    container["name"] = "agent".into();
    object("p", json!({ "phase": "Pending", "containerStatuses": [container] }))
}

fn waiting(reason: &str, message: &str) -> Pod {
    with_container(json!({ "state": { "waiting": { "reason": reason, "message": message } } }))
}

fn table<C: IntoIterator<Item = Cause>>(rows: impl IntoIterator<Item = C>) -> String {
    let row = |causes: C| {
        let lines: Vec<_> = causes.into_iter().map(|cause| format!("{:?}: {cause}", cause.outlook)).collect();
        if lines.is_empty() { "-".into() } else { lines.join(" | ") }
    };
    rows.into_iter().map(row).collect::<Vec<_>>().join("\n")
}

#[test]
fn images() {
    let backing_off = || waiting("ImagePullBackOff", "Back-off pulling image \"x\"");
    let failed = event("p", 10, "Warning", "Failed", "Failed to pull image \"x\": not found");
    let failed_often = Event { count: Some(3), ..failed.clone() };
    let pulling = |second| event("p", second, "Normal", "Pulling", "Pulling image \"x\"");
    let rows = [
        (waiting("InvalidImageName", "repository name must be lowercase"), vec![]),
        (waiting("ErrImageNeverPull", "not present with pull policy of Never"), vec![]),
        (backing_off(), vec![]),
        (backing_off(), vec![pulling(10), failed.clone()]),
        (backing_off(), vec![pulling(25), failed]),
        (backing_off(), vec![pulling(25), failed_often]),
        (backing_off(), vec![event("an-earlier-pod", 10, "Warning", "Failed", "Failed to pull image \"y\"")]),
        (waiting("ErrImagePull", "pull QPS exceeded"), vec![]),
        (waiting("ContainerCreating", ""), vec![pulling(1)]),
    ];
    assert_snapshot!(table(rows.map(|(pod, events)| coming_up::of_pod(&pod, &events))), @r#"
    NeverMends: container agent of Pod p: InvalidImageName: repository name must be lowercase
    NeverMends: container agent of Pod p: ErrImageNeverPull: not present with pull policy of Never
    RarelyMends: container agent of Pod p: ImagePullBackOff: Back-off pulling image "x"
    RarelyMends: container agent of Pod p: ImagePullBackOff: Failed to pull image "x": not found
    MayMend: container agent of Pod p: ImagePullBackOff: Failed to pull image "x": not found
    RarelyMends: container agent of Pod p: ImagePullBackOff: Failed to pull image "x": not found
    RarelyMends: container agent of Pod p: ImagePullBackOff: Back-off pulling image "x"
    MayMend: container agent of Pod p: ErrImagePull: pull QPS exceeded
    MayMend: Pod p: Pulling: Pulling image "x"
    "#);
}

#[test]
fn scheduling() {
    let unscheduled = |fit: &str, preemption: &str| {
        let message = format!("0/1 nodes are available: 1 {fit}. preemption: 0/1 nodes are available: 1 {preemption}.");
        object("p", json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "message": message }] }))
    };
    let (never, busy) = ("Preemption is not helpful for scheduling", "No preemption victims found for incoming pod");
    let rows = [
        (unscheduled("Insufficient cpu", never), vec![]),
        (unscheduled("Insufficient cpu", busy), vec![]),
        (unscheduled("Insufficient cpu", never), vec![event("p", 1, "Normal", "TriggeredScaleUp", "")]),
        (unscheduled("node(s) didn't match Pod's node affinity/selector", never), vec![]),
        (unscheduled("node(s) had untolerated taint {node.kubernetes.io/not-ready: }", never), vec![]),
    ];
    assert_snapshot!(table(rows.map(|(pod, events)| coming_up::of_pod(&pod, &events))), @r"
    RarelyMends: Pod p cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu.
    MayMend: Pod p cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu.
    MayMend: Pod p cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu.
    RarelyMends: Pod p cannot be scheduled: 0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector.
    MayMend: Pod p cannot be scheduled: 0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }.
    ");
}

#[test]
fn containers_that_crash_or_cannot_be_made() {
    let ended = |status: i32, reason: &str| json!({ "terminated": { "exitCode": status, "reason": reason } });
    let looping = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
    let mount = event("p", 1, "Warning", "FailedMount", "configmap \"policy\"\nnot found");
    let rows = [
        with_container(json!({ "state": ended(7, "Error") })),
        with_container(json!({ "state": looping, "lastState": ended(137, "OOMKilled"), "restartCount": 3 })),
        with_container(json!({ "state": { "running": {} }, "lastState": ended(1, "Error"), "restartCount": 1 })),
        waiting("CreateContainerConfigError", "container has runAsNonRoot and image will run as root"),
        object("p", json!({ "phase": "Failed", "reason": "Evicted", "message": "The node was low on memory" })),
        waiting("ContainerCreating", ""),
        waiting("RunContainerError", "exec failed with token=hunter2hunter2"),
    ];
    assert_snapshot!(table(rows.map(|pod| coming_up::of_pod(&pod, std::slice::from_ref(&mount)))), @r#"
    RarelyMends: container agent of Pod p exited with status 7
    RarelyMends: container agent of Pod p exited with status 137 (OOMKilled), restart count 3
    MayMend: container agent of Pod p exited with status 1, restart count 1
    RarelyMends: container agent of Pod p: CreateContainerConfigError: container has runAsNonRoot and image will run as root
    RarelyMends: Pod p failed: Evicted: The node was low on memory
    MayMend: Pod p: FailedMount: configmap "policy" not found
    RarelyMends: container agent of Pod p: RunContainerError: exec failed with token=[redacted]
    "#);
    let finished_init = object("p", json!({ "initContainerStatuses": [{ "state": ended(0, "Completed") }] }));
    assert_eq!(coming_up::of_pod(&finished_init, &[]), []);
}

#[test]
fn refusals_that_the_controller_reports() {
    let sandbox = |reason: &str, message: &str| {
        let message = format!("Error seen: {message}");
        object(
            "s",
            json!({ "conditions": [{ "type": "Ready", "status": "False", "reason": reason, "message": message }] }),
        )
    };
    let rows = [
        "pods \"p\" is forbidden: exceeded quota: none, requested: pods=1, used: pods=0, limited: pods=0",
        "pods \"p\" is forbidden: exceeded quota: few, requested: pods=1, used: pods=10, limited: pods=10",
        "pods \"p\" is forbidden: violates PodSecurity \"restricted:latest\"",
        "admission webhook \"policy.example.com\" denied the request: no",
        "Pod \"p\" is invalid: spec.containers[0].image: Required value",
        "Operation cannot be fulfilled on pods \"p\"",
    ];
    let others = [sandbox("DependenciesNotReady", "Pod exists with phase: Pending"), object("s", Value::Null)];
    let sandboxes = rows.map(|message| sandbox("ReconcilerError", message)).into_iter().chain(others);
    assert_snapshot!(table(sandboxes.map(|sandbox| coming_up::of_sandbox(&sandbox))), @r#"
    RarelyMends: the controller reports: pods "p" is forbidden: exceeded quota: none, requested: pods=1, used: pods=0, limited: pods=0
    MayMend: the controller reports: pods "p" is forbidden: exceeded quota: few, requested: pods=1, used: pods=10, limited: pods=10
    RarelyMends: the controller reports: pods "p" is forbidden: violates PodSecurity "restricted:latest"
    RarelyMends: the controller reports: admission webhook "policy.example.com" denied the request: no
    NeverMends: the controller reports: Pod "p" is invalid: spec.containers[0].image: Required value
    MayMend: the controller reports: Operation cannot be fulfilled on pods "p"
    -
    MayMend: the Sandbox resource has no status yet; check that the Agent Sandbox controller is running
    "#);
}

#[test]
fn volume_claims() {
    let rows = [
        ("Warning", "ProvisioningFailed", "storageclass.storage.k8s.io \"fast\" not found"),
        ("Normal", "FailedBinding", "no persistent volumes available for this claim and no storage class is set"),
        ("Normal", "ExternalProvisioning", "Waiting for a volume to be created"),
        ("Normal", "WaitForFirstConsumer", "waiting for first consumer to be created before binding"),
    ];
    let claim = object("c", json!({ "phase": "Pending" }));
    let causes =
        rows.map(|(kind, reason, message)| coming_up::of_claim(&claim, &[event("c", 1, kind, reason, message)]));
    assert_snapshot!(table(causes), @r#"
    RarelyMends: PersistentVolumeClaim c is Pending: storageclass.storage.k8s.io "fast" not found
    RarelyMends: PersistentVolumeClaim c is Pending: no persistent volumes available for this claim and no storage class is set
    MayMend: PersistentVolumeClaim c is Pending: Waiting for a volume to be created
    -
    "#);
}

#[test]
fn things_that_do_not_go() {
    let namespace = json!({ "conditions": [
        { "status": "True", "message": "Discovery failed for some groups, 1 failing: metrics.k8s.io/v1beta1" },
        { "status": "False", "message": "All content successfully removed" },
    ] });
    assert_eq!(
        going::of_namespace(&object("n", namespace)),
        ["Discovery failed for some groups, 1 failing: metrics.k8s.io/v1beta1"]
    );

    let node = |status: &str| {
        object("n1", json!({ "conditions": [{ "type": "Ready", "status": status, "message": "Kubelet stopped" }] }))
    };
    assert_eq!(going::of_node(&node("Unknown")).unwrap(), "its node n1 is not ready: Kubelet stopped");
    assert_eq!(going::of_node(&node("True")), None);

    let user = |name: &str, phase: &str| {
        let spec = decode(&json!({ "volumes": [{ "persistentVolumeClaim": { "claimName": "c" } }] }));
        Pod { spec, ..object(name, json!({ "phase": phase })) }
    };
    let pods = [user("live", "Running"), user("done", "Succeeded"), object("other", Value::Null)];
    assert_eq!(going::of_claim("c", &pods).unwrap(), "it is mounted by Pod live");

    let pod = decode(&json!({ "uid": "p", "deletionTimestamp": "2026-01-01T00:00:30Z" }));
    let events =
        [event("p", 1, "Warning", "FailedKillPod", "runtime timed out"), event("p", 2, "Warning", "Unhealthy", "")];
    assert_eq!(going::of_events(&pod, &events).unwrap(), "FailedKillPod: runtime timed out");
}
