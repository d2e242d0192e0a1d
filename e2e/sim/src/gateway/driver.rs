//! The gateway's requests to Kubernetes. Each can safely be sent twice.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, PostParams, Preconditions};
use serde_json::{Value, json};

use super::{Gateway, ID_LABEL, Sandbox};
use crate::Behaviour;
use crate::grpc::Status;
use crate::objects::{
    ID_ANNOTATION, INTERCEPT_ANNOTATION, LINGER_ANNOTATION, NODE, api_status, ensure, is_suspended, patch,
};

/// The fence, in OpenShell's word: a NetworkPolicy for the whole namespace, which no Sandbox owns.
pub(super) const FENCE: &str = "openshell-sandbox-workloads";

const BOOTSTRAP_PHASE: &str = "openshell.ai/sandbox-runtime-bootstrap-phase";
const BINDING: &str = "openshell.ai/sandbox-runtime-network-policy-uid";

/// How many conflicts a patch may meet before it is left to the reconciler.
const PATCH_TRIES: usize = 5;

/// A new resource is `preparing` until the gateway releases it, by recording the UID of its fence.
pub(super) fn is_preparing(resource: &DynamicObject) -> bool {
    resource.annotations().get(BOOTSTRAP_PHASE).is_some_and(|phase| phase == "preparing")
}

/// The UID of the fence that was recorded when the resource was released.
pub(super) fn binding(resource: &DynamicObject) -> Option<&String> {
    resource.annotations().get(BINDING)
}

pub(super) fn fence_spec() -> Value {
    json!({ "podSelector": { "matchLabels": { "openshell.ai/component": "workload" } }, "policyTypes": ["Egress"] })
}

fn gateway_labels(behaviour: &Behaviour) -> Value {
    json!({ "openshell.ai/managed-by": "openshell", "openshell.ai/gateway-id": behaviour.namespace })
}

fn only(object: &impl ResourceExt) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None })
}

impl Sandbox {
    /// Since 0.1 the supervisor has a Pod of its own.
    pub(super) fn supervisor(&self) -> Option<String> {
        self.behaviour.modern.then(|| format!("os-supervisor-{}", self.id))
    }

    fn labels(&self) -> Value {
        let mut labels = gateway_labels(&self.behaviour);
        labels[ID_LABEL] = json!(self.id);
        labels
    }

    fn linger(&self) -> String {
        humantime::format_duration(self.behaviour.faults.pod_lingers).to_string()
    }
}

impl Gateway {
    /// Reads the sandbox's resource, and updates the record from it. Another sandbox's of that name does not count.
    pub(super) async fn read_resource(&self, sandbox: &Sandbox) -> Result<Option<DynamicObject>> {
        let found = self.kube.sandboxes(&sandbox.namespace).get_opt(&sandbox.resource).await?;
        let ours = found.filter(|resource| resource.labels().get(ID_LABEL) == Some(&sandbox.id));
        Ok(ours.inspect(|resource| sandbox.observe(resource)))
    }

    pub(super) async fn ensure_fence(&self, sandbox: &Sandbox) -> Result<NetworkPolicy> {
        let fence = json!({ "metadata": { "name": FENCE }, "spec": fence_spec() });
        ensure(&self.kube.within(&sandbox.namespace), fence).await
    }

    /// Creates the resource in its `preparing` phase, and returns it with its fence.
    pub(super) async fn create_resource(&self, sandbox: &Sandbox) -> Result<(DynamicObject, NetworkPolicy)> {
        if sandbox.behaviour.managed {
            let metadata = json!({ "name": sandbox.namespace, "labels": gateway_labels(&sandbox.behaviour) });
            ensure(&Api::<Namespace>::all(self.kube.client.clone()), json!({ "metadata": metadata })).await?;
        }
        let fence = self.ensure_fence(sandbox).await?;
        let sandboxes = self.kube.sandboxes(&sandbox.namespace);
        let resource = self.new_resource(sandbox)?;
        self.claim_spare(sandbox, &resource).await?;
        match sandboxes.create(&PostParams::default(), &resource).await {
            // It was a spare, or an earlier try, whose answer was lost, has made it.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                Ok((self.read_resource(sandbox).await?.ok_or(kube::Error::Api(status))?, fence))
            }
            created => Ok((created?, fence)),
        }
    }

    fn new_resource(&self, sandbox: &Sandbox) -> Result<DynamicObject> {
        let mut labels = sandbox.labels();
        labels["openshell.ai/sandbox-name"] = json!(sandbox.name);
        labels["openshell.ai/sandbox-workspace"] = json!(sandbox.workspace);
        let env: Vec<_> =
            sandbox.spec.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        let image = sandbox.spec.image.as_deref().unwrap_or("simulated");
        let mut spec = self.kube.mode(false);
        spec["podTemplate"] = json!({
            "metadata": { "annotations": {
                ID_ANNOTATION: sandbox.id,
                LINGER_ANNOTATION: sandbox.linger(),
                INTERCEPT_ANNOTATION: sandbox.behaviour.modern.to_string(),
            } },
            "spec": { "containers": [{ "name": "agent", "image": image, "command": sandbox.spec.command, "env": env }] },
        });
        spec["volumeClaimTemplates"] = json!([{
            "metadata": { "name": "workspace" },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
        }]);
        let mut resource = DynamicObject::new(&sandbox.resource, &self.kube.sandbox).data(json!({ "spec": spec }));
        resource.metadata.labels = serde_json::from_value(labels)?;
        resource.annotations_mut().insert(BOOTSTRAP_PHASE.into(), "preparing".into());
        Ok(resource)
    }

    /// Ends `preparing`.
    pub(super) async fn release(
        &self,
        sandbox: &Sandbox,
        resource: &DynamicObject,
        fence: &NetworkPolicy,
    ) -> Result<()> {
        let annotations = json!({ BOOTSTRAP_PHASE: "released", BINDING: fence.uid() });
        let release = json!({ "metadata": { "uid": resource.uid(), "annotations": annotations } });
        sandbox.observe(&patch(&self.kube.sandboxes(&sandbox.namespace), &sandbox.resource, release).await?);
        Ok(())
    }

    /// The patch carries the `resourceVersion`, so that one which arrives late cannot undo a later one.
    pub(super) async fn set_suspended(
        &self,
        sandbox: &Sandbox,
        mut resource: DynamicObject,
        suspended: bool,
    ) -> Result<DynamicObject> {
        for _ in 0..PATCH_TRIES {
            if is_suspended(&resource) == suspended {
                return Ok(resource);
            }
            let metadata = json!({ "resourceVersion": resource.resource_version() });
            let change = json!({ "metadata": metadata, "spec": self.kube.mode(suspended) });
            match patch(&self.kube.sandboxes(&sandbox.namespace), &sandbox.resource, change).await {
                Err(error) if api_status(&error).is_some_and(|status| status.is_conflict()) => {
                    resource = self.read_resource(sandbox).await?.ok_or(error)?;
                }
                patched => return patched.inspect(|resource| sandbox.observe(resource)),
            }
        }
        bail!("the resource changed under each of {PATCH_TRIES} patches")
    }

    pub(super) async fn delete_resource(&self, sandbox: &Sandbox, resource: &DynamicObject) -> Result<()> {
        if resource.metadata.deletion_timestamp.is_none() {
            self.kube.sandboxes(&sandbox.namespace).delete_opt(&sandbox.resource, &only(resource)).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_managed_namespace(&self, behaviour: &Behaviour, workspace: &str) -> Result<()> {
        let namespaces = Api::<Namespace>::all(self.kube.client.clone());
        let deleted = namespaces.delete_opt(&behaviour.managed_namespace(workspace), &DeleteParams::default()).await;
        let failed =
            |error| Status::Internal.error(format_args!("delete workspace platform resources failed: {error}"));
        deleted.map(drop).map_err(failed)
    }

    pub(super) async fn read_pod(&self, sandbox: &Sandbox, name: &str) -> Result<Option<Pod>> {
        Ok(self.kube.within(&sandbox.namespace).get_opt(name).await?)
    }

    pub(super) async fn delete_supervisor(&self, sandbox: &Sandbox) -> Result<()> {
        if let Some(name) = sandbox.supervisor()
            && let Some(pod) = self.read_pod(sandbox, &name).await?
        {
            self.delete_pod(&pod).await?;
        }
        Ok(())
    }

    /// Deletes `pod` at once, and no later Pod of its name.
    pub(super) async fn delete_pod(&self, pod: &Pod) -> Result<()> {
        let pods = self.kube.within::<Pod>(&pod.namespace().unwrap_or_default());
        Ok(pods.delete_opt(&pod.name_any(), &only(pod).grace_period(0)).await.map(drop)?)
    }

    /// For 0.1: a Pod and a Service that the Sandbox owns, and a Secret that the Pod owns.
    pub(super) async fn create_supervisor(&self, sandbox: &Sandbox, resource: &DynamicObject) -> Result<()> {
        let Some(name) = sandbox.supervisor() else { return Ok(()) };
        let (namespace, owners) = (&sandbox.namespace, self.kube.owned_by(resource, false));
        let metadata =
            |name: &str, owners: &Value| json!({ "name": name, "labels": sandbox.labels(), "ownerReferences": owners });

        let containers = json!([{ "name": "supervisor", "image": "simulated" }]);
        let mut pod =
            json!({ "metadata": metadata(&name, &owners), "spec": { "nodeName": NODE, "containers": containers } });
        pod["metadata"]["annotations"] = json!({ LINGER_ANNOTATION: sandbox.linger() });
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
