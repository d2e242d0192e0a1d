//! Where a release will put things, read from a dry run of its install.

use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::policy::lane::own_gateway_id;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lane::RELEASE;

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
    /// `dry_run` is the JSON of `helm install --dry-run`.
    pub fn read(dry_run: &Value, namespace: &str, run: &RunId) -> Self {
        let text = |path| text(dry_run, path);
        let is_off = |path| value(dry_run, path) == Some(&Value::Bool(false));

        let workspace_mode = text("/server/drivers/kubernetes/workspaceMode").unwrap_or("shared".into());
        // OpenShell's own tests expect the usual id. But without the NetworkPolicy that names its gateway,
        // only an id of this run's tells a managed namespace from one of another gateway.
        let needs_own_id = workspace_mode == "managed" && is_off("/networkPolicy/enabled");
        let account =
            if is_off("/sandboxServiceAccount/create") { "default".into() } else { format!("{RELEASE}-sandbox") };
        let hooks = dry_run["hooks"].as_array().into_iter().flatten().filter_map(|hook| hook["manifest"].as_str());
        let secrets = hooks.flat_map(str::split_whitespace).filter_map(|word| word.split_once("-secret-name="));
        Self {
            namespace: namespace.into(),
            sandbox_namespace: text("/server/sandboxNamespace").unwrap_or(namespace.into()),
            sandbox_account: text("/sandboxServiceAccount/name").unwrap_or(account),
            gateway_id: text("/server/sandboxJwt/gatewayId")
                .unwrap_or_else(|| if needs_own_id { own_gateway_id(run) } else { RELEASE.into() }),
            generated_secrets: secrets.map(|(_, name)| name.into()).collect(),
            workspace_mode,
        }
    }

    pub fn is_managed(&self) -> bool {
        self.workspace_mode == "managed"
    }

    /// The label selector for the managed namespaces of every gateway with this id.
    pub fn managed_selector(&self) -> String {
        format!("openshell.ai/managed-by=openshell,openshell.ai/gateway-id={}", self.gateway_id)
    }
}

/// The namespace of the gateway that made the managed `namespace`, which its NetworkPolicy admits SSH from.
pub fn admitted_by(cluster: &Cluster, namespace: &str) -> sandbox_harness::Result<Option<String>> {
    let by_a_gateway = Select::within(namespace).labelled("openshell.ai/managed-by=openshell");
    let policies = cluster.list_whole(Kind::NETWORK_POLICY, &by_a_gateway)?;
    let peer = "/spec/ingress/0/from/0/namespaceSelector/matchLabels/kubernetes.io~1metadata.name";
    Ok(policies.iter().find_map(|policy| policy.pointer(peer)?.as_str()).map(String::from))
}

/// The Secret with the client certificate, or `None` if the values ask for plaintext.
pub fn client_secret(dry_run: &Value) -> Option<String> {
    // To a template, any text is true.
    let path = "/server/disableTls";
    let is_plaintext = value(dry_run, path) == Some(&Value::Bool(true)) || text(dry_run, path).is_some();
    (!is_plaintext).then(|| text(dry_run, "/server/tls/clientTlsSecretName").unwrap_or(format!("{RELEASE}-client-tls")))
}

/// The given values come first, then the chart's own.
fn value<'a>(dry_run: &'a Value, path: &str) -> Option<&'a Value> {
    dry_run["config"].pointer(path).or(dry_run["chart"]["values"].pointer(path))
}

fn text(dry_run: &Value, path: &str) -> Option<String> {
    value(dry_run, path).and_then(Value::as_str).filter(|text| !text.is_empty()).map(String::from)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(config: Value) -> Layout {
        let values = json!({ "server": { "sandboxNamespace": "" }, "sandboxServiceAccount": { "create": true } });
        let hooks = json!([{ "manifest": "args:\n - generate-certs\n - --jwt-secret-name=openshell-jwt-keys\n" }]);
        Layout::read(
            &json!({ "config": config, "chart": { "values": values }, "hooks": hooks }),
            "gw",
            &"4k2p9x".parse().unwrap(),
        )
    }

    #[test]
    fn the_sandboxes_account_follows_the_values() {
        let account = |config| {
            let layout = read(config);
            format!("{}:{}", layout.sandbox_namespace, layout.sandbox_account)
        };
        assert_eq!(account(json!({})), "gw:openshell-sandbox");
        assert_eq!(account(json!({ "server": { "sandboxNamespace": "boxes" } })), "boxes:openshell-sandbox");
        assert_eq!(account(json!({ "sandboxServiceAccount": { "name": "mine" } })), "gw:mine");
        assert_eq!(account(json!({ "sandboxServiceAccount": { "create": false } })), "gw:default");
        assert_eq!(read(json!({})).generated_secrets, ["openshell-jwt-keys"]);
    }

    #[test]
    fn the_gateway_gets_an_id_of_its_own_only_where_nothing_else_marks_its_namespaces() {
        let id = |policy: bool, chosen: &str| {
            let server = json!({
                "drivers": { "kubernetes": { "workspaceMode": "managed" } },
                "sandboxJwt": { "gatewayId": chosen },
            });
            read(json!({ "server": server, "networkPolicy": { "enabled": policy } })).gateway_id
        };
        assert_eq!([id(true, ""), id(false, ""), id(false, "mine")], ["openshell", "e2e-4k2p9x", "mine"]);
    }
}
