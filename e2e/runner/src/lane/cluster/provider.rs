//! Clusters that the lane creates in Docker, with Kind or k3d.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::process::shell_line;

use crate::lane::{CONFIG_MAP, LaneHandle, Provider, TeardownStep};
use crate::sys::tool::{Tool, free_port};
use crate::sys::ui;

/// Includes pulling the node image.
pub const SLOW: Duration = Duration::from_secs(15 * 60);

const NAME_PREFIX: &str = "sandbox-e2e-";

impl Provider {
    pub fn program(self) -> &'static str {
        match self {
            Self::Kind => "kind",
            Self::K3d => "k3d",
        }
    }

    pub fn create(self, lane: &mut LaneHandle) -> Result<()> {
        let name = lane.run.resource_name();
        // Both programs edit the file in `KUBECONFIG`, even when they delete.
        lane.use_context(lane.path("kubeconfig"), &format!("{}-{name}", self.program()));
        if self == Self::Kind {
            lane.environment.set("KIND_CLUSTER_NAME", &name);
        }
        let tool = || self.tool(&lane.environment);
        let (create, export) = match self {
            Self::Kind => (
                tool().args(["create", "cluster", "--name", &name, "--wait", "5m"]),
                tool().args(["get", "kubeconfig", "--name", &name]),
            ),
            Self::K3d => {
                // By default its kubeconfig names 0.0.0.0, which clients reach through HTTPS_PROXY.
                let port = free_port()?;
                let create = tool()
                    .args(["cluster", "create", &name, "--wait", "--timeout", "10m"])
                    .args(["--api-port", &format!("127.0.0.1:{port}")])
                    .args(["--kubeconfig-update-default=false", "--kubeconfig-switch-context=false"]);
                (create, tool().args(["kubeconfig", "get", &name]))
            }
        };
        let image = lane.environment.text("SANDBOX_E2E_NODE_IMAGE").map(|image| format!("--image={image}"));
        lane.will_undo(TeardownStep::Cluster { provider: self })?;
        ui::step(&format!("create cluster {name} with {}", self.program()), || {
            create.args(image).run()?;
            lane.write("kubeconfig", export.run()?).map(drop)
        })
    }

    /// Both programs succeed if there is no such cluster.
    pub fn delete(self, lane: &LaneHandle) -> Result<()> {
        let mut environment = lane.environment.clone();
        environment.set("KUBECONFIG", lane.path("kubeconfig"));
        self.tool(&environment).args(self.delete_arguments(&lane.warrant()?.for_cluster()?)).run().map(drop)
    }

    pub fn delete_command(self, run: &RunId) -> String {
        format!("{} {}", self.program(), shell_line(self.delete_arguments(&run.resource_name())))
    }

    fn delete_arguments(self, cluster: &str) -> Vec<&str> {
        match self {
            Self::Kind => vec!["delete", "cluster", "--name", cluster],
            Self::K3d => vec!["cluster", "delete", cluster],
        }
    }

    /// The runs that have a cluster of this provider on this machine's Docker engine.
    pub fn runs(self, environment: &Environment) -> Result<Vec<RunId>> {
        let list: &[&str] = match self {
            Self::Kind => &["get", "clusters"],
            Self::K3d => &["cluster", "list", "--no-headers"],
        };
        let listing = Tool::new(environment, self.program()).args(list).run()?;
        let run_of = |line: &str| line.split_whitespace().next()?.strip_prefix(NAME_PREFIX)?.parse().ok();
        Ok(listing.lines().filter_map(run_of).collect())
    }

    /// The address at which Pods reach this machine.
    pub fn host_address(self, lane: &LaneHandle) -> Result<Ipv4Addr> {
        let network = match self {
            Self::Kind => lane.environment.text("KIND_EXPERIMENTAL_DOCKER_NETWORK").unwrap_or("kind".into()),
            // k3d's own answer is right under Docker Desktop too, where the network's gateway is a VM.
            Self::K3d => match k3d_host_record(lane)? {
                Some(address) => return Ok(address),
                None => format!("k3d-{}", lane.run.resource_name()),
            },
        };
        let inspect = ["network", "inspect", &network, "--format", "{{range .IPAM.Config}}{{.Gateway}} {{end}}"];
        let gateways = lane.tool("docker").args(inspect).run()?;
        let address = gateways.split_whitespace().find_map(|word| word.parse().ok());
        address.with_context(|| format!("Docker's network {network} has no IPv4 gateway"))
    }

    pub(super) fn tool(self, environment: &Environment) -> Tool {
        Tool::new(environment, self.program()).within(SLOW)
    }
}

/// The address of `host.k3d.internal`, which k3d writes into CoreDNS's configuration.
fn k3d_host_record(lane: &LaneHandle) -> Result<Option<Ipv4Addr>> {
    let coredns = lane.cluster()?.list_whole(CONFIG_MAP, &Select::within("kube-system").named("coredns"))?.pop();
    let coredns = coredns.unwrap_or_default();
    let hosts = coredns["data"]["NodeHosts"].as_str().unwrap_or_default();
    Ok(hosts.lines().find_map(|line| line.trim().strip_suffix("host.k3d.internal")?.trim().parse().ok()))
}
