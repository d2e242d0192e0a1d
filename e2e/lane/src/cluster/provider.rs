//! Clusters that the lane creates in Docker, with Kind or k3d.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::tool::{Tool, free_port};
use sandbox_e2e_host::ui;
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::lane::DockerCluster;
use sandbox_harness_core::util::process::shell_line;

use super::node;
use crate::{LaneHandle, Provider, TeardownStep};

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
        let (name, node) = (lane.run.resource_name(), self.node(&lane.run));
        pin_engine(&mut lane.environment);
        // Both programs edit the file in `KUBECONFIG`, even when they delete.
        lane.use_context(lane.path("kubeconfig"), &format!("{}-{name}", self.program()));
        if self == Self::Kind {
            lane.environment.set("KIND_CLUSTER_NAME", &name);
        }
        let tool = || self.tool(&lane.environment);
        let (create, export) = match self {
            Self::Kind => (
                // Its `--wait` exits 0 when it times out. `--retain` keeps a failed node, and so its log, until teardown.
                tool().args(["create", "cluster", "--name", &name, "--retain"]),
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
            create.args(image).run().map_err(|error| node::add_log(error, lane, &node))?;
            lane.write("kubeconfig", export.run()?)?;
            node::await_ready(lane, &node)
        })
    }

    /// Both programs succeed if there is no such cluster.
    pub fn delete(self, lane: &LaneHandle) -> Result<()> {
        let permit = lane.ownership()?.for_cluster()?;
        // What is there already goes even if this fails.
        let created =
            if self == Self::Kind { node::await_creation(lane, &self.node(&lane.run), &permit) } else { Ok(()) };
        // kind fails if a create that was killed has left its lock on the lane's own kubeconfig.
        let mut environment = lane.environment.clone();
        environment.set("KUBECONFIG", lane.path("unused.kubeconfig"));
        let backends = Backends::new(lane.settings());
        self.tool(&environment).args(self.delete_arguments(&DockerCluster::clone(&permit).0)).run()?;
        // Whatever they list has gone with the cluster.
        backends.iter().filter(|backends| backends.cluster.is_some()).for_each(|backends| backends.ledgers.discard());
        created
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

    /// The name of the cluster's one node, which is its container's too.
    pub(super) fn node(self, run: &RunId) -> String {
        match self {
            Self::Kind => format!("{}-control-plane", run.resource_name()),
            Self::K3d => format!("k3d-{}-server-0", run.resource_name()),
        }
    }

    pub(super) fn tool(self, environment: &Environment) -> Tool {
        Tool::new(environment, self.program()).within(SLOW)
    }
}

/// Keeps the lane on the Docker engine that is current now. On any other, a delete would find no cluster, and succeed.
fn pin_engine(environment: &mut Environment) {
    let folders = ["DOCKER_CONFIG", "DOCKER_CERT_PATH"].map(|name| (name, environment.path(name).map(OsString::from)));
    let others = ["DOCKER_HOST", "DOCKER_TLS_VERIFY", "KIND_EXPERIMENTAL_PROVIDER"];
    let others = others.map(|name| (name, environment.text(name).map(OsString::from)));
    for (name, value) in folders.into_iter().chain(others) {
        match value {
            Some(value) => environment.set(name, value),
            None => environment.unset(name),
        }
    }
    // Podman's `docker` has no contexts.
    if let Ok(context) = Tool::new(environment, "docker").args(["context", "inspect", "--format", "{{.Name}}"]).run() {
        environment.set("DOCKER_CONTEXT", context.trim());
    }
}
