//! The Kubernetes objects that the gateway itself writes.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, PostParams};
use serde_json::{Value, json};

use super::{Gateway, ID_LABEL, Sandbox};
use crate::objects::{LINGER_ANNOTATION, NODE, ensure, patch};
use crate::protocol::Status;

/// The fence: a NetworkPolicy for the whole namespace, which no Sandbox owns.
pub(super) const FENCE: &str = "openshell-sandbox-workloads";

const BOOTSTRAP_PHASE: &str = "openshell.ai/sandbox-runtime-bootstrap-phase";
const BINDING: &str = "openshell.ai/sandbox-runtime-network-policy-uid";

pub(super) fn is_preparing(resource: &DynamicObject) -> bool {
    resource.annotations().get(BOOTSTRAP_PHASE).is_some_and(|phase| phase == "preparing")
}

/// The UID of the fence that the resource was released behind.
pub(super) fn binding(resource: &DynamicObject) -> Option<&String> {
    resource.annotations().get(BINDING)
}

pub(super) fn fence_spec() -> Value {
    json!({ "podSelector": { "matchLabels": { "openshell.ai/component": "workload" } }, "policyTypes": ["Egress"] })
}

impl Sandbox {
    /// Since 0.1 the supervisor has a Pod of its own.
    pub(super) fn supervisor(&self) -> Option<String> {
        self.behaviour.modern.then(|| format!("os-supervisor-{}", self.id))
    }

    fn labels(&self) -> Value {
        json!({
            ID_LABEL: self.id,
            "openshell.ai/managed-by": "openshell",
            "openshell.ai/gateway-id": self.behaviour.namespace,
        })
    }

    fn pod_annotations(&self) -> Value {
        json!({ LINGER_ANNOTATION: humantime::format_duration(self.behaviour.faults.pod_lingers).to_string() })
    }
}

impl Gateway {
    /// Creates the resource in its `preparing` phase, and returns the UID of its fence.
    pub(super) async fn create_resource(&self, sandbox: &Sandbox) -> Result<String> {
        if sandbox.behaviour.managed {
            let labels = json!({
                "openshell.ai/managed-by": "openshell",
                "openshell.ai/gateway-id": sandbox.behaviour.namespace,
            });
            let namespace = json!({ "metadata": { "name": sandbox.namespace, "labels": labels } });
            ensure(&Api::<Namespace>::all(self.kube.client.clone()), namespace).await?;
        }
        let fence = json!({ "metadata": { "name": FENCE }, "spec": fence_spec() });
        let fence = ensure(&self.kube.within::<NetworkPolicy>(&sandbox.namespace), fence).await?;

        let mut labels = sandbox.labels();
        labels["openshell.ai/sandbox-name"] = json!(sandbox.name);
        labels["openshell.ai/sandbox-workspace"] = json!(sandbox.workspace);
        let env: Vec<_> =
            sandbox.spec.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        let mut spec = self.kube.mode(false);
        spec["podTemplate"] = json!({
            "metadata": { "annotations": sandbox.pod_annotations() },
            "spec": {
                "containers": [{ "name": "agent", "image": "simulated", "command": sandbox.spec.command, "env": env }],
            },
        });
        let mut resource = DynamicObject::new(&sandbox.resource, &self.kube.sandbox).data(json!({ "spec": spec }));
        resource.metadata.labels = serde_json::from_value(labels)?;
        resource.annotations_mut().insert(BOOTSTRAP_PHASE.into(), "preparing".into());
        let created = self.kube.sandboxes(&sandbox.namespace).create(&PostParams::default(), &resource).await;
        self.create_supervisor(sandbox, &created.map_err(|error| Status::Internal.error(error))?).await?;
        Ok(fence.uid().unwrap_or_default())
    }

    /// Ends `preparing`, by binding the resource to its fence.
    pub(super) async fn release(&self, sandbox: &Sandbox, fence: &str) -> Result<()> {
        let annotations = json!({ BOOTSTRAP_PHASE: "released", BINDING: fence });
        self.patch_resource(sandbox, json!({ "metadata": { "annotations": annotations } })).await.map(drop)
    }

    pub(super) async fn suspend(&self, sandbox: &Sandbox) -> Result<()> {
        self.patch_resource(sandbox, json!({ "spec": self.kube.mode(true) })).await?;
        self.delete_pods(sandbox, sandbox.supervisor()).await
    }

    pub(super) async fn resume(&self, sandbox: &Sandbox) -> Result<()> {
        let resource = self.patch_resource(sandbox, json!({ "spec": self.kube.mode(false) })).await?;
        self.create_supervisor(sandbox, &resource).await
    }

    /// Says whether there was a resource to delete.
    pub(super) async fn delete_resource(&self, sandbox: &Sandbox) -> Result<bool> {
        Ok(self
            .kube
            .sandboxes(&sandbox.namespace)
            .delete_opt(&sandbox.resource, &DeleteParams::default())
            .await?
            .is_some())
    }

    /// Deletes by name, as the real driver does.
    pub(super) async fn delete_pods(&self, sandbox: &Sandbox, names: impl IntoIterator<Item = String>) -> Result<()> {
        for name in names {
            self.kube
                .within::<Pod>(&sandbox.namespace)
                .delete_opt(&name, &DeleteParams::default().grace_period(0))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn patch_resource(&self, sandbox: &Sandbox, change: Value) -> Result<DynamicObject> {
        patch(&self.kube.sandboxes(&sandbox.namespace), &sandbox.resource, change).await
    }

    /// A Pod and a Service that the Sandbox owns, and a Secret that the Pod owns.
    async fn create_supervisor(&self, sandbox: &Sandbox, resource: &DynamicObject) -> Result<()> {
        let Some(name) = sandbox.supervisor() else { return Ok(()) };
        let (namespace, owners) = (&sandbox.namespace, self.kube.owned_by(resource, false));
        let metadata =
            |name: &str, owners: &Value| json!({ "name": name, "labels": sandbox.labels(), "ownerReferences": owners });

        let containers = json!([{ "name": "supervisor", "image": "simulated" }]);
        let mut pod =
            json!({ "metadata": metadata(&name, &owners), "spec": { "nodeName": NODE, "containers": containers } });
        pod["metadata"]["annotations"] = sandbox.pod_annotations();
        let pod = ensure(&self.kube.within::<Pod>(namespace), pod).await?;

        let service = json!({
            "metadata": metadata(&format!("os-boundary-{}", sandbox.id), &owners),
            "spec": { "clusterIP": "None" },
        });
        ensure(&self.kube.within::<Service>(namespace), service).await?;

        let owner = json!([{ "apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.uid() }]);
        let name = format!("{name}-{}", resource.metadata.generation.unwrap_or_default());
        let secret =
            json!({ "metadata": metadata(&name, &owner), "stringData": { "bootstrap": "simulated-bootstrap-data" } });
        ensure(&self.kube.within::<Secret>(namespace), secret).await.map(drop)
    }
}
