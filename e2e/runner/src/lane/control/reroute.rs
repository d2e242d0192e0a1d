//! Pointing the chart's gateway at the interposer, with one patch of its workload.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::object::{Kind, Object};
use serde_json::{Value, json};

use super::gateway::{await_replacement, kill_pods, serving_pods};
use crate::lane::interposer::Endpoint;
use crate::lane::{Helm, LaneHandle, RELEASE};
use crate::sys::tool::until;
use crate::sys::{interrupt, ui};

/// Enough for the old Pod to go, the new one to start, and its first request to arrive.
const FIRST_REQUEST: Duration = Duration::from_secs(90);

const CERTIFICATE: &str = "sandbox-e2e/interposer-ca";
const VOLUME: &str = "sandbox-e2e-interposer";

/// If no request of the gateway arrives, the patch is undone, and the lane goes on without the interposer.
pub fn through(lane: &LaneHandle, control: &Path, namespace: &str, endpoint: &Endpoint) -> Result<()> {
    let cluster = lane.cluster()?;
    let kubectl = || lane.kubectl().args(["--namespace", namespace]);
    let old = serving_pods(&cluster, namespace)?;
    let pod = old.first().context("the gateway has no Pod")?;
    let workload = workload(pod);
    let patch = patch(&pod["spec"]["containers"][0]["name"], endpoint);
    kubectl().args(["patch", &workload, "--type=strategic", "--patch", &patch.to_string()]).run()?;

    let mut control = Control::connect(control)?;
    let mut check = || control.ask::<()>(&Order::CheckInterposer);
    if until("the gateway's first request", FIRST_REQUEST, || Ok(check().ok())).is_ok() {
        return await_replacement(&cluster, namespace, &old);
    }
    interrupt::check()?;
    check().unwrap_or_else(ui::warn);
    undo(lane, namespace, &workload)
}

/// Points the gateway at the API server again, if it still goes through an interposer. That one ended with the
/// lane's owner, and the gateway cannot delete a sandbox without it.
pub fn restore(lane: &LaneHandle, namespace: &str) -> Result<()> {
    match serving_pods(&lane.cluster()?, namespace)?.iter().find(|pod| is_patched(pod)) {
        Some(pod) => ui::step("reconnect the gateway to the API server", || undo(lane, namespace, &workload(pod))),
        None => Ok(()),
    }
}

fn undo(lane: &LaneHandle, namespace: &str, workload: &str) -> Result<()> {
    let (cluster, kubectl) = (lane.cluster()?, || lane.kubectl().args(["--namespace", namespace]));
    // After an earlier undo that was cut short, another would bring the patch back.
    let whole: Value = serde_json::from_str(&kubectl().args(["get", workload, "--output=json"]).run()?)?;
    if is_patched(&whole["spec"]["template"]) {
        kubectl().args(["rollout", "undo", workload]).run()?;
    }
    // A StatefulSet does not replace a Pod that never became ready.
    let mut patched = serving_pods(&cluster, namespace)?;
    patched.retain(is_patched);
    kill_pods(&cluster, &Helm::of(lane, namespace)?, &lane.warrant()?, &patched)
}

fn workload(pod: &Value) -> String {
    let is_stateful = Object::of(Kind::POD, pod).owner_references.iter().any(|owner| owner.kind == "StatefulSet");
    format!("{}/{RELEASE}", if is_stateful { "statefulset" } else { "deployment" })
}

fn is_patched(pod: &Value) -> bool {
    !pod["metadata"]["annotations"][CERTIFICATE].is_null()
}

/// A client in a Pod takes the API server's address from two variables, and its token and the
/// certificate to trust from one folder. The token stays the Pod's own. The certificate travels in an
/// annotation, so there is no further object to remove.
fn patch(container: &Value, endpoint: &Endpoint) -> Value {
    let field = |path: &str, field: String| json!({ "path": path, "fieldRef": { "fieldPath": field } });
    let fields = [
        field("namespace", "metadata.namespace".into()),
        field("ca.crt", format!("metadata.annotations['{CERTIFICATE}']")),
    ];
    let sources = json!([{ "serviceAccountToken": { "path": "token" } }, { "downwardAPI": { "items": fields } }]);
    let container = json!({
        "name": container,
        "env": [
            { "name": "KUBERNETES_SERVICE_HOST", "value": endpoint.address.ip() },
            { "name": "KUBERNETES_SERVICE_PORT", "value": endpoint.address.port().to_string() },
        ],
        "volumeMounts": [
            { "name": VOLUME, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true },
        ],
    });
    json!({ "spec": { "template": {
        "metadata": { "annotations": { CERTIFICATE: endpoint.certificate } },
        "spec": { "containers": [container], "volumes": [{ "name": VOLUME, "projected": { "sources": sources } }] },
    } } })
}
