//! Removes the lane's Helm release, and what `helm uninstall` leaves: hooks, generated Secrets, the
//! gateway's volume, and the namespaces of managed workspaces.
//!
//! An object goes only if it is new since the install **and** is marked as the release's.

use std::collections::BTreeSet;

use anyhow::Result;
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object, Select};
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::parallel;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::openshift::ROLE_BINDING;
use super::{Helm, RELEASE, leftovers};
use crate::lane::{CONFIG_MAP, LaneContext, Undo};
use crate::sys::ui;

const JOB: Kind = Kind::new("Job", "batch/v1", "jobs");

const KINDS: [Kind; 9] = [
    JOB,
    CONFIG_MAP,
    Kind::POD,
    Kind::PVC,
    Kind::SECRET,
    Kind::NETWORK_POLICY,
    Kind::new("ServiceAccount", "v1", "serviceaccounts"),
    Kind::new("Role", "rbac.authorization.k8s.io/v1", "roles"),
    ROLE_BINDING,
];

/// The undo step of the Helm release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub layout: Layout,
    /// The UIDs of the objects that looked like the release's before it was installed.
    there_before: BTreeSet<String>,
    /// Set once the release has proved to be this lane's. After `helm uninstall` nothing else shows that.
    uninstalling: bool,
}

impl Release {
    pub fn before_install(cluster: &Cluster, layout: Layout) -> Result<Self> {
        let there_before = list_marked(cluster, &layout)?.into_iter().map(|object| object.uid).collect();
        Ok(Self { layout, there_before, uninstalling: false })
    }

    pub fn uninstall(&self, lane: &LaneContext) -> Result<()> {
        let (cluster, helm) = (lane.cluster()?, Helm::of(lane, &self.layout.namespace)?);
        if helm.has_gateway(Some(&lane.run))? {
            // Teardown goes on even if this cannot be stored.
            let _ = lane.update(|record| {
                for step in &mut record.undo {
                    if let Undo::Release(release) = step {
                        release.uninstalling = true;
                    }
                }
            });
            helm.waiting(&["uninstall", RELEASE]).run()?;
        } else if !self.uninstalling || helm.has_gateway(None)? {
            // The install never began, or the name is somebody else's.
            return Ok(());
        }

        let leftovers = self.leftovers(&cluster, &lane.run)?;
        let had_job = leftovers.iter().any(|object| object.kind == JOB);
        leftovers::remove(&cluster, leftovers, helm.timeout)?;
        if had_job {
            // The hook of an interrupted install was still running, and may have made more.
            leftovers::remove(&cluster, self.leftovers(&cluster, &lane.run)?, helm.timeout)?;
        }
        Ok(())
    }

    fn leftovers(&self, cluster: &Cluster, run: &RunId) -> Result<Vec<Object>> {
        let mut leftovers = Vec::new();
        for object in list_marked(cluster, &self.layout)? {
            let is_new = !self.there_before.contains(&object.uid);
            if is_new && (object.kind != Kind::NAMESPACE || self.made_namespace(cluster, &object, run)?) {
                leftovers.push(object);
            }
        }
        Ok(leftovers)
    }

    fn made_namespace(&self, cluster: &Cluster, namespace: &Object, run: &RunId) -> Result<bool> {
        let made = self.layout.made(cluster, &namespace.name, run)?;
        if made.is_none() && self.layout.is_managed() && !namespace.is_terminating() {
            ui::warn(format_args!(
                "{namespace} stays, because nothing in it says which gateway made it\n  remove: {}",
                cluster.kubectl("delete", namespace)
            ));
        }
        Ok(made == Some(true))
    }
}

/// The objects that are marked as a release's with this layout.
fn list_marked(cluster: &Cluster, layout: &Layout) -> Result<Vec<Object>> {
    let namespaces = BTreeSet::from([&layout.namespace, &layout.sandbox_namespace]);
    let lists = namespaces.into_iter().flat_map(|namespace| KINDS.map(|kind| (kind, Select::within(namespace))));
    let lists = parallel(lists, |(kind, select)| cluster.list(kind, &select));
    let mut objects = lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    objects.retain(|object| is_marked(object, layout));

    match cluster.list(Kind::NAMESPACE, &Select::everywhere().labelled(&layout.managed_selector())) {
        // In the other modes the chart gives the gateway no right to create a namespace.
        Err(error) if error.http_status() == Some(403) && !layout.is_managed() => {}
        managed => objects.extend(managed?),
    }
    Ok(objects)
}

fn is_marked(object: &Object, layout: &Layout) -> bool {
    // A sandbox's parts go with their sandbox, or not at all.
    if object.owner_references.iter().any(|owner| owner.kind == "Sandbox") || object.sandbox_id().is_some() {
        return false;
    }
    match object.kind {
        _ if object.label("app.kubernetes.io/instance") == Some(RELEASE) => true,
        Kind::NETWORK_POLICY => {
            ["openshell-sandbox-workloads", "openshell-sandbox-supervisors"].contains(&object.name.as_str())
        }
        Kind::SECRET => layout.generated_secrets.contains(&object.name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_marked_as_the_releases_is_a_leftover() {
        let dry_run = json!({ "hooks": [{ "manifest": "- --jwt-secret-name=openshell-jwt-keys" }] });
        let layout = Layout::read(&dry_run, "openshell", &RunId::random());
        let instance = "app.kubernetes.io/instance";
        for (kind, name, labels, expected) in [
            (Kind::SECRET, "openshell-jwt-keys", json!({}), true),
            (Kind::SECRET, "openshell-jwt", json!({}), false),
            (Kind::PVC, "data", json!({ instance: "openshell" }), true),
            (Kind::PVC, "data", json!({ instance: "postgres" }), false),
            (Kind::POD, "supervisor", json!({ instance: "openshell", "openshell.ai/sandbox-id": "1" }), false),
            (Kind::NETWORK_POLICY, "openshell-sandbox-workloads", json!({}), true),
        ] {
            let object = Object::of(kind, &json!({ "metadata": { "name": name, "labels": labels } }));
            assert_eq!(is_marked(&object, &layout), expected, "{object} {labels}");
        }
    }
}
