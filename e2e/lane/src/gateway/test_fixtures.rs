//! What OpenShell's own tests expect of a gateway once it is installed.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::error::Complaint;
use sandbox_harness_core::model::upstream::chart::PROFILES;
use serde_json::json;

use super::chart::Chart;
use super::labels::release_labels;
use crate::state::layout::Layout;
use crate::{LaneHandle, RELEASE};
use sandbox_e2e_host::ui;

pub const PULL_SECRET: &str = "OPENSHELL_E2E_KUBE_IMAGE_PULL_SECRET";

/// Sets the variables by which a test finds the release.
pub fn export(environment: &mut Environment, chart: &Chart, layout: &Layout) {
    environment.set("OPENSHELL_E2E_KUBE_NAMESPACE", &layout.namespace);
    environment.set("OPENSHELL_E2E_KUBE_RELEASE", RELEASE);
    environment.set("OPENSHELL_E2E_KUBE_CHART", chart.folder().unwrap_or_else(|| chart.reference[0].clone().into()));
    environment.set("OPENSHELL_E2E_KUBECONFIG", environment.text("KUBECONFIG").unwrap_or_default());
}

/// Makes the pull Secret that the variable names, for a registry that does not exist. One that is there
/// already is used as it is. The lane's own goes with the release.
pub fn create_pull_secret(lane: &LaneHandle, layout: &Layout) -> Result<()> {
    let Some(name) = lane.environment.text(PULL_SECRET) else { return Ok(()) };
    let mut labels = release_labels(lane)?;
    labels.insert("openshell.ai/sandbox-attachable".into(), "true".into());
    let config =
        json!({ "auths": { "registry.example.test": { "username": "e2e-user", "password": "e2e-password" } } });
    let metadata = ObjectMeta {
        name: Some(name),
        namespace: Some(layout.sandbox_namespace.clone()),
        labels: Some(labels),
        ..ObjectMeta::default()
    };
    let secret = Secret {
        metadata,
        type_: Some("kubernetes.io/dockerconfigjson".into()),
        string_data: Some([(".dockerconfigjson".into(), config.to_string())].into()),
        ..Secret::default()
    };
    match lane.cluster()?.create_typed(&secret) {
        Err(error) if error.http_status() == Some(409) => Ok(()),
        created => created.map(drop).context(PULL_SECRET),
    }
}

/// Gives a gateway that has no provider profiles built in those of the checkout that its chart is in.
pub fn import_profiles(lane: &LaneHandle, chart: &Chart) -> Result<()> {
    let (Some(folder), cli) = (chart.example_profiles(), lane.cli()?) else { return Ok(()) };
    match cli.run(["provider", "profile", "export", PROFILES.1]) {
        Err(error) if error.is(Complaint::NotFound) => ui::step("import the checkout's provider profiles", || {
            Ok(cli.run(["provider", "profile", "import", "--global", "--from", &folder.to_string_lossy()]).map(drop)?)
        }),
        built_in => Ok(built_in.map(drop)?),
    }
}
