//! Finds the address at which the Pods of a Kind or k3d cluster reach this machine.
//!
//! On Linux it is the gateway of the node's network. Under Docker Desktop that gateway is in a virtual machine, and
//! a firewall may close either. So a Pod tries each candidate, and only a request that arrives here counts.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use sandbox_e2e_host::tool::until;
use sandbox_e2e_host::{interrupt, ui};
use sandbox_e2e_proxy::port::listen_for_pods;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::{containers, items, reason_and_message, text};
use sandbox_harness_core::model::object::Kind;
use serde_json::{Value, json};

use super::node;
use crate::{CONFIG_MAP, LaneHandle, Provider, leftovers};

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
            let coredns = lane.cluster()?.list_whole(CONFIG_MAP, &Select::within(NAMESPACE).named("coredns"))?;
            let hosts = coredns.iter().flat_map(|coredns| text(&coredns["data"]["NodeHosts"]).lines());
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
    fn container(&self, image: &str, path: &str) -> io::Result<Value> {
        let server = format!("--server=http://{}:{}", self.0, self.1.local_addr()?.port());
        Ok(json!({
            "name": self.0.to_string().replace('.', "-"),
            "image": image,
            "imagePullPolicy": "Never",
            "command": ["/kubectl"],
            "args": [server, format!("--request-timeout={}s", REQUEST.as_secs()), "get", "--raw", path],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{ "name": "kubectl", "mountPath": "/kubectl", "readOnly": true }],
        }))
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
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "namespace": NAMESPACE, "labels": ownership.labels() },
        "spec": {
            "containers": containers,
            "automountServiceAccountToken": false,
            "nodeName": node,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "volumes": [{ "name": "kubectl", "hostPath": { "path": "/bin/kubectl" } }],
        },
    });
    lane.kubectl().args(["create", "--filename"]).args([lane.write("probe.json", pod.to_string())?]).run()?;

    let select = Select::within(NAMESPACE).named(&name);
    let arrived = await_request(&cluster, &select, &candidates, &path);
    for pod in cluster.list(Kind::POD, &select)? {
        leftovers::if_ours(&ownership, &pod)?.iter().try_for_each(|permit| cluster.delete(permit))?;
    }
    arrived
}

fn await_request(cluster: &Cluster, pod: &Select, candidates: &[Candidate], path: &str) -> Result<IpAddr> {
    let mut seen = Value::Null;
    let waited = until("the Pod's request", POD_START, || {
        seen = cluster.list_whole(Kind::POD, pod)?.pop().unwrap_or_default();
        let reached = candidates.iter().find(|candidate| candidate.was_asked_for(path).unwrap_or(false));
        if reached.is_none() && ["Failed", "Succeeded"].contains(&text(&seen["status"]["phase"])) {
            bail!("no request arrived");
        }
        Ok(reached.map(|candidate| candidate.0))
    });
    waited.map_err(|error| {
        let explain = |container: &Value| {
            let state = container["state"].as_object().and_then(|states| states.values().next());
            let state = state.map(reason_and_message).unwrap_or_default();
            format!("\n  {}: {}", text(&container["name"]).replace('-', "."), ui::indent(state.trim()))
        };
        anyhow!("{error:#}{}", containers(&seen).map(explain).collect::<String>())
    })
}

/// The kubelet lists the node's images from the largest down, and each one's tags after its digests.
fn smallest_image(cluster: &Cluster, node: &str) -> Result<String> {
    until(&format!("node {node} to have an image"), POD_START, || {
        let found = node::read(cluster, node)?;
        let name = items(&found["status"]["images"]).iter().rev().find_map(|image| items(&image["names"]).last());
        Ok(name.map(|name| text(name).into()))
    })
}
