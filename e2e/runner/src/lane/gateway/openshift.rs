//! What OpenShift needs beyond Kubernetes: an overlay, and for old versions an SCC grant.

use std::path::PathBuf;

use anyhow::Result;
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object};
use serde_json::json;

use super::leftovers::ROLE_BINDING;
use crate::lane::{Chart, LaneContext};
use crate::sys::ui;

const SECURITY_GROUP: &str = "security.openshift.io";
const ACCOUNT: &str = "openshell-sandbox";
const REVIEW: Kind = Kind::new("LocalSubjectAccessReview", "authorization.k8s.io/v1", "localsubjectaccessreviews");

/// Routes alone prove nothing, as other distributions serve them too. SCCs are what matter here.
pub fn is_openshift(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.get("/apis")?["groups"].as_array().into_iter().flatten().any(|group| group["name"] == SECURITY_GROUP))
}

/// Makes the grant if it is needed, and returns the overlay's path.
pub fn prepare(lane: &LaneContext, cluster: &Cluster, namespace: &str, chart: &Chart) -> Result<PathBuf> {
    ui::say("sandbox-e2e: this is OpenShift, so its overlay applies");
    if chart.needs_privileged_scc() && !is_granted(cluster, namespace) {
        ui::step(&format!("grant the privileged SCC to {ACCOUNT}"), || grant(lane, cluster, namespace))?;
    }
    lane.write("values/openshift.yaml", include_str!("openshift-values.yaml"))
}

fn is_granted(cluster: &Cluster, namespace: &str) -> bool {
    let review = json!({
        "metadata": { "namespace": namespace },
        "spec": {
            "user": format!("system:serviceaccount:{namespace}:{ACCOUNT}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
            "resourceAttributes": {
                "namespace": namespace, "verb": "use",
                "group": SECURITY_GROUP, "resource": "securitycontextconstraints", "name": "privileged",
            },
        },
    });
    cluster.create(REVIEW, review).is_ok_and(|answer| answer["status"]["allowed"] == true)
}

/// `oc adm policy` would edit a binding that others share. One of our own can go without touching theirs.
fn grant(lane: &LaneContext, cluster: &Cluster, namespace: &str) -> Result<()> {
    let binding = json!({
        "metadata": { "name": format!("sandbox-e2e-{}-privileged", lane.run), "namespace": namespace },
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "system:openshift:scc:privileged",
        },
        "subjects": [{ "kind": "ServiceAccount", "name": ACCOUNT, "namespace": namespace }],
    });
    let (binding, cluster) = (Object::of(ROLE_BINDING, &cluster.create(ROLE_BINDING, binding)?), cluster.clone());
    lane.undo_in_cluster("revoke the privileged SCC".into(), cluster.kubectl("delete", &binding), move || {
        Ok(cluster.delete(&binding)?)
    });
    Ok(())
}
