//! Whether the nodes' kernels can run the newest OpenShell's sandboxes.

use k8s_openapi::api::core::v1::Node;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::upstream::LANDLOCK_KERNEL;

use super::Checks;
use crate::gateway::simulator;
use sandbox_e2e_host::tool::Tool;

impl Checks {
    pub(super) fn confinement(&mut self) {
        match simulator::can_confine() {
            true => self.expect::<String>("Landlock", Ok("a sandbox can write only to its own folders".into()), ""),
            false => self.warn(
                "Landlock",
                "this kernel has none, so a sandbox's command could change your files".into(),
                "the built-in scenarios still run; for your own tests, use --lane kind or set SANDBOX_SIM_UNCONFINED=1",
            ),
        }
    }

    /// Nodes that this user may not list are left out.
    pub(super) fn kernels_of_nodes(&mut self, cluster: &Cluster) {
        let nodes = cluster.list_typed::<Node>(&Select::everywhere()).unwrap_or_default();
        self.kernels(
            nodes.iter().filter_map(|node| Some(node.status.as_ref()?.node_info.as_ref()?.kernel_version.as_str())),
        );
    }

    /// The nodes of Kind and k3d share the Docker engine's kernel.
    pub(super) fn kernel_of_docker(&mut self, environment: &Environment) {
        let version = Tool::new(environment, "docker").args(["info", "--format", "{{.KernelVersion}}"]).run();
        self.kernels(version.as_deref().ok().map(str::trim));
    }

    /// Only a warning is possible: Kubernetes does not report Landlock, and vendors add it to older kernels.
    fn kernels<'a>(&mut self, versions: impl IntoIterator<Item = &'a str>) {
        let number = |version: &str| -> Vec<u32> {
            version.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).take(2).collect()
        };
        let Some(oldest) = versions.into_iter().filter(|version| number(version).len() == 2).min_by_key(|v| number(v))
        else {
            return;
        };
        if number(oldest)[..] >= LANDLOCK_KERNEL[..] {
            return self.expect::<String>("kernel", Ok(format!("{oldest}, new enough for Landlock ABI 3")), "");
        }
        let [major, minor] = LANDLOCK_KERNEL;
        self.warn(
            "kernel",
            format!("a node runs Linux {oldest}, and Landlock ABI 3 came with {major}.{minor}"),
            "sandboxes of OpenShell 0.1 and later do not start without it; use newer nodes, unless this kernel has it backported",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_kernel_decides_and_versions_compare_as_numbers() {
        let level = |versions: &[&str]| {
            let mut checks = Checks::default();
            checks.kernels(versions.iter().copied());
            checks.0.pop().map(|check| check.level)
        };
        assert_eq!(level(&["6.2.0-1018-azure", "6.12.9+deb13"]), Some("ok"));
        assert_eq!(level(&["6.10.1", "6.1.0-37-amd64"]), Some("warn"));
        assert_eq!(level(&["5.14.0-427.el9.x86_64"]), Some("warn"));
        assert_eq!(level(&["", "unknown"]), None);
    }
}
