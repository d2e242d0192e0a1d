//! The Route through which the CLI reaches the gateway on OpenShift.
//!
//! OpenShell reports that `sandbox connect` stalls there behind `kubectl port-forward`. The lane's own forward takes the
//! same way, through the API server, the kubelet and the container runtime. A Route passes TLS through instead, so the
//! gateway still demands the client certificate.

use anyhow::{Context, Result};
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::model::upstream::chart::GRPC_PORT;
use serde_json::{Value, json};

use super::connect;
use crate::{Helm, LaneHandle, RELEASE, leftovers};

const ROUTE: Kind = Kind::new("Route", "route.openshift.io/v1", "routes");
const PORT: u16 = 443;

/// The host that OpenShift will give the Route. The gateway's certificate must name it, so a dry run asks before the
/// install. `None` if there can be no Route.
pub fn future_host(lane: &LaneHandle, helm: &Helm) -> Result<Option<String>> {
    let file = lane.write("route.json", route(lane, helm)?.to_string())?;
    let ask = helm.kubectl().args(["create", "--dry-run=server", "--output=jsonpath={.spec.host}", "--filename"]);
    let host = ask.args([file]).run().and_then(|host| {
        Some(host.trim().to_owned()).filter(|host| !host.is_empty()).context("the cluster gives a Route no host")
    });
    host.map(Some).or_else(|error| do_without(error).map(|()| None))
}

/// Creates the Route and points the CLI at it. Call it only once the gateway is known to be closed, because the Route
/// may be reachable from anywhere. If this machine gets no answer through it, the CLI stays with the port-forward.
pub fn open(lane: &mut LaneHandle, helm: &Helm, host: &str) -> Result<()> {
    let through_route = ui::step("reach the gateway through a Route", || {
        create(lane, helm)?;
        connect::register(lane, &format!("https://{host}"), PORT)?;
        connect::await_answer_within(lane, helm.stuck_timeout)
    });
    let Err(error) = through_route else { return Ok(()) };
    do_without(error)?;
    // If it cannot go now, it goes with the gateway's Service.
    let _ = leftovers::remove_named(lane, &lane.run.resource_name(), &[ROUTE]);
    let port = lane.forward.as_ref().context("the gateway has no port")?.ports.gateway;
    connect::register(lane, &format!("https://127.0.0.1:{port}"), port)
}

fn do_without(error: anyhow::Error) -> Result<()> {
    if error.is::<Interrupted>() {
        return Err(error);
    }
    let why = ui::describe(&error);
    ui::warn(format_args!(
        "the lane uses a port-forward, behind which `sandbox connect` may stall on OpenShift: {why}"
    ));
    Ok(())
}

/// The gateway's Service owns the Route, so the step that undoes the release undoes this too.
fn create(lane: &LaneHandle, helm: &Helm) -> Result<()> {
    let service = helm.cluster.list(Kind::SERVICE, &Select::within(&helm.namespace).named(RELEASE))?.pop();
    let service = service.with_context(|| format!("the chart made no Service named {RELEASE}"))?;
    let mut route = route(lane, helm)?;
    route["metadata"]["ownerReferences"] =
        json!([{ "apiVersion": "v1", "kind": "Service", "name": service.name, "uid": service.uid }]);
    Ok(helm.cluster.create(ROUTE, route).map(drop)?)
}

fn route(lane: &LaneHandle, helm: &Helm) -> Result<Value> {
    let metadata = json!({
        "name": lane.run.resource_name(),
        "namespace": helm.namespace,
        "labels": lane.ownership()?.labels(),
        // By default, such a Route sends every connection from one machine to the same replica.
        "annotations": { "haproxy.router.openshift.io/balance": "random" },
    });
    let spec = json!({
        "to": { "kind": "Service", "name": RELEASE },
        "port": { "targetPort": GRPC_PORT },
        "tls": { "termination": "passthrough" },
    });
    Ok(json!({ "apiVersion": ROUTE.api_version, "kind": ROUTE.name, "metadata": metadata, "spec": spec }))
}
