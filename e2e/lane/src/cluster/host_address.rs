//! Finds the address at which the Pods of a Kind or k3d cluster reach this machine.
//!
//! On Linux it is the gateway of the node's network. Under Docker Desktop that gateway is in a virtual machine, and
//! a firewall may close either. So a Pod tries each candidate, and only a request that arrives here counts.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{
    ConfigMap, Container, ContainerStatus, HostPathVolumeSource, Pod, PodSpec, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::{interrupt, ui};
use sandbox_e2e_proxy::port::listen_for_pods;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{explanation, items};
use sandbox_harness_core::model::object::Kind;
use sandbox_harness_core::model::pod::{Activity, container_statuses, has_ended};

use super::node;
use crate::{LaneHandle, Provider, leftovers};

const NAMESPACE: &str = "kube-system";
const POD_START: Duration = Duration::from_secs(90);
const REQUEST: Duration = Duration::from_secs(5);

/// Most tests need no such address, so a lane that finds none says why and goes on.
pub fn find(lane: &LaneHandle, provider: Provider) -> Result<Option<IpAddr>> {
    let node = provider.node(&lane.run);
    let found = ui::step("reach this machine from a Pod", || prove(lane, &node, &candidates(lane, provider, &node)?));
    interrupt::check()?;
    let lost = "without OPENSHELL_E2E_HOST_GATEWAY_IP, tests can neither fault requests nor serve their sandboxes";
    let warn = |error| ui::warn(ui::describe(&anyhow::Error::context(error, lost)));
    Ok(found.map_err(warn).ok())
}

fn candidates(lane: &LaneHandle, provider: Provider, node: &str) -> Result<BTreeSet<Ipv4Addr>> {
    let gateways = "{{range .NetworkSettings.Networks}}{{.Gateway}} {{end}}";
    let gateways = lane.tool("docker").args(["container", "inspect", "--format", gateways, node]).run()?;
    let named = match provider {
        // Only engines that run in a virtual machine define this name.
        Provider::Kind => {
            let look_up = lane.tool("docker").args(["exec", node, "getent", "ahostsv4", "host.docker.internal"]);
            look_up.within(REQUEST).run().unwrap_or_default()
        }
        // k3d writes its own answer into CoreDNS's configuration.
        Provider::K3d => {
            let coredns = lane.cluster()?.list_typed::<ConfigMap>(&Select::within(NAMESPACE).named("coredns"))?;
            let hosts = coredns
                .iter()
                .filter_map(|coredns| coredns.data.as_ref()?.get("NodeHosts"))
                .flat_map(|hosts| hosts.lines());
            hosts.filter(|line| line.trim().ends_with("host.k3d.internal")).collect()
        }
    };
    let words = gateways.split_whitespace().chain(named.split_whitespace());
    let addresses = BTreeSet::from_iter(words.filter_map(|word| word.parse().ok()));
    ensure!(!addresses.is_empty(), "the network of {node} has no IPv4 gateway");
    Ok(addresses)
}

/// An address, and what listens for it.
struct Candidate(IpAddr, TcpListener);

impl Candidate {
    fn new(address: IpAddr) -> io::Result<Self> {
        let listener = listen_for_pods(address)?;
        listener.set_nonblocking(true).map(|()| Self(address, listener))
    }

    /// It asks for `path` with the node's own kubectl, which is static in both kinds of node. So any image will do.
    fn container(&self, image: &str, path: &str) -> io::Result<Container> {
        let server = format!("--server=http://{}:{}", self.0, self.1.local_addr()?.port());
        let timeout = format!("--request-timeout={}s", REQUEST.as_secs());
        let mount = VolumeMount {
            name: "kubectl".into(),
            mount_path: "/kubectl".into(),
            read_only: Some(true),
            ..VolumeMount::default()
        };
        Ok(Container {
            name: self.0.to_string().replace('.', "-"),
            image: Some(image.into()),
            image_pull_policy: Some("Never".into()),
            command: Some(vec!["/kubectl".into()]),
            args: Some(vec![server, timeout, "get".into(), "--raw".into(), path.into()]),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            volume_mounts: Some(vec![mount]),
            ..Container::default()
        })
    }

    /// Answers one caller, if one is waiting, and says whether it asked for `path`.
    fn was_asked_for(&self, path: &str) -> io::Result<bool> {
        let (mut stream, mut line) = (self.1.accept()?.0, String::new());
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(REQUEST))?;
        BufReader::new((&stream).take(4096)).read_line(&mut line)?;
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
        Ok(line.contains(path))
    }
}

/// The first of `addresses` at which a Pod's request arrives.
fn prove(lane: &LaneHandle, node: &str, addresses: &BTreeSet<Ipv4Addr>) -> Result<IpAddr> {
    let (cluster, ownership, name) = (lane.cluster()?, lane.ownership()?, lane.run.resource_name());
    let (image, path) = (smallest_image(&cluster, node)?, format!("/{name}"));
    let candidates = addresses.iter().map(|&address| Candidate::new(address.into())).collect::<io::Result<Vec<_>>>()?;
    let containers = candidates.iter().map(|it| it.container(&image, &path)).collect::<io::Result<Vec<_>>>()?;
    let kubectl = HostPathVolumeSource { path: "/bin/kubectl".into(), type_: None };
    let spec = PodSpec {
        containers,
        automount_service_account_token: Some(false),
        node_name: Some(node.into()),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(0),
        volumes: Some(vec![Volume { name: "kubectl".into(), host_path: Some(kubectl), ..Volume::default() }]),
        ..PodSpec::default()
    };
    let metadata = ObjectMeta {
        name: Some(name.clone()),
        namespace: Some(NAMESPACE.into()),
        labels: Some(ownership.labels()),
        ..ObjectMeta::default()
    };
    let pod = serde_json::to_string(&Pod { metadata, spec: Some(spec), status: None })?;
    lane.kubectl().args(["create", "--filename"]).args([lane.write("probe.json", pod)?]).run()?;

    let select = Select::within(NAMESPACE).named(&name);
    let arrived = await_request(&cluster, &select, &candidates, &path);
    for pod in cluster.list(Kind::POD, &select)? {
        leftovers::if_ours(&ownership, &pod)?.iter().try_for_each(|permit| cluster.delete(permit))?;
    }
    arrived
}

fn await_request(cluster: &Cluster, pod: &Select, candidates: &[Candidate], path: &str) -> Result<IpAddr> {
    let mut seen = Pod::default();
    let waited = until("the Pod's request", POD_START, || {
        seen = cluster.list_typed(pod)?.pop().unwrap_or_default();
        let reached = candidates.iter().find(|candidate| candidate.was_asked_for(path).unwrap_or(false));
        if reached.is_none() && has_ended(&seen) {
            bail!("no request arrived");
        }
        Ok(reached.map(|candidate| candidate.0))
    });
    waited.map_err(|error| {
        let explain = |container: &ContainerStatus| {
            let state = match Activity::of(container) {
                Some(Activity::Waiting(waiting)) => explanation(&waiting.reason, &waiting.message),
                Some(Activity::Terminated(ended)) => explanation(&ended.reason, &ended.message),
                Some(Activity::Running) | None => String::new(),
            };
            format!("\n  {}: {}", container.name.replace('-', "."), ui::indent(state.trim()))
        };
        anyhow!("{error:#}{}", container_statuses(&seen).map(explain).collect::<String>())
    })
}

/// The kubelet lists the node's images from the largest down, and each one's tags after its digests.
fn smallest_image(cluster: &Cluster, node: &str) -> Result<String> {
    until(&format!("node {node} to have an image"), POD_START, || {
        let status = node::read(cluster, node)?.and_then(|found| found.status).unwrap_or_default();
        Ok(items(&status.images).iter().rev().find_map(|image| items(&image.names).last()).cloned())
    })
}
