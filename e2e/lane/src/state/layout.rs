//! Where a release puts things.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicy;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::items;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub namespace: String,
    /// Where sandboxes go in the `shared` workspace mode.
    pub sandbox_namespace: String,
    /// The service account of the sandboxes' Pods.
    pub sandbox_account: String,
    /// `shared`, `managed` or `operator`.
    pub workspace_mode: String,
    /// The gateway labels its managed namespaces with this, and puts it in their names.
    pub gateway_id: String,
    /// The Secrets that the chart's hooks generate. They have no label.
    pub generated_secrets: Vec<String>,
}

impl Layout {
    pub fn is_managed(&self) -> bool {
        self.workspace_mode == "managed"
    }

    /// The labels of the managed namespaces of every gateway with this id.
    pub fn managed_labels(&self) -> BTreeMap<String, String> {
        let labels = [("openshell.ai/managed-by", "openshell"), ("openshell.ai/gateway-id", &self.gateway_id)];
        labels.map(|(key, value)| (key.into(), value.into())).into()
    }

    /// The same as a label selector.
    pub fn managed_selector(&self) -> String {
        Vec::from_iter(self.managed_labels().iter().map(|(key, value)| format!("{key}={value}"))).join(",")
    }
}

/// The namespace of the gateway that made the managed `namespace`, which its NetworkPolicy admits SSH from.
pub fn admitted_by(cluster: &Cluster, namespace: &str) -> sandbox_harness_core::Result<Option<String>> {
    let by_a_gateway = Select::within(namespace).labelled("openshell.ai/managed-by=openshell");
    let first_admitted = |policy: &NetworkPolicy| {
        let rule = items(&policy.spec.as_ref()?.ingress).first()?;
        let selector = items(&rule.from).first()?.namespace_selector.as_ref()?;
        selector.match_labels.as_ref()?.get("kubernetes.io/metadata.name").cloned()
    };
    Ok(cluster.list_typed(&by_a_gateway)?.iter().find_map(first_admitted))
}
