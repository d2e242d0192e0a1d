//! A warm pool of one: a Sandbox resource with no id and no record, which the next create claims.

use anyhow::Result;
use kube::ResourceExt;
use kube::api::{DynamicObject, PostParams};
use serde_json::json;

use super::{Gateway, ID_LABEL, Sandbox};
use crate::objects::patch;

const POOL_LABEL: &str = "openshell.ai/warm-pool";

impl Gateway {
    /// Leaves a spare beside `sandbox`, unless there is one.
    pub(super) async fn refill_pool(&self, sandbox: &Sandbox) -> Result<()> {
        let pool = (sandbox.behaviour.namespace.clone(), sandbox.workspace.clone());
        if !sandbox.behaviour.warm_pool || self.store().spares.contains_key(&pool) {
            return Ok(());
        }
        let name = format!("warm-{}", uuid::Uuid::new_v4().simple());
        let mut spec = self.kube.mode(true);
        spec["podTemplate"] = json!({ "spec": { "containers": [{ "name": "agent", "image": "simulated" }] } });
        let mut spare = DynamicObject::new(&name, &self.kube.sandbox).data(json!({ "spec": spec }));
        let labels = [("openshell.ai/managed-by", "openshell"), (POOL_LABEL, "simulated")];
        spare.labels_mut().extend(labels.map(|(key, value)| (key.into(), value.into())));
        self.kube.sandboxes(&sandbox.namespace).create(&PostParams::default(), &spare).await?;
        self.store().spares.insert(pool, name);
        Ok(())
    }

    /// If a spare has the name of `wanted`, makes that of it. It keeps its UID and its age.
    pub(super) async fn claim_spare(&self, sandbox: &Sandbox, wanted: &DynamicObject) -> Result<()> {
        let sandboxes = self.kube.sandboxes(&sandbox.namespace);
        let is_spare =
            |found: DynamicObject| found.labels().contains_key(POOL_LABEL) && !found.labels().contains_key(ID_LABEL);
        if sandbox.behaviour.warm_pool && sandboxes.get_opt(&sandbox.resource).await?.is_some_and(is_spare) {
            patch(&sandboxes, &sandbox.resource, json!(wanted)).await?;
        }
        Ok(())
    }
}
