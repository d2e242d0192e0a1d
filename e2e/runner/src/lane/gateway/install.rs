//! Installs the gateway's Helm chart, with all that it needs in the cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::lane::own_gateway_id;
use sandbox_harness_core::store::lease::Lease;
use serde_json::{Value, json};

use super::chart::Chart;
use super::{connect, mutual_tls, openshift};
use crate::lane::cluster::{agent_sandbox, kubeconfig, namespace};
use crate::lane::helm::{Helm, values_flags};
use crate::lane::state::layout::{Layout, client_secret};
use crate::lane::state::{Release, in_cluster};
use crate::lane::{ClusterSource, LaneHandle, Plan, RELEASE, RUN_LABEL, TeardownStep, control, diagnosis};
use crate::sys::ui;

pub fn install(lane: &mut LaneHandle, plan: &Plan) -> Result<()> {
    let (cluster, settings) = (lane.cluster()?, lane.settings()?);
    let helm = Helm::of(lane, &settings.namespace)?;
    let mut chart = Chart::new(&lane.environment, &lane.cli()?.version()?)?;
    if let ClusterSource::Created(provider) = plan.cluster {
        provider.load_images(lane, &[chart.images(), Vec::from_iter(settings.image)].concat())?;
        if chart.host_address.is_none() {
            let warn = |error: &anyhow::Error| {
                ui::warn(format_args!(
                    "sandboxes cannot reach this machine; set OPENSHELL_E2E_HOST_GATEWAY_IP: {error:#}"
                ));
            };
            chart.host_address = provider.host_address(lane).inspect_err(warn).ok().map(Into::into);
        }
    }
    chart
        .host_address
        .iter()
        .for_each(|address| lane.environment.set("OPENSHELL_E2E_HOST_GATEWAY_IP", address.to_string()));

    // The namespace comes first, because it holds the record of everything that follows.
    namespace::ensure(lane, &helm.namespace)?;
    if !lane.is_disposable() {
        // The lane outlasts the Lease of the run that sets it up, so it has one under another id.
        let (lease, duration) = (RunId::random(), Lease::configured_duration(&lane.environment)?);
        lane.will_undo(TeardownStep::ClusterRecord { lease: lease.clone() })?;
        lane.renewal = in_cluster::create(cluster.clone(), &lane.record(), &lease, duration)?;
    }
    agent_sandbox::ensure(lane, plan.api)?;

    let is_openshift = openshift::is_openshift(&cluster)?;
    let mut files = values_files(lane, &chart, is_openshift)?;
    let step = format!("install the chart {}", chart.reference[0]);
    let rendered = dry_run(&helm, &chart, &files).with_context(|| format!("could not {step}"))?;
    let (layout, secret) = (Layout::read(&rendered, &helm.namespace, &lane.run), client_secret(&rendered));
    lane.update(|record| record.client_secret.clone_from(&secret))?;
    if secret.is_none() {
        // Without TLS the lane has no credential to show. This follows the defaults, and the user's files follow it.
        let values = json!({ "server": { "auth": { "allowUnauthenticatedUsers": true } } });
        files.insert(1, lane.write("values/plaintext.json", values.to_string())?);
    }
    if layout.gateway_id == own_gateway_id(&lane.run) {
        let values = json!({ "server": { "sandboxJwt": { "gatewayId": layout.gateway_id } } });
        files.push(lane.write("values/gateway-id.json", values.to_string())?);
    }
    if layout.sandbox_namespace != layout.namespace {
        namespace::ensure(lane, &layout.sandbox_namespace)?;
    }
    if is_openshift && chart.needs_privileged_scc() {
        openshift::grant(lane, &layout)?;
    }

    ui::step(&step, || {
        lane.will_undo(TeardownStep::Release(Release::before_install(&cluster, layout.clone())?))?;
        // `install` refuses a name that is in use, and the label says whose the release is.
        let install = helm.waiting(&["install", RELEASE]).args(&chart.reference).args(values_flags(&files));
        let install = install.args([format!("--labels={RUN_LABEL}={}", lane.run)]);
        diagnosis::run_watching_pods(install, lane, &helm.namespace)?;
        let secret = secret.as_ref().filter(|_| layout.sandbox_namespace != layout.namespace);
        secret.map_or(Ok(()), |secret| mutual_tls::share_with_sandboxes(lane, secret, &layout))
    })?;

    lane.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &layout.sandbox_namespace);
    kubeconfig::use_namespace(lane, &layout.sandbox_namespace)?;
    control::start_for_chart(lane, &helm.namespace, chart.host_address, plan.faults)
        .map_err(|error| diagnosis::add(error, lane, &helm.namespace))?;
    ui::step("reach the gateway", || {
        connect::connect(lane)?;
        connect::await_answer(lane).map_err(|error| diagnosis::add(error, lane, &helm.namespace))
    })?;
    if secret.is_none() {
        return Ok(());
    }
    ui::step("confirm that the gateway is closed", || {
        // The second call shows that the first did not fail for some other reason.
        mutual_tls::check_refusal(lane).and_then(|()| connect::await_answer(lane))
    })
}

/// The values files, each overriding those before it.
fn values_files(lane: &LaneHandle, chart: &Chart, is_openshift: bool) -> Result<Vec<PathBuf>> {
    let mut files = vec![lane.write("values/defaults.json", chart.defaults().to_string())?];
    if is_openshift {
        ui::say("sandbox-e2e: this is OpenShift, so its overlay applies");
        files.push(lane.write("values/openshift.yaml", include_str!("openshift-values.yaml"))?);
    }
    files.extend(chart.extra_values.iter().cloned());
    files.push(lane.write("values/overrides.json", chart.overrides().to_string())?);
    Ok(files)
}

/// Lets Helm merge the values, because the grant and the undo step must be right before the install.
/// Newer charts do not render unless they can ask the cluster which APIs it serves.
fn dry_run(helm: &Helm, chart: &Chart, files: &[PathBuf]) -> Result<Value> {
    let install = helm.tool(&["install", "--dry-run=server", "--output=json", RELEASE]);
    let output = install.args(&chart.reference).args(values_flags(files)).run()?;
    // For a chart in a registry, Helm may first print what it has pulled.
    let json = output.lines().find(|line| line.starts_with('{')).context("Helm's dry run printed no JSON")?;
    Ok(serde_json::from_str(json)?)
}
