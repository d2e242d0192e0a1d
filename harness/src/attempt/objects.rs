//! Reading a tracked sandbox's Kubernetes objects in full.

use serde_json::Value;

use super::sandbox::TrackedSandbox;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::{Error, Result};

impl TrackedSandbox {
    /// The Sandbox resource, or `None` if there is none now.
    pub(crate) fn resource(&self, deadline: Deadline) -> Result<Option<Value>> {
        let cluster = self.context.cluster()?.by(deadline);
        match self.context.process.backends.resource(&mut self.claim(), deadline).known()? {
            Some(resource) => read_whole(&cluster, &resource),
            None => Ok(None),
        }
    }

    /// The Pods that `resource` owns.
    pub(crate) fn pods(&self, resource: &Value, deadline: Deadline) -> Result<Vec<Value>> {
        let cluster = self.context.cluster()?.by(deadline);
        let metadata = &resource["metadata"];
        let mut pods = cluster.list(Kind::POD, &Select::within(metadata["namespace"].as_str().unwrap_or_default()))?;
        pods.retain(|pod| pod.owner_references.iter().any(|owner| metadata["uid"] == owner.uid));
        pods.iter().filter_map(|pod| read_whole(&cluster, pod).transpose()).collect()
    }
}

impl super::context::Context {
    /// The cluster, for a call that cannot do without one.
    pub(crate) fn cluster(&self) -> Result<&Cluster> {
        self.process.backends.cluster.as_ref().ok_or_else(|| Error::Setting {
            name: "OPENSHELL_E2E_KUBE_CONTEXT",
            problem: "not set, and this call needs Kubernetes; set it to the context of the gateway's cluster".into(),
        })
    }
}

fn read_whole(cluster: &Cluster, object: &Object) -> Result<Option<Value>> {
    let select = Select::within(object.namespace.as_deref().unwrap_or_default()).named(&object.name);
    let found =
        cluster.list_whole(object.kind, &select)?.into_iter().find(|whole| whole["metadata"]["uid"] == object.uid);
    // The items of a list leave these two out.
    Ok(found.map(|mut whole| {
        whole["apiVersion"] = object.kind.api_version.into();
        whole["kind"] = object.kind.name.into();
        whole
    }))
}
