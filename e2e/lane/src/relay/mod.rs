//! The relay Pod, by which Pods reach this machine where no direct address works. Its connections come back through the
//! API server's port-forward, and only to the ports that have been exposed.

pub mod tunnel;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, Pod, PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile, SecurityContext,
    ServiceAccount,
};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::Api;
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::{interrupt, ui};
use sandbox_e2e_proxy::port::Stream;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::explanation;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::model::pod::{Activity, container_statuses, is_starting, phase};
use sandbox_harness_core::util::deadline::Deadline;

use self::tunnel::{Dial, PROGRAM};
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
const NOBODY: i64 = 65534;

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
    pub labels: BTreeMap<String, String>,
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
        place.labels.insert("app.kubernetes.io/name".into(), "sandbox-e2e-relay".into());
        place.cluster.create_typed(&ServiceAccount {
            metadata: place.metadata(),
            automount_service_account_token: Some(false),
            ..ServiceAccount::default()
        })?;
        let spec = pod_spec(&place.name, image, is_openshift);
        place.cluster.create_typed(&Pod { metadata: place.metadata(), spec: Some(spec), status: None })?;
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
        let named = |name: &String| BTreeMap::from([("kubernetes.io/metadata.name".into(), name.clone())]);
        let mut namespaces = vec![named(&layout.namespace), named(&layout.sandbox_namespace)];
        if layout.is_managed() {
            namespaces.push(layout.managed_labels());
        }
        let matching = |labels| Some(LabelSelector { match_labels: Some(labels), match_expressions: None });
        let peer = |labels| NetworkPolicyPeer { namespace_selector: matching(labels), ..NetworkPolicyPeer::default() };
        let rule = NetworkPolicyIngressRule { from: Some(namespaces.into_iter().map(peer).collect()), ports: None };
        let spec = NetworkPolicySpec {
            pod_selector: matching(self.place.labels.clone()),
            policy_types: Some(vec!["Ingress".into()]),
            ingress: Some(vec![rule]),
            egress: None,
        };
        self.place.cluster.create_typed(&NetworkPolicy { metadata: self.place.metadata(), spec: Some(spec) })?;
        Ok(())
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
    fn metadata(&self) -> ObjectMeta {
        ObjectMeta {
            name: Some(self.name.clone()),
            namespace: Some(self.namespace.clone()),
            labels: Some(self.labels.clone()),
            ..ObjectMeta::default()
        }
    }

    /// That of the Pod, once it runs. It fails as soon as the Pod shows that it will not.
    fn address(&self) -> Result<Option<IpAddr>> {
        let found = self.cluster.list_typed(&Select::within(&self.namespace).named(&self.name))?.pop();
        let pod: Pod = found.context("its Pod has been deleted")?;
        if let Some(Activity::Waiting(waiting)) = container_statuses(&pod).find_map(Activity::of)
            && waiting.reason.is_some()
            && !is_starting(waiting)
        {
            bail!("{}", explanation(&waiting.reason, &waiting.message));
        }
        if phase(&pod) != "Running" {
            return Ok(None);
        }
        let address = pod.status.and_then(|status| status.pod_ip?.parse().ok());
        address.context("its Pod has no address").map(Some)
    }
}

/// It meets the `restricted` Pod Security Standard. OpenShift chooses the user itself.
fn pod_spec(name: &str, image: &str, is_openshift: bool) -> PodSpec {
    let amounts = |cpu: &str, memory: &str| {
        Some(BTreeMap::from([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))]))
    };
    let container = Container {
        name: "relay".into(),
        image: Some(image.into()),
        image_pull_policy: Some("IfNotPresent".into()),
        command: Some(vec!["python3".into(), "-c".into(), PROGRAM.into(), CONTROL_PORT.to_string()]),
        resources: Some(ResourceRequirements {
            requests: amounts("10m", "32Mi"),
            limits: amounts("1", "128Mi"),
            ..ResourceRequirements::default()
        }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            read_only_root_filesystem: Some(true),
            ..SecurityContext::default()
        }),
        ..Container::default()
    };
    PodSpec {
        containers: vec![container],
        service_account_name: Some(name.into()),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: (!is_openshift).then_some(NOBODY),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..PodSecurityContext::default()
        }),
        termination_grace_period_seconds: Some(0),
        ..PodSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pod_has_what_the_restricted_standard_asks_for() {
        let spec = |is_openshift| json!(pod_spec("relay", "python", is_openshift));
        let mut context = json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
        assert_eq!(spec(true)["securityContext"], context);
        context["runAsUser"] = NOBODY.into();
        assert_eq!(spec(false)["securityContext"], context);
        assert_eq!(
            spec(false)["containers"][0]["securityContext"],
            json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] }, "readOnlyRootFilesystem": true })
        );
    }
}
