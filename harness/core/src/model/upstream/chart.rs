//! Where each release's Helm chart is published, takes each setting, and writes it for the gateway.
//!
//! Keys are JSON pointers, newest first. A lane uses the first of each list that its chart has.

use serde_json::Value;

/// The spellings of one setting.
pub type Keys = &'static [&'static str];

/// The first of `keys` that `tree` has, with its value.
pub fn first(tree: &Value, keys: Keys) -> Option<(&'static str, &Value)> {
    keys.iter().find_map(|key| Some((*key, tree.pointer(key)?)))
}

/// `keys` as a values file would spell them: `a.b or c.d`.
pub fn spelled(keys: Keys) -> String {
    Vec::from_iter(keys.iter().map(|key| key[1..].replace('/', "."))).join(" or ")
}

/// Where releases are published, each from that version on.
pub const HOMES: [Home; 2] = [
    Home { since: [0, 1, 10], chart: "oci://quay.io/ai-openshell/charts/openshell", images: "quay.io/ai-openshell" },
    Home { since: [0, 0, 0], chart: "oci://ghcr.io/nvidia/openshell/helm-chart", images: "ghcr.io/nvidia/openshell" },
];

/// The version under which the chart of the main branch is published.
pub const NIGHTLY: &str = "0.0.0-dev";

#[derive(Debug)]
pub struct Home {
    pub since: [u64; 3],
    pub chart: &'static str,
    pub images: &'static str,
}

/// An image of the release.
pub struct Image {
    /// The last part of its repository.
    pub name: &'static str,
    /// The variable that names it in full, as in OpenShell's own lane.
    pub variable: &'static str,
    pub keys: Keys,
}

pub const IMAGES: [Image; 3] = [
    Image { name: "gateway", variable: "GATEWAY_IMAGE", keys: &["/gateway/image", "/image"] },
    Image { name: "supervisor", variable: "SUPERVISOR_IMAGE", keys: &["/supervisor/image"] },
    Image { name: "sandbox", variable: "SANDBOX_IMAGE", keys: SANDBOX_RUNTIME },
];

/// A chart that has this runs sandboxes with no privileges. From 0.1.3, its gateway also takes a client certificate
/// for a login.
pub const SANDBOX_RUNTIME: Keys = &["/sandboxRuntime/image"];

pub const PULL_POLICIES: [Keys; 2] = [
    &["/global/image/pullPolicy", "/supervisor/image/pullPolicy"],
    &["/sandbox/image/pullPolicy", "/server/sandboxImagePullPolicy"],
];
pub const DISABLE_TLS: Keys = &["/gateway/disableTls", "/server/disableTls"];
pub const ALLOW_UNAUTHENTICATED: Keys =
    &["/gateway/auth/allowUnauthenticatedUsers", "/server/auth/allowUnauthenticatedUsers"];
pub const TELEMETRY: Keys = &["/gateway/telemetryEnabled", "/server/telemetryEnabled"];
pub const HOST_ADDRESS: Keys = &["/server/hostGatewayIP"];
pub const CERTIFICATE_NAMES: Keys = &["/pkiInitJob/serverDnsNames"];
pub const GATEWAY_ID: Keys = &["/server/sandboxJwt/gatewayId"];
pub const NETWORK_POLICIES: Keys = &["/networkPolicy/enabled"];
pub const REPLICAS: Keys = &["/replicaCount"];
pub const WORKLOAD: Keys = &["/workload/kind"];
pub const DATABASE_SECRET: Keys = &["/server/externalDbSecret"];
pub const DATABASE_URL: Keys = &["/server/dbUrl"];
pub const FENCE_IS_ENFORCED: Keys = &["/supervisor/sandboxRuntime/networkPolicyEnforced"];

/// The settings that every chart is expected to have. `doctor --live` looks for each.
pub const EXPECTED: [Keys; 15] = [
    IMAGES[0].keys,
    IMAGES[1].keys,
    PULL_POLICIES[0],
    PULL_POLICIES[1],
    DISABLE_TLS,
    ALLOW_UNAUTHENTICATED,
    TELEMETRY,
    HOST_ADDRESS,
    CERTIFICATE_NAMES,
    GATEWAY_ID,
    NETWORK_POLICIES,
    REPLICAS,
    WORKLOAD,
    DATABASE_SECRET,
    DATABASE_URL,
];

/// The gateway's two ports, by the names that its container gives them.
pub const GRPC_PORT: &str = "grpc";
pub const HEALTH_PORT: &str = "health";

/// The `app.kubernetes.io/name` of each Pod that an install waits for.
pub const POD_NAMES: [&str; 3] = ["openshell", "openshell-certgen", "openshell-supervisor"];

/// The example provider profiles of a checkout, seen from its chart, and one that is always among them.
pub const PROFILES: (&str, &str) = ("../../../providers", "github");

/// Of the gateways on one external database, only the holder of a lease there watches and reconciles.
pub mod election {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::Pod;

    use crate::model::fields::items;
    use crate::model::pod::containers;

    /// What the new holder logs.
    pub const WON: &str = "acquired reconciler lease";

    /// A lease that was not released lasts 30 s, and the others try for it every 5 s.
    pub const LONGEST: Duration = Duration::from_secs(40);

    /// Whether this Pod of the gateway takes part.
    pub fn is_candidate(pod: &Pod) -> bool {
        let variables = containers(pod).first().map(|gateway| items(&gateway.env)).unwrap_or_default();
        variables.iter().any(|variable| variable.name == "OPENSHELL_DB_URL")
    }
}

/// Keys in the gateway's own configuration, as the chart renders it from all the values.
pub mod config {
    use super::Keys;

    /// Its key in a ConfigMap.
    pub const FILE: &str = "gateway.toml";

    pub const NAMESPACE: Keys = &["/openshell/drivers/kubernetes/namespace", "/openshell/gateway/sandbox_namespace"];
    pub const ACCOUNT: Keys = &["/openshell/drivers/kubernetes/service_account_name"];
    pub const WORKSPACE_MODE: Keys = &["/openshell/drivers/kubernetes/workspace_mode"];
    pub const GATEWAY_ID: Keys = &["/openshell/drivers/kubernetes/gateway_id"];
    pub const TOPOLOGY: Keys = &["/openshell/drivers/kubernetes/topology"];
    pub const DISABLE_TLS: Keys = &["/openshell/gateway/disable_tls"];
    pub const CLIENT_SECRET: Keys =
        &["/openshell/drivers/kubernetes/client_tls_secret_name", "/openshell/gateway/client_tls_secret_name"];
}
