//! The relay Pod, by which Pods reach this machine where no direct address works. Its connections come back through the
//! API server's port-forward, and only to the ports that have been exposed.

mod tunnel;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::{interrupt, ui};
use sandbox_e2e_proxy::port::Stream;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::util::deadline::Deadline;
use serde_json::{Value, json};

use self::tunnel::Dial;
use crate::SERVICE_ACCOUNT;
use crate::state::layout::Layout;

pub use self::tunnel::Exposed;

pub const IMAGE_VARIABLE: &str = "SANDBOX_E2E_RELAY_IMAGE";

/// In the order in which they are made.
pub const KINDS: [Kind; 3] = [SERVICE_ACCOUNT, Kind::POD, Kind::NETWORK_POLICY];

/// Above the ports that Linux hands out by itself, so that no test's server has it.
const CONTROL_PORT: u16 = 61001;
const POD_START: Duration = Duration::from_secs(90);
const PROGRAM_START: Duration = Duration::from_secs(5);
const NOBODY: u32 = 65534;

/// `None` if the user wants no relay.
pub fn image(environment: &Environment) -> Option<String> {
    let image = environment.text(IMAGE_VARIABLE).unwrap_or("docker.io/library/python:3.13-alpine".into());
    (!image.eq_ignore_ascii_case("none")).then_some(image)
}

/// The name of each of its objects.
pub fn name(run: &RunId) -> String {
    format!("{}-relay", run.resource_name())
}

/// Where the relay's objects go.
pub struct Place {
    pub cluster: Cluster,
    pub namespace: String,
    pub name: String,
    /// Those that show them to be the lane's.
    pub labels: Value,
}

pub struct Relay {
    pub address: IpAddr,
    place: Place,
    dial: Dial,
}

impl Relay {
    /// Most tests need no relay, so a lane whose Pod does not start says why and goes on.
    pub fn start(place: Place, image: &str, is_openshift: bool) -> Result<Option<Self>> {
        let started = ui::step("start the relay to this machine", || Self::try_to_start(place, image, is_openshift));
        interrupt::check()?;
        let lost = format!(
            "without a relay ({IMAGE_VARIABLE}) or OPENSHELL_E2E_HOST_GATEWAY_IP, tests can neither fault requests nor serve their sandboxes"
        );
        Ok(started.map_err(|error| ui::warn(ui::describe(&error.context(lost)))).ok())
    }

    fn try_to_start(mut place: Place, image: &str, is_openshift: bool) -> Result<Self> {
        place.labels["app.kubernetes.io/name"] = "sandbox-e2e-relay".into();
        place.create(SERVICE_ACCOUNT, json!({ "automountServiceAccountToken": false }))?;
        place.create(Kind::POD, json!({ "spec": pod(&place.name, image, is_openshift) }))?;
        let address = until("the relay's Pod", POD_START, || place.address())?;
        let (pods, name) = (Api::<Pod>::default_namespaced(place.cluster.client(&place.namespace)), place.name.clone());
        let dial: Dial = Arc::new(move || {
            let (pods, name) = (pods.clone(), name.clone());
            Box::pin(async move {
                let stream = pods.portforward(&name, &[CONTROL_PORT]).await?.take_stream(CONTROL_PORT);
                Ok(Box::new(stream.context("the port-forward has no stream")?) as Box<dyn Stream>)
            })
        });
        let relay = Self { address, place, dial };
        let answers = |()| relay.expose(CONTROL_PORT + 1).is_ok();
        anyhow::ensure!(
            Deadline::after(PROGRAM_START).ticks().any(answers),
            "its Pod does not answer; the image needs `python3`"
        );
        Ok(relay)
    }

    /// Admits only the lane's own namespaces, where the cluster enforces that.
    pub fn admit(&self, layout: &Layout) -> Result<()> {
        let named =
            [&layout.namespace, &layout.sandbox_namespace].map(|name| json!({ "kubernetes.io/metadata.name": name }));
        let selector = layout.managed_selector();
        let managed = layout
            .is_managed()
            .then(|| json!(BTreeMap::from_iter(selector.split(',').filter_map(|pair| pair.split_once('=')))));
        let from =
            named.into_iter().chain(managed).map(|labels| json!({ "namespaceSelector": { "matchLabels": labels } }));
        let spec = json!({
            "podSelector": { "matchLabels": self.place.labels },
            "policyTypes": ["Ingress"],
            "ingress": [{ "from": Vec::from_iter(from) }],
        });
        self.place.create(Kind::NETWORK_POLICY, json!({ "spec": spec }))
    }

    /// Lets Pods reach this machine's `port`, at the same port of the relay's address, for as long as the result is held.
    pub fn expose(&self, port: u16) -> Result<(SocketAddr, Exposed)> {
        Ok((
            SocketAddr::new(self.address, port),
            Exposed::open(Arc::clone(&self.dial), port, (Ipv4Addr::LOCALHOST, port).into())?,
        ))
    }
}

impl Place {
    fn create(&self, kind: Kind, mut object: Value) -> Result<()> {
        object["metadata"] = json!({ "name": self.name, "namespace": self.namespace, "labels": self.labels });
        Ok(self.cluster.create(kind, object).map(drop)?)
    }

    /// That of the Pod, once it runs. It fails as soon as the Pod shows that it will not.
    fn address(&self) -> Result<Option<IpAddr>> {
        let whole = self.cluster.list_whole(Kind::POD, &Select::within(&self.namespace).named(&self.name))?.pop();
        let status =
            serde_json::from_value::<Pod>(whole.context("its Pod has been deleted")?)?.status.unwrap_or_default();
        let state =
            status.container_statuses.into_iter().flatten().find_map(|container| container.state).unwrap_or_default();
        let waiting = state.waiting.unwrap_or_default();
        if let Some(reason) = waiting.reason.filter(|reason| reason != "ContainerCreating") {
            bail!("{reason}: {}", waiting.message.unwrap_or_default());
        }
        let is_running = status.phase.as_deref() == Some("Running");
        is_running
            .then(|| status.pod_ip.and_then(|address| address.parse().ok()).context("its Pod has no address"))
            .transpose()
    }
}

/// It meets the `restricted` Pod Security Standard. OpenShift chooses the user itself.
fn pod(name: &str, image: &str, is_openshift: bool) -> Value {
    let container = json!({
        "name": "relay",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["python3", "-c", include_str!("relay.py"), CONTROL_PORT.to_string()],
        "resources": { "requests": { "cpu": "10m", "memory": "32Mi" }, "limits": { "cpu": "1", "memory": "128Mi" } },
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] }, "readOnlyRootFilesystem": true },
    });
    let user = (!is_openshift).then_some(NOBODY);
    json!({
        "containers": [container],
        "serviceAccountName": name,
        "securityContext": { "runAsNonRoot": true, "runAsUser": user, "seccompProfile": { "type": "RuntimeDefault" } },
        "terminationGracePeriodSeconds": 0,
    })
}
