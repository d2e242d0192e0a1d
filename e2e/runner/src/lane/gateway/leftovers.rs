//! What `helm uninstall` leaves: hooks, generated Secrets, the gateway's volume, and the namespaces
//! of managed workspaces.
//!
//! An object goes only if it is new since the install **and** is marked as the release's.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object, Select};
use sandbox_harness::tooling::util::{Deadline, brief, parallel};

use super::chart::RELEASE;

pub const ROLE_BINDING: Kind = Kind::new("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings");

const KINDS: [Kind; 9] = [
    Kind::NAMESPACE,
    Kind::new("Job", "batch/v1", "jobs"),
    Kind::POD,
    Kind::PVC,
    Kind::SECRET,
    Kind::NETWORK_POLICY,
    Kind::new("ServiceAccount", "v1", "serviceaccounts"),
    Kind::new("Role", "rbac.authorization.k8s.io/v1", "roles"),
    ROLE_BINDING,
];

/// What was there before the install.
pub struct Inventory {
    cluster: Cluster,
    namespace: String,
    uids: HashSet<String>,
}

impl Inventory {
    pub fn take(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let uids = list(cluster, namespace)?.into_iter().map(|object| object.uid).collect();
        Ok(Self { cluster: cluster.clone(), namespace: namespace.into(), uids })
    }

    /// `hooks` is the text of the release's hooks, which names the Secrets that they generate.
    pub fn remove_leftovers(&self, gateway_id: &str, hooks: &str, timeout: Duration) -> Result<()> {
        let mut objects = list(&self.cluster, &self.namespace)?;
        objects.retain(|object| !self.uids.contains(&object.uid) && is_the_releases(object, gateway_id, hooks));
        remove(&self.cluster, objects, timeout)
    }
}

/// Deletes `objects` by UID, and waits for them to go. One failure never stops the next.
pub fn remove(cluster: &Cluster, objects: Vec<Object>, timeout: Duration) -> Result<()> {
    let (mut deleted, mut problems) = (Vec::new(), Vec::new());
    for result in parallel(objects, |object| delete(cluster, &object).map(|()| object)) {
        match result {
            Ok(object) => deleted.push(object),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    let left = cluster.await_gone(deleted, Deadline::after(timeout))?;
    problems
        .extend(left.iter().map(|object| format!("after {}, {object} is {}", brief(timeout), object.why_it_remains())));
    ensure!(problems.is_empty(), "{}", problems.join("; "));
    Ok(())
}

/// The run's own sandboxes have been deleted by now, so any other in a namespace keeps that alive.
fn delete(cluster: &Cluster, object: &Object) -> Result<()> {
    if object.kind == Kind::NAMESPACE {
        let sandboxes = cluster.sandboxes(&Select::within(&object.name))?;
        let names: Vec<_> =
            sandboxes.iter().filter(|found| !found.is_terminating()).map(Object::sandbox_name).collect();
        ensure!(names.is_empty(), "{object} holds sandboxes that are not this run's to delete: {}", names.join(", "));
    }
    Ok(cluster.delete(object)?)
}

fn list(cluster: &Cluster, namespace: &str) -> Result<Vec<Object>> {
    let lists = parallel(KINDS, |kind| match kind {
        Kind::NAMESPACE => cluster.list(kind, &Select::everywhere()).or_else(|error| match error.http_status() {
            Some(403) => Ok(Vec::new()),
            _ => Err(error),
        }),
        kind => cluster.list(kind, &Select::within(namespace)),
    });
    Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
}

fn is_the_releases(object: &Object, gateway_id: &str, hooks: &str) -> bool {
    let by_the_gateway = object.label("openshell.ai/managed-by") == Some("openshell");
    match object.kind {
        Kind::NAMESPACE => by_the_gateway && object.label("openshell.ai/gateway-id") == Some(gateway_id),
        // A sandbox's parts go with their sandbox, or not at all.
        _ if object.owner_references.iter().any(|owner| owner.kind == "Sandbox") || object.sandbox_id().is_some() => {
            false
        }
        _ if object.label("app.kubernetes.io/instance") == Some(RELEASE) => true,
        Kind::NETWORK_POLICY => {
            ["openshell-sandbox-workloads", "openshell-sandbox-supervisors"].contains(&object.name.as_str())
        }
        Kind::SECRET => hooks.split_whitespace().any(|word| word.ends_with(&format!("-secret-name={}", object.name))),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_marked_as_the_releases_is_a_leftover() {
        let hooks = "args:\n - generate-certs\n - --jwt-secret-name=openshell-jwt-keys\n";
        let gateway = |id| json!({ "openshell.ai/managed-by": "openshell", "openshell.ai/gateway-id": id });
        for (kind, name, labels, expected) in [
            (Kind::SECRET, "openshell-jwt-keys", json!({}), true),
            (Kind::SECRET, "openshell-jwt", json!({}), false),
            (Kind::PVC, "data", json!({ "app.kubernetes.io/instance": "openshell" }), true),
            (Kind::PVC, "data", json!({ "app.kubernetes.io/instance": "postgres" }), false),
            (
                Kind::POD,
                "supervisor",
                json!({ "app.kubernetes.io/instance": "openshell", "openshell.ai/sandbox-id": "1" }),
                false,
            ),
            (Kind::NAMESPACE, "openshell-openshell-a", gateway("openshell"), true),
            (Kind::NAMESPACE, "openshell-prod-a", gateway("prod"), false),
            (Kind::NAMESPACE, "other", json!({ "app.kubernetes.io/instance": "openshell" }), false),
        ] {
            let object = Object::of(kind, &json!({ "metadata": { "name": name, "labels": labels } }));
            assert_eq!(is_the_releases(&object, "openshell", hooks), expected, "{object} {labels}");
        }
    }
}
