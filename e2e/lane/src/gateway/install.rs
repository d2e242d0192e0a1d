//! Installs the gateway's Helm chart, with all that it needs in the cluster.

use std::fs;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use sandbox_e2e_host::ui;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::TOPOLOGY_VARIABLE;
use sandbox_harness_core::model::faults::protocol::{INSTALLED_FILE, RELAY_VARIABLE, UPGRADE_FILE};
use sandbox_harness_core::model::names::RunId;

use super::chart::Chart;
use super::values::ChartValues;
use super::{chart_install, connect, database, login, mutual_tls, openshift, reroute, route, test_fixtures};
use crate::cluster::{agent_sandbox, host_address, kubeconfig, namespace};
use crate::control::{ChartGateway, GatewayControl, Interposing};
use crate::helm::Helm;
use crate::relay::{self, Place, Relay};
use crate::rendered::{ChartInstall, Database, ReleaseFacts};
use crate::state::{Release, in_cluster};
use crate::{CONTROL_FOLDER, ClusterSource, LaneHandle, Plan, RELEASE, RUN_LABEL, TeardownStep, diagnosis, leftovers};

pub const FURTHER_IMAGES: [&str; 2] = ["OPENSHELL_TEST_PYTHON_IMAGE", "SANDBOX_E2E_LOAD_IMAGES"];

/// The folder of the values that the release is installed with.
const VALUES: &str = "values";

pub fn install(lane: &mut LaneHandle, plan: &Plan) -> Result<()> {
    let (cluster, settings, version) = (lane.cluster()?, lane.settings(), lane.cli()?.version()?);
    let helm = lane.helm(&settings.namespace)?;
    let mut charts = Chart::with_upgrade(&lane.environment, &version)?;
    if let ClusterSource::Created(provider) = plan.cluster {
        let database = plan.replicas.map(|_| database::image(&lane.environment));
        let images = charts
            .iter()
            .flat_map(Chart::images)
            .chain(settings.image)
            .chain(database)
            .chain(further_images(&lane.environment));
        provider.load_images(lane, &Vec::from_iter(images))?;
        let address = charts[0].host_address.map_or_else(|| host_address::find(lane, provider), |set| Ok(Some(set)))?;
        charts.iter_mut().for_each(|chart| chart.host_address = address);
    }
    if let Some(address) = charts[0].host_address {
        lane.environment.set("OPENSHELL_E2E_HOST_GATEWAY_IP", address.to_string());
    }

    // The namespace comes first, because it holds the record of everything that follows.
    namespace::ensure(lane, &helm.namespace)?;
    if !lane.is_disposable() {
        // The lane outlasts the Lease of the run that sets it up, so it has one under another id.
        let (lease, duration) = (RunId::random(), lane.config.lease_duration);
        lane.will_undo(TeardownStep::ClusterRecord { lease: lease.clone() })?;
        lane.renewal = in_cluster::create(cluster.clone(), &lane.record(), &lease, duration)?;
    }
    agent_sandbox::ensure(lane, plan.api)?;

    let is_openshift = openshift::is_openshift(&cluster)?;
    if is_openshift {
        ui::say("sandbox-e2e: this is OpenShift, so its overlay applies");
        let host = route::future_host(lane, &helm)?;
        charts.iter_mut().for_each(|chart| chart.route_host.clone_from(&host));
    }
    if charts[0].host_address.is_none() {
        let address = start_relay(lane, &helm.namespace, is_openshift)?;
        charts.iter_mut().for_each(|chart| chart.host_address = address);
    }
    let chart = &charts[0];
    let step = format!("install the chart {}", chart.reference[0]);
    let mut installed =
        chart_install::settle(lane, &helm, chart, VALUES, is_openshift).with_context(|| format!("could not {step}"))?;
    let upgrade = charts.get(1).map(|to| settle_upgrade(lane, &helm, to, &mut installed, is_openshift)).transpose()?;
    let ReleaseFacts { layout, client_secret: secret, database } = &installed.facts;
    let has_own_database = *database == Database::InSecret(database::name(&lane.run));
    let has_users_database = !has_own_database && *database != Database::Embedded;
    lane.update(|record| (record.client_secret, record.has_users_database) = (secret.clone(), has_users_database))?;
    if layout.sandbox_namespace != layout.namespace {
        namespace::ensure(lane, &layout.sandbox_namespace)?;
    }
    lane.relay.iter().try_for_each(|relay| relay.admit(layout))?;
    if is_openshift && installed.needs_privileged_scc {
        openshift::grant(lane, layout)?;
    }
    if has_own_database {
        ui::step("start PostgreSQL", || database::start(lane, &helm, is_openshift))?;
    }

    ui::step(&step, || {
        let release = Release::before_install(&cluster, layout.clone())?;
        lane.will_undo(TeardownStep::Release(release.clone()))?;
        install_release(lane, &helm, &installed)?;
        if secret.is_some() && installed.expects_certificate_login {
            settle_login(lane, &helm, chart, &installed, &release)?;
        }
        test_fixtures::create_pull_secret(lane, layout)?;
        let secret = secret.as_ref().filter(|_| layout.sandbox_namespace != layout.namespace);
        secret.map_or(Ok(()), |secret| mutual_tls::share_with_sandboxes(lane, secret, layout))
    })?;

    lane.use_namespace(&layout.sandbox_namespace);
    kubeconfig::use_namespace(lane, &layout.sandbox_namespace)?;
    lane.environment.set(TOPOLOGY_VARIABLE, installed.topology.as_deref().unwrap_or_default());
    test_fixtures::export(&mut lane.environment, chart, layout);
    take_control(lane, &helm, chart.host_address, &installed, upgrade.as_ref())
        .map_err(|error| diagnosis::add(error, &helm))?;
    ui::step("reach the gateway", || {
        connect::connect(lane)?;
        connect::await_answer(lane).map_err(|error| diagnosis::add(error, &helm))
    })?;
    if secret.is_some() {
        ui::step("confirm that the gateway is closed", || {
            // The second call shows that the first did not fail for some other reason.
            mutual_tls::check_refusal(lane).and_then(|_| connect::await_answer(lane))
        })?;
        chart.route_host.iter().try_for_each(|host| route::open(lane, &helm, host))?;
    }
    if has_users_database { Ok(()) } else { test_fixtures::import_profiles(lane, chart) }
}

/// `install` refuses a name that is in use, and the label says whose the release is.
fn install_release(lane: &LaneHandle, helm: &Helm, chart: &ChartInstall) -> Result<()> {
    let install = helm.waiting(&["install", RELEASE]).args(&chart.arguments);
    diagnosis::run_watching_pods(install.args([format!("--labels={RUN_LABEL}={}", lane.run)]), helm)
}

/// Installs the release again if its gateway does not take the certificate for a login. An upgrade would not do,
/// because the lane takes the first revision for the one that it installed.
fn settle_login(
    lane: &mut LaneHandle,
    helm: &Helm,
    chart: &Chart,
    installed: &ChartInstall,
    release: &Release,
) -> Result<()> {
    if !login::must_be_waived(lane).map_err(|error| diagnosis::add(error, helm))? {
        return Ok(());
    }
    ui::say("sandbox-e2e: this gateway demands a certificate but takes none for a login, so it is installed again");
    login::waive(lane, &ChartValues::ask(helm, chart)?, VALUES)?;
    // What `helm uninstall` leaves must go too. It would be older than the next release, and so not count as its part.
    release.uninstall(lane)?;
    connect::forget_certificate(lane)?;
    install_release(lane, helm, installed)
}

/// The images that tests name themselves. OpenShell's conformance program reads the first variable.
fn further_images(environment: &Environment) -> Vec<String> {
    let named = FURTHER_IMAGES.into_iter().filter_map(|name| environment.text(name));
    Vec::from_iter(named)
        .join(" ")
        .split([' ', ',', '\n'])
        .filter(|image| !image.is_empty())
        .map(String::from)
        .collect()
}

/// Returns the relay's address, if it has started.
fn start_relay(lane: &mut LaneHandle, namespace: &str, is_openshift: bool) -> Result<Option<IpAddr>> {
    let (Some(image), name) = (relay::image(&lane.environment), relay::name(&lane.run)) else { return Ok(None) };
    let place = Place {
        cluster: lane.cluster()?,
        namespace: namespace.into(),
        name: name.clone(),
        labels: lane.ownership()?.labels(),
    };
    lane.will_undo(TeardownStep::Relay)?;
    let Some(started) = Relay::start(place, &image, is_openshift)? else {
        // A Pod that does not run would still use up the quota. If it cannot go now, teardown says why.
        let _ = leftovers::remove_named(lane, &name, &relay::KINDS);
        return Ok(None);
    };
    lane.environment.set(RELAY_VARIABLE, started.address.to_string());
    Ok(Some(lane.relay.insert(Arc::new(started)).address))
}

/// Whatever is wrong with an upgrade shows now, and not in a test. What its hooks generate goes with the release too.
fn settle_upgrade(
    lane: &LaneHandle,
    helm: &Helm,
    to: &Chart,
    from: &mut ChartInstall,
    is_openshift: bool,
) -> Result<ChartInstall> {
    let settled = chart_install::settle(lane, helm, to, "upgrade-values", is_openshift).and_then(|mut upgrade| {
        from.facts.layout.generated_secrets.append(&mut upgrade.facts.layout.generated_secrets);
        from.facts.check_holds(&upgrade.facts)?;
        Ok(ChartInstall { facts: from.facts.clone(), ..upgrade })
    });
    settled.with_context(|| format!("the gateway could not be upgraded to the chart {}", to.reference[0]))
}

/// Takes control of the chart's gateway, which was `installed` so. On a lane with faults, it is also rerouted through
/// the interposer, provided that its Pod can reach `host`.
fn take_control(
    lane: &mut LaneHandle,
    helm: &Helm,
    host: Option<IpAddr>,
    installed: &ChartInstall,
    upgrade: Option<&ChartInstall>,
) -> Result<()> {
    let (Plan { faults, replicas, .. }, folder) = (lane.record().plan, lane.path(CONTROL_FOLDER));
    for (file, install) in [(INSTALLED_FILE, installed)].into_iter().chain(upgrade.map(|to| (UPGRADE_FILE, to))) {
        fs::write(folder.join(file), serde_json::to_vec(install)?)?;
    }
    let gateway = ChartGateway::new(helm.clone(), &lane.run, &folder, replicas.is_some())?;
    let interposing = if faults { host.map_or(Interposing::NoAddress, Interposing::At) } else { Interposing::Off };
    let control = GatewayControl::start(&lane.cluster_config(), &folder, gateway.into(), interposing)?;
    lane.control = Some(Arc::clone(&control));
    if let Some((relay, endpoint)) = lane.relay.as_ref().zip(control.endpoint()) {
        lane.exposed.push(relay.expose(endpoint.address.port())?.1);
    }
    control.endpoint().map_or(Ok(()), |endpoint| {
        let reroute = || reroute::through(lane, &control, helm, endpoint);
        ui::step("put the interposer between the gateway and the API server", reroute)
    })
}
