//! Pointing the chart's gateway at the interposer, with one patch of its workload.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use sandbox_e2e_host::tool::{Tool, until};
use sandbox_e2e_host::{interrupt, ui};
use sandbox_e2e_proxy::interposer::Endpoint;
use sandbox_harness_core::model::pod::containers;
use serde_json::{Value, json};

use crate::control::GatewayControl;
use crate::control::replace::{await_replacement, kill_pods};
use crate::{Helm, LaneHandle, RELEASE, pods};

/// Enough for the old Pod to go, the new one to start, and its first request to arrive.
const FIRST_REQUEST: Duration = Duration::from_secs(90);

const CERTIFICATE: &str = "sandbox-e2e/interposer-ca";
const VOLUME: &str = "sandbox-e2e-interposer";
const ADDRESS: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];

/// If no request of the gateway arrives, the patch is undone, and the lane goes on without the interposer.
pub fn through(lane: &LaneHandle, control: &GatewayControl, helm: &Helm, endpoint: &Endpoint) -> Result<()> {
    let old = pods::serving(&helm.cluster, &helm.namespace)?;
    let pod = old.first().context("the gateway has no Pod")?;
    let container = containers(pod).first().context("the gateway's Pod has no container")?;
    let patch = json!({ "spec": { "template": patch(&container.name, endpoint) } });
    workload(helm, "patch", pod).args(["--type=strategic", "--patch", &patch.to_string()]).run()?;

    let check = || control.interposer().map(drop);
    if until("the gateway's first request", FIRST_REQUEST, || Ok(check().ok())).is_ok() {
        return await_replacement(helm, old.len(), |pod| !is_patched(pod));
    }
    interrupt::check()?;
    check().unwrap_or_else(ui::warn);
    undo(lane, helm, pod)
}

/// Points the gateway at the API server again, if it still goes through an interposer. That one ended with the
/// lane's supervisor, and the gateway cannot delete a sandbox without it.
pub fn restore(lane: &LaneHandle, namespace: &str) -> Result<()> {
    let helm = lane.helm(namespace)?;
    match pods::serving(&helm.cluster, namespace)?.iter().find(|pod| is_patched(pod)) {
        Some(pod) => ui::step("reconnect the gateway to the API server", || undo(lane, &helm, pod)),
        None => Ok(()),
    }
}

/// Takes out what the patch put in. After a test's rollout, the workload's previous revision has the patch too.
fn undo(lane: &LaneHandle, helm: &Helm, pod: &Pod) -> Result<()> {
    let whole: Value = serde_json::from_str(&workload(helm, "get", pod).args(["--output=json"]).run()?)?;
    let replace =
        json!([{ "op": "replace", "path": "/spec/template", "value": unpatched(&whole["spec"]["template"]) }]);
    // The template may have Secret data in its variables.
    let file = lane.write("unpatch.json", replace.to_string())?;
    workload(helm, "patch", pod).args(["--type=json", "--patch-file"]).args([file]).run()?;
    // A StatefulSet does not replace a Pod that never became ready.
    let mut patched = pods::serving(&helm.cluster, &helm.namespace)?;
    patched.retain(is_patched);
    kill_pods(helm, &lane.ownership()?, &patched)?;
    await_replacement(helm, 1, is_patched)
}

/// A kubectl command about the workload that `pod` belongs to.
fn workload(helm: &Helm, verb: &str, pod: &Pod) -> Tool {
    let is_stateful = pod.owner_references().iter().any(|owner| owner.kind == "StatefulSet");
    helm.kubectl().args([verb, if is_stateful { "statefulset" } else { "deployment" }, RELEASE])
}

fn unpatched(template: &Value) -> Value {
    let mut template = template.clone();
    let is_ours = |item: &Value| [VOLUME, ADDRESS[0], ADDRESS[1]].iter().any(|name| item["name"] == *name);
    for list in ["/spec/containers/0/env", "/spec/containers/0/volumeMounts", "/spec/volumes"] {
        template
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|list| list.retain(|item| !is_ours(item)));
    }
    template
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut)
        .and_then(|all| all.remove(CERTIFICATE));
    template
}

fn is_patched(pod: &Pod) -> bool {
    pod.annotations().contains_key(CERTIFICATE)
}

/// A client in a Pod takes the API server's address from two variables, and its token and the
/// certificate to trust from one folder. The token stays the Pod's own. The certificate travels in an
/// annotation, so there is no further object to remove.
fn patch(container: &str, endpoint: &Endpoint) -> Value {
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
            { "name": VOLUME, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true },
        ],
    });
    json!({
        "metadata": { "annotations": { CERTIFICATE: endpoint.certificate } },
        "spec": { "containers": [container], "volumes": [{ "name": VOLUME, "projected": { "sources": sources } }] },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_of_the_patch_is_taken_out_and_nothing_else() {
        let endpoint = Endpoint { address: "192.0.2.1:443".parse().unwrap(), certificate: "trusted".into() };
        let mut template = patch("gateway", &endpoint);
        template["spec"]["containers"][0]["env"].as_array_mut().unwrap().push(json!({ "name": "THEIRS" }));
        let container = json!({ "name": "gateway", "env": [{ "name": "THEIRS" }], "volumeMounts": [] });
        let expected =
            json!({ "metadata": { "annotations": {} }, "spec": { "containers": [container], "volumes": [] } });
        assert_eq!([unpatched(&template), unpatched(&expected)], [expected.clone(), expected]);
    }
}
