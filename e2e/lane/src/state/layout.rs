//! Where a release puts things.

use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::Kind;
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

    /// The label selector for the managed namespaces of every gateway with this id.
    pub fn managed_selector(&self) -> String {
        format!("openshell.ai/managed-by=openshell,openshell.ai/gateway-id={}", self.gateway_id)
    }
}

/// The namespace of the gateway that made the managed `namespace`, which its NetworkPolicy admits SSH from.
pub fn admitted_by(cluster: &Cluster, namespace: &str) -> sandbox_harness_core::Result<Option<String>> {
    let by_a_gateway = Select::within(namespace).labelled("openshell.ai/managed-by=openshell");
    let policies = cluster.list_whole(Kind::NETWORK_POLICY, &by_a_gateway)?;
    let peer = "/spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name";
    Ok(policies.iter().find_map(|policy| policy.pointer(peer)?.as_str()).map(String::from))
}
