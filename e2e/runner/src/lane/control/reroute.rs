//! Pointing the chart's gateway at the interposer, with one patch of its workload.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::object::{Kind, Object};
use serde_json::{Value, json};

use super::replace::{await_replacement, kill_pods};
use crate::lane::interposer::Endpoint;
use crate::lane::{Helm, LaneHandle, RELEASE, pods};
use crate::sys::tool::until;
use crate::sys::{interrupt, ui};

/// Enough for the old Pod to go, the new one to start, and its first request to arrive.
const FIRST_REQUEST: Duration = Duration::from_secs(90);

const CERTIFICATE: &str = "sandbox-e2e/interposer-ca";
const VOLUME: &str = "sandbox-e2e-interposer";
const ADDRESS: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// If no request of the gateway arrives, the patch is undone, and the lane goes on without the interposer.
pub fn through(lane: &LaneHandle, control: &Path, helm: &Helm, endpoint: &Endpoint) -> Result<()> {
    let old = pods::serving(&helm.cluster, &helm.namespace)?;
    let pod = old.first().context("the gateway has no Pod")?;
    apply(helm, pod, &patch(&pod["spec"]["containers"][0]["name"], endpoint))?;

    let mut control = Control::connect(control)?;
    let mut check = || control.ask::<()>(&Order::CheckInterposer);
    if until("the gateway's first request", FIRST_REQUEST, || Ok(check().ok())).is_ok() {
        return await_replacement(helm, old.len(), |pod| !is_patched(pod));
    }
    interrupt::check()?;
    check().unwrap_or_else(ui::warn);
    undo(lane, helm, pod)
}

/// Points the gateway at the API server again, if it still goes through an interposer. That one ended with the
/// lane's owner, and the gateway cannot delete a sandbox without it.
pub fn restore(lane: &LaneHandle, namespace: &str) -> Result<()> {
    let helm = Helm::of(lane, namespace)?;
    match pods::serving(&helm.cluster, namespace)?.iter().find(|pod| is_patched(pod)) {
        Some(pod) => ui::step("reconnect the gateway to the API server", || undo(lane, &helm, pod)),
        None => Ok(()),
    }
}

/// Takes out what the patch put in. After a test's rollout, the workload's previous revision has the patch too.
fn undo(lane: &LaneHandle, helm: &Helm, pod: &Value) -> Result<()> {
    let container = json!({
        "name": pod["spec"]["containers"][0]["name"],
        "env": ADDRESS.map(|name| json!({ "name": name, "$patch": "delete" })),
        "volumeMounts": [{ "mountPath": CREDENTIALS, "$patch": "delete" }],
    });
    let spec = json!({ "containers": [container], "volumes": [{ "name": VOLUME, "$patch": "delete" }] });
    apply(helm, pod, &json!({ "metadata": { "annotations": { CERTIFICATE: null } }, "spec": spec }))?;
    // A StatefulSet does not replace a Pod that never became ready.
    let mut patched = pods::serving(&helm.cluster, &helm.namespace)?;
    patched.retain(is_patched);
    kill_pods(helm, &lane.warrant()?, &patched)?;
    await_replacement(helm, 1, is_patched)
}

/// Patches the Pod template of the workload that `pod` belongs to.
fn apply(helm: &Helm, pod: &Value, template: &Value) -> Result<()> {
    let patch = json!({ "spec": { "template": template } }).to_string();
    let is_stateful = Object::of(Kind::POD, pod).owner_references.iter().any(|owner| owner.kind == "StatefulSet");
    let workload = if is_stateful { "statefulset" } else { "deployment" };
    helm.kubectl().args(["patch", workload, RELEASE, "--type=strategic", "--patch", &patch]).run().map(drop)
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
            { "name": ADDRESS[0], "value": endpoint.address.ip() },
            { "name": ADDRESS[1], "value": endpoint.address.port().to_string() },
        ],
        "volumeMounts": [
            { "name": VOLUME, "mountPath": CREDENTIALS, "readOnly": true },
        ],
    });
    json!({
        "metadata": { "annotations": { CERTIFICATE: endpoint.certificate } },
        "spec": { "containers": [container], "volumes": [{ "name": VOLUME, "projected": { "sources": sources } }] },
    })
}
