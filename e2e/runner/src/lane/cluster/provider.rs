//! Clusters that the lane creates in Docker, with Kind or k3d.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use sandbox_harness::tooling::kubernetes::{Kind, Select};

use crate::lane::LaneContext;
use crate::sys::tool::Tool;
use crate::sys::ui;

/// Includes pulling the node image.
const SLOW: Duration = Duration::from_secs(15 * 60);
const CONFIG_MAP: Kind = Kind::new("ConfigMap", "v1", "configmaps");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Kind,
    K3d,
}

impl Provider {
    pub fn program(self) -> &'static str {
        match self {
            Self::Kind => "kind",
            Self::K3d => "k3d",
        }
    }

    pub fn create(self, lane: &mut LaneContext) -> Result<()> {
        let (name, kubeconfig) = (cluster_name(lane), lane.path("kubeconfig"));
        // Both programs edit the file in `KUBECONFIG`, even when they delete.
        lane.use_context(&kubeconfig, &format!("{}-{name}", self.program()));
        lane.disposable = true;

        let (create, delete, export) = match self {
            Self::Kind => (
                vec!["create", "cluster", "--name", &name, "--wait", "5m"],
                ["delete", "cluster", "--name", &name].to_vec(),
                ["get", "kubeconfig", "--name", &name].to_vec(),
            ),
            Self::K3d => (
                vec![
                    "cluster",
                    "create",
                    &name,
                    "--wait",
                    "--timeout",
                    "10m",
                    "--kubeconfig-update-default=false",
                    "--kubeconfig-switch-context=false",
                ],
                ["cluster", "delete", &name].to_vec(),
                ["kubeconfig", "get", &name].to_vec(),
            ),
        };
        let (delete, export) = (self.tool(lane).args(delete), self.tool(lane).args(export));
        lane.way_back
            .push(format!("{} > {name}.kubeconfig && export KUBECONFIG=$PWD/{name}.kubeconfig", export.line()));
        lane.teardown.push(format!("delete cluster {name}"), delete.line(), || delete.run().map(drop));

        let image = lane.environment.text("SANDBOX_E2E_NODE_IMAGE").map(|image| format!("--image={image}"));
        ui::step(&format!("create cluster {name} with {}", self.program()), || {
            self.tool(lane).args(create).args(image).run()?;
            lane.write("kubeconfig", export.run()?).map(drop)
        })
    }

    /// Loads those of `images` that Docker has. The cluster pulls the rest.
    pub fn load_images(self, lane: &LaneContext, images: &[String]) -> Result<()> {
        let name = cluster_name(lane);
        for image in
            images.iter().filter(|image| lane.tool("docker").args(["image", "inspect", "--", image]).run().is_ok())
        {
            let load = match self {
                Self::Kind => ["load", "docker-image", "--name", &name, image],
                Self::K3d => ["image", "import", "--cluster", &name, image],
            };
            ui::step(&format!("load image {image}"), || self.tool(lane).args(load).run())?;
        }
        Ok(())
    }

    /// The address at which Pods reach this machine.
    pub fn host_address(self, lane: &LaneContext) -> Option<Ipv4Addr> {
        // k3d's own answer is right under Docker Desktop too, where the network's gateway is a VM.
        let from_k3d = || {
            let coredns = lane
                .cluster()
                .ok()?
                .list_whole(CONFIG_MAP, &Select::within("kube-system").named("coredns"))
                .ok()?
                .pop()?;
            let hosts = coredns["data"]["NodeHosts"].as_str()?;
            hosts.lines().find_map(|line| line.trim().strip_suffix("host.k3d.internal")?.trim().parse().ok())
        };
        let from_docker = |network: &str| {
            let inspect = ["network", "inspect", network, "--format", "{{range .IPAM.Config}}{{.Gateway}} {{end}}"];
            lane.tool("docker").args(inspect).run().ok()?.split_whitespace().find_map(|word| word.parse().ok())
        };
        match self {
            Self::Kind => from_docker("kind"),
            Self::K3d => from_k3d().or_else(|| from_docker(&format!("k3d-{}", cluster_name(lane)))),
        }
    }

    fn tool(self, lane: &LaneContext) -> Tool {
        lane.tool(self.program()).within(SLOW)
    }
}

fn cluster_name(lane: &LaneContext) -> String {
    format!("sandbox-e2e-{}", lane.run)
}
