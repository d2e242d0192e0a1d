//! The gateway's Helm release: installing it, reaching it, and removing only this run's.

use std::time::Duration;

use anyhow::{Result, ensure};
use sandbox_harness::tooling::clients::Environment;
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object};
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::{Deadline, TimedOut};
use serde_json::{Value, json};

use super::chart::{Chart, RELEASE};
use super::leftovers::{self, Inventory};
use super::{forward, openshift};
use crate::lane::{ClusterSource, LaneContext, RUN_LABEL, diagnosis};
use crate::sys::tool::{Tool, until};
use crate::sys::ui;

const ANY_STATE: [&str; 5] = ["--deployed", "--failed", "--pending", "--uninstalling", "--uninstalled"];

/// Helm, aimed at one namespace.
#[derive(Clone)]
struct Helm {
    environment: Environment,
    context: String,
    namespace: String,
    timeout: Duration,
}

impl Helm {
    fn new(environment: &Environment, cluster: &Cluster, namespace: &str) -> Result<Self> {
        let timeout = environment.duration("SANDBOX_E2E_INSTALL_TIMEOUT", Duration::from_secs(300))?;
        Ok(Self {
            environment: environment.clone(),
            context: cluster.context().into(),
            namespace: namespace.into(),
            timeout,
        })
    }

    fn tool(&self, arguments: &[&str]) -> Tool {
        let target = ["--kube-context", &self.context, "--namespace", &self.namespace];
        // Helm's own timeout applies to each hook and to the wait, one after the other.
        Tool::new(&self.environment, "helm")
            .args(arguments)
            .args(target)
            .within(self.timeout * 2 + Duration::from_secs(60))
    }

    fn waiting(&self, arguments: &[&str]) -> Tool {
        self.tool(arguments).args(["--wait".into(), format!("--timeout={}s", self.timeout.as_secs().max(1))])
    }

    /// The names of the releases here, or of those that `run` installed.
    fn releases(&self, run: Option<&RunId>) -> Result<Vec<String>> {
        let selector = run.map(|run| format!("--selector={RUN_LABEL}={run}"));
        Ok(self.tool(&["list", "--short"]).args(ANY_STATE).args(selector).run()?.lines().map(String::from).collect())
    }

    fn values(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.tool(&["get", "values", RELEASE, "--output=json"]).run()?)?)
    }
}

/// Fails if there is a release already, which is never overwritten or uninstalled.
pub fn refuse_existing_release(environment: &Environment, cluster: &Cluster, namespace: &str) -> Result<()> {
    let releases = Helm::new(environment, cluster, namespace)?.releases(None)?;
    ensure!(
        !releases.iter().any(|name| name == RELEASE),
        "namespace {namespace} already has a Helm release named {RELEASE}"
    );
    Ok(())
}

pub fn install(lane: &mut LaneContext, source: &ClusterSource) -> Result<()> {
    let (cluster, settings) = (lane.cluster()?, lane.settings()?);
    let helm = Helm::new(&lane.environment, &cluster, &settings.namespace)?;
    let mut chart = Chart::new(&lane.environment, &lane.cli()?.version()?)?;
    if let ClusterSource::Created(provider) = source {
        provider.load_images(lane, &[chart.images(), Vec::from_iter(settings.image)].concat())?;
        chart.host_address = chart.host_address.or_else(|| provider.host_address(lane).map(Into::into));
    }
    ensure_namespace(lane, &cluster, &helm)?;

    let mut files = vec![lane.write("values/defaults.json", chart.defaults().to_string())?];
    if openshift::is_openshift(&cluster)? {
        files.push(openshift::prepare(lane, &cluster, &helm.namespace, &chart)?);
    }
    files.extend(chart.extra_values.iter().cloned());
    files.push(lane.write("values/overrides.json", chart.overrides().to_string())?);

    ui::step(&format!("install the chart {}", chart.reference[0]), || {
        let before = Inventory::take(&cluster, &helm.namespace)?;
        let (undoing, run) = (helm.clone(), lane.run.clone());
        let by_hand = helm.tool(&["uninstall", RELEASE]).line();
        lane.undo_in_cluster(format!("uninstall release {RELEASE}"), by_hand, move || {
            uninstall(&undoing, &run, &before)
        });

        // `install` refuses a name that is in use, and the label says whose the release is.
        let install = helm
            .waiting(&["install", RELEASE])
            .args(&chart.reference)
            .args([format!("--labels={RUN_LABEL}={}", lane.run)]);
        // Helm splits this flag at commas, unless it is quoted as in CSV.
        let values = files.iter().map(|file| match file.to_string_lossy() {
            path if path.contains([',', '"']) => format!("--values=\"{}\"", path.replace('"', "\"\"")),
            path => format!("--values={path}"),
        });
        install.args(values).run().map_err(|error| diagnosis::add(error, lane, &helm.namespace))
    })?;

    ui::step("reach the gateway", || reach(lane, &helm).map_err(|error| diagnosis::add(error, lane, &helm.namespace)))?;
    if let Some(address) = chart.host_address {
        lane.environment.set("OPENSHELL_E2E_HOST_GATEWAY_IP", address.to_string());
    }
    Ok(())
}

/// A namespace that was there before stays.
fn ensure_namespace(lane: &LaneContext, cluster: &Cluster, helm: &Helm) -> Result<()> {
    match cluster.get(&format!("/api/v1/namespaces/{}", helm.namespace)) {
        Err(error) if error.http_status() == Some(404) => {}
        // A user who may use a namespace need not be allowed to read it.
        Err(error) if error.http_status() == Some(403) => return Ok(()),
        found => return Ok(found.map(drop)?),
    }
    let created = cluster.create(
        Kind::NAMESPACE,
        json!({ "metadata": { "name": helm.namespace, "labels": { RUN_LABEL: lane.run } } }),
    )?;
    let (namespace, cluster, helm, run) =
        (Object::of(Kind::NAMESPACE, &created), cluster.clone(), helm.clone(), lane.run.clone());
    lane.undo_in_cluster(
        format!("delete namespace {}", namespace.name),
        cluster.kubectl("delete", &namespace),
        move || {
            let ours = helm.releases(Some(&run))?;
            let others: Vec<_> = helm.releases(None)?.into_iter().filter(|name| !ours.contains(name)).collect();
            ensure!(others.is_empty(), "somebody else has installed {} there since", others.join(", "));
            leftovers::remove(&cluster, vec![namespace], helm.timeout)
        },
    );
    Ok(())
}

fn uninstall(helm: &Helm, run: &RunId, before: &Inventory) -> Result<()> {
    // Without our label, the install never got that far or lost the name to somebody else.
    if helm.releases(Some(run))?.is_empty() {
        return Ok(());
    }
    let (values, hooks) = (helm.values()?, helm.tool(&["get", "hooks", RELEASE]).run()?);
    helm.waiting(&["uninstall", RELEASE]).run()?;
    let gateway_id =
        values["server"]["sandboxJwt"]["gatewayId"].as_str().filter(|id| !id.is_empty()).unwrap_or(RELEASE);
    before.remove_leftovers(gateway_id, &hooks, helm.timeout)
}

/// Forwards the gateway's ports, and exports what OpenShell's own tests read.
fn reach(lane: &mut LaneContext, helm: &Helm) -> Result<()> {
    let ports = forward::start(lane, &helm.namespace)?;
    let forward = lane.tool("kubectl").args([
        "--context",
        &helm.context,
        "-n",
        &helm.namespace,
        "port-forward",
        "svc/openshell",
        "8080",
    ]);
    lane.way_back
        .extend([format!("{} &", forward.line()), "export OPENSHELL_GATEWAY_ENDPOINT=http://127.0.0.1:8080".into()]);

    let name = format!("sandbox-e2e-{}", lane.run);
    let metadata = json!({
        "name": name, "gateway_endpoint": format!("http://127.0.0.1:{}", ports.gateway),
        "gateway_port": ports.gateway, "is_remote": false, "auth_mode": "plaintext",
    });
    lane.write(&format!("config/openshell/gateways/{name}/metadata.json"), metadata.to_string())?;
    lane.write("config/openshell/active_gateway", &name)?;
    lane.isolate_cli();

    let sandboxes =
        helm.values()?["server"]["sandboxNamespace"].as_str().filter(|name| !name.is_empty()).map(String::from);
    let environment = &mut lane.environment;
    environment.set("OPENSHELL_GATEWAY", name);
    environment.set("OPENSHELL_E2E_HEALTH_PORT", ports.health.to_string());
    environment.set("OPENSHELL_E2E_SANDBOX_NAMESPACE", sandboxes.unwrap_or(helm.namespace.clone()));
    for (name, default) in [("OPENSHELL_PROVISION_TIMEOUT", "300"), ("CONTAINER_ENGINE", "docker")] {
        environment.set(name, environment.text(name).unwrap_or(default.into()));
    }

    // `status` would exit 0 even if authentication failed.
    let (cli, mut last) = (lane.cli()?, None);
    let listed = until("`sandbox list` to succeed", helm.timeout.min(Duration::from_secs(60)), || {
        last = cli.by(Deadline::after(Duration::from_secs(10))).run(["sandbox", "list"]).err();
        Ok(last.is_none().then_some(()))
    });
    listed.map_err(|error| last.filter(|_| error.is::<TimedOut>()).map_or(error, Into::into))
}
