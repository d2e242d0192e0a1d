//! Installs the gateway's Helm chart, with all that it needs in the cluster.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::settings::TOPOLOGY_VARIABLE;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::upstream::chart::{ALLOW_UNAUTHENTICATED, GATEWAY_ID};
use sandbox_harness_core::policy::lane::own_gateway_id;
use sandbox_harness_core::store::lease::Lease;
use serde_json::Value;

use super::chart::Chart;
use super::rendered::Rendered;
use super::values::ChartValues;
use super::{connect, mutual_tls, openshift, test_fixtures};
use crate::lane::cluster::{agent_sandbox, kubeconfig, namespace};
use crate::lane::helm::{Helm, values_flags};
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
    let step = format!("install the chart {}", chart.reference[0]);
    let values = ChartValues::ask(&helm, &chart).with_context(|| format!("could not {step}"))?;
    let (files, rendered) =
        settle_values(lane, &helm, &chart, &values, is_openshift).with_context(|| format!("could not {step}"))?;
    let (layout, secret) = (rendered.layout(&helm.namespace)?, rendered.client_secret());
    lane.update(|record| record.client_secret.clone_from(&secret))?;
    if layout.sandbox_namespace != layout.namespace {
        namespace::ensure(lane, &layout.sandbox_namespace)?;
    }
    if is_openshift && values.needs_privileged_scc() {
        openshift::grant(lane, &layout)?;
    }

    ui::step(&step, || {
        lane.will_undo(TeardownStep::Release(Release::before_install(&cluster, layout.clone())?))?;
        // `install` refuses a name that is in use, and the label says whose the release is.
        let install = helm.waiting(&["install", RELEASE]).args(&chart.reference).args(values_flags(&files));
        let install = install.args([format!("--labels={RUN_LABEL}={}", lane.run)]);
        diagnosis::run_watching_pods(install, lane, &helm.namespace)?;
        test_fixtures::create_pull_secret(lane, &layout)?;
        let secret = secret.as_ref().filter(|_| layout.sandbox_namespace != layout.namespace);
        secret.map_or(Ok(()), |secret| mutual_tls::share_with_sandboxes(lane, secret, &layout))
    })?;

    lane.environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", &layout.sandbox_namespace);
    kubeconfig::use_namespace(lane, &layout.sandbox_namespace)?;
    lane.environment.set(TOPOLOGY_VARIABLE, rendered.topology().unwrap_or_default());
    test_fixtures::export(&mut lane.environment, &chart, &layout);
    control::start_for_chart(lane, &helm.namespace, chart.host_address, plan.faults)
        .map_err(|error| diagnosis::add(error, lane, &helm.namespace))?;
    ui::step("reach the gateway", || {
        connect::connect(lane)?;
        connect::await_answer(lane).map_err(|error| diagnosis::add(error, lane, &helm.namespace))
    })?;
    if secret.is_some() {
        ui::step("confirm that the gateway is closed", || {
            // The second call shows that the first did not fail for some other reason.
            mutual_tls::check_refusal(lane).and_then(|()| connect::await_answer(lane))
        })?;
    }
    test_fixtures::import_profiles(lane, &chart)
}

/// The values files, each overriding those before it, and what the chart makes of them.
fn settle_values(
    lane: &LaneHandle,
    helm: &Helm,
    chart: &Chart,
    values: &ChartValues,
    is_openshift: bool,
) -> Result<(Vec<PathBuf>, Rendered)> {
    let write = |name: &str, values: Value| lane.write(&format!("values/{name}.json"), values.to_string());
    let mut files = vec![write("defaults", values.defaults()?)?];
    if is_openshift {
        ui::say("sandbox-e2e: this is OpenShift, so its overlay applies");
        files.push(lane.write("values/openshift.yaml", include_str!("openshift-values.yaml"))?);
    }
    files.extend(chart.extra_values.iter().cloned());
    files.push(write("overrides", values.overrides(chart)?)?);

    let mut rendered = dry_run(helm, chart, &files)?;
    if rendered.client_secret().is_none() {
        // Without TLS the lane has no credential to show. This follows the defaults, and the user's files follow it.
        files.insert(1, write("plaintext", values.with_only(ALLOW_UNAUTHENTICATED, true)?)?);
    }
    if rendered.needs_own_gateway_id() {
        files.push(write("gateway-id", values.with_only(GATEWAY_ID, own_gateway_id(&lane.run))?)?);
        rendered = dry_run(helm, chart, &files)?;
    }
    Ok((files, rendered))
}

/// Lets Helm merge the values, because the grant and the undo step must be right before the install.
/// Newer charts do not render unless they can ask the cluster which APIs it serves.
fn dry_run(helm: &Helm, chart: &Chart, files: &[PathBuf]) -> Result<Rendered> {
    let install = helm.tool(&["install", "--dry-run=server", "--output=json", RELEASE]);
    let output = install.args(&chart.reference).args(values_flags(files)).run()?;
    // For a chart in a registry, Helm may first print what it has pulled.
    let json = output.lines().find(|line| line.starts_with('{')).context("Helm's dry run printed no JSON")?;
    Rendered::new(serde_json::from_str(json)?)
}
