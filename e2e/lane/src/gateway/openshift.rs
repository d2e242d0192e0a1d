//! OpenShift: detecting it, and granting the privileged SCC that sandboxes need before OpenShell 0.1.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use kube::ResourceExt;
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneOwnership;
use serde_json::{Value, json};

use crate::state::Grant;
use crate::state::layout::{Layout, admitted_by};
use crate::{LaneHandle, ROLE_BINDING, TeardownStep, leftovers};

const CLUSTER_ROLE_BINDING: Kind =
    Kind::new("ClusterRoleBinding", "rbac.authorization.k8s.io/v1", "clusterrolebindings");
const REVIEW: Kind = Kind::new("LocalSubjectAccessReview", "authorization.k8s.io/v1", "localsubjectaccessreviews");
const SECURITY_GROUP: &str = "security.openshift.io";
const UID_RANGE: &str = "openshift.io/sa.scc.uid-range";
const SELINUX_LEVEL: &str = "openshift.io/sa.scc.mcs";

/// The controller retries a Pod that was refused, so a new namespace's first sandbox waits about this long.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// Routes alone prove nothing, as other distributions serve them too. SCCs are what matter here.
pub fn is_openshift(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.get_typed::<APIGroupList>("/apis")?.groups.iter().any(|group| group.name == SECURITY_GROUP))
}

pub fn binding_name(run: &RunId) -> String {
    format!("sandbox-e2e-{run}-privileged")
}

/// Grants the SCC to the sandboxes' account, unless that has it already.
pub fn grant(lane: &LaneHandle, layout: &Layout) -> Result<()> {
    let (cluster, account) = (lane.cluster()?, layout.sandbox_account.clone());
    let grant = match layout.workspace_mode.as_str() {
        "managed" => Grant { namespace: None, account },
        "operator" => {
            ui::warn(format_args!(
                "the workspaces' namespaces are yours, so grant the privileged SCC to {account} there"
            ));
            return Ok(());
        }
        _ if is_granted(&cluster, &layout.sandbox_namespace, &account) => return Ok(()),
        _ => Grant { namespace: Some(layout.sandbox_namespace.clone()), account },
    };
    ui::step(&format!("grant the privileged SCC to {}", grant.account), || {
        lane.will_undo(TeardownStep::Grant(grant.clone()))?;
        let labels = lane.ownership()?.labels();
        let binding = json!({
            "metadata": { "name": binding_name(&lane.run), "namespace": grant.namespace, "labels": labels },
            "roleRef": {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": "system:openshift:scc:privileged",
            },
            "subjects": grant.subjects(&grant.namespace),
        });
        Ok(cluster.create(grant.kind(), binding).map(drop)?)
    })
}

/// If the API server will not say, the answer is no: a second grant does no harm.
fn is_granted(cluster: &Cluster, namespace: &str, account: &str) -> bool {
    let review = json!({
        "metadata": { "namespace": namespace },
        "spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"),
            "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{namespace}"), "system:authenticated"],
            "resourceAttributes": {
                "namespace": namespace, "verb": "use",
                "group": SECURITY_GROUP, "resource": "securitycontextconstraints", "name": "privileged",
            },
        },
    });
    let answer = cluster.create(REVIEW, review);
    let answer = answer.inspect_err(|error| ui::warn(format_args!("assuming that {account} lacks the SCC: {error}")));
    answer.is_ok_and(|answer| answer["status"]["allowed"] == true)
}

/// Adds each managed namespace to the grant as it appears, for as long as this process runs.
pub fn follow_managed_namespaces(lane: &LaneHandle) -> Result<()> {
    let (mut grant, mut layout) = (None, None);
    for step in lane.record().undo {
        match step {
            TeardownStep::Grant(found) if found.namespace.is_none() => grant = Some(found),
            TeardownStep::Release(release) => layout = Some(release.layout),
            _ => {}
        }
    }
    let (Some(grant), Some(layout)) = (grant, layout) else { return Ok(()) };
    let mut follower = Follower {
        cluster: lane.cluster()?,
        run: lane.run.clone(),
        ownership: lane.ownership()?,
        grant,
        layout,
        granted: BTreeMap::new(),
    };
    std::thread::spawn(move || {
        loop {
            match follower.update() {
                Err(error) if error.http_status() == Some(403) => {
                    return ui::warn(format_args!("new workspaces do not get the privileged SCC: {error}"));
                }
                _ => std::thread::sleep(FOLLOW_INTERVAL),
            }
        }
    });
    Ok(())
}

struct Follower {
    cluster: Cluster,
    run: RunId,
    ownership: LaneOwnership,
    grant: Grant,
    layout: Layout,
    /// The names of the namespaces in the grant, by UID.
    granted: BTreeMap<String, String>,
}

impl Follower {
    fn update(&mut self) -> sandbox_harness_core::Result<()> {
        let managed = Select::everywhere().labelled(&self.layout.managed_selector());
        let mut ours = BTreeMap::new();
        for found in self.cluster.list_typed::<Namespace>(&managed)? {
            let namespace = Object::from(&found);
            let Object { uid, name, .. } = namespace.clone();
            if !self.granted.contains_key(&uid) {
                if !self.ownership.made_workspace(&namespace, admitted_by(&self.cluster, &name)?.as_deref()) {
                    continue;
                }
                self.complete_annotations(&name, found.annotations())?;
            }
            ours.insert(uid, name);
        }
        if ours != self.granted {
            let subjects = json!({ "subjects": self.grant.subjects(ours.values()) });
            self.cluster.patch(CLUSTER_ROLE_BINDING, None, &binding_name(&self.run), subjects)?;
            self.granted = ours;
        }
        Ok(())
    }

    /// OpenShell 0.0.111 copies the sandbox namespace's UID range to a managed one, but not its SELinux level.
    /// OpenShift then assigns none, and refuses every Pod there.
    fn complete_annotations(
        &self,
        namespace: &str,
        annotations: &BTreeMap<String, String>,
    ) -> sandbox_harness_core::Result<()> {
        if !annotations.contains_key(UID_RANGE) || annotations.contains_key(SELINUX_LEVEL) {
            return Ok(());
        }
        let source: Namespace =
            self.cluster.get_typed(&format!("/api/v1/namespaces/{}", self.layout.sandbox_namespace))?;
        let level =
            json!({ "metadata": { "annotations": { SELINUX_LEVEL: source.annotations().get(SELINUX_LEVEL) } } });
        ui::warn(format_args!("the gateway made namespace {namespace} without {SELINUX_LEVEL}, so the lane adds that"));
        self.cluster.patch(Kind::NAMESPACE, None, namespace, level).map(drop)
    }
}

impl Grant {
    pub fn revoke(&self, lane: &LaneHandle) -> Result<()> {
        let (cluster, select) =
            (lane.cluster()?, self.namespace.as_deref().map_or(Select::everywhere(), Select::within));
        let bindings = cluster.list(self.kind(), &select.named(&binding_name(&lane.run)))?;
        let ownership = lane.ownership()?;
        let ours = bindings.iter().filter_map(|found| leftovers::if_ours(&ownership, found).transpose());
        leftovers::remove(lane, ours.collect(), lane.config.install_timeout)
    }

    fn kind(&self) -> Kind {
        if self.namespace.is_some() { ROLE_BINDING } else { CLUSTER_ROLE_BINDING }
    }

    fn subjects<'a>(&self, namespaces: impl IntoIterator<Item = &'a String>) -> Value {
        let subject = |namespace| json!({ "kind": "ServiceAccount", "name": self.account, "namespace": namespace });
        namespaces.into_iter().map(subject).collect()
    }
}
