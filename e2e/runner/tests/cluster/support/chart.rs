//! A world for the lanes that install a chart. Helm and the API server are real. The chart is a
//! stand-in, and a port-forward to its Pod leads to the simulator.

use std::fs;
use std::ops::Deref;

use sandbox_harness_core::model::object::Kind;
use serde_json::json;

use super::stand_ins::fixture;
use super::{Job, World};

pub struct ChartLane {
    world: World,
    users_files: [(std::path::PathBuf, Vec<u8>); 2],
}

impl ChartLane {
    pub fn new(mut world: World) -> Self {
        let default = json!({ "storageclass.kubernetes.io/is-default-class": "true" });
        let class = world.cluster.create(
            Kind::STORAGE_CLASS,
            json!({ "metadata": { "name": "standard", "annotations": default }, "provisioner": "none" }),
        );
        assert!(class.err().is_none_or(|error| error.http_status() == Some(409)));

        world.stand_in_for(&["openshell", "kubectl", "helm", "kind", "k3d", "docker"]);
        world.set("STAND_IN_KUBECONFIG", world.get("KUBECONFIG"));
        // The simulated node runs no images.
        world.set("SANDBOX_E2E_RELAY_IMAGE", "none");
        world.set("SANDBOX_E2E_CHART", fixture("stand-ins/chart"));

        fs::create_dir_all(world.path("config/openshell")).unwrap();
        let users_files = [world.kubeconfig(|_| ()), world.write("config/openshell/active_gateway", "production")];
        world.set("KUBECONFIG", &users_files[0]);
        world.set("XDG_CONFIG_HOME", world.path("config"));
        Self { world, users_files: users_files.map(|path| (path.clone(), fs::read(path).unwrap())) }
    }

    pub fn run(&self, lane: &str, script: &str) -> Job {
        self.e2e(["run", "--lane", lane, "--", "sh", "-c", script])
    }

    pub fn kind_clusters(&self) -> String {
        self.command("kind").args(["get", "clusters"]).run().stdout
    }

    /// A copy of the chart that has the keys of OpenShell 0.1 too, where a checkout would have it.
    pub fn newest_chart(&self) -> std::path::PathBuf {
        let chart = self.path("checkout/deploy/helm/openshell");
        fs::create_dir_all(chart.join("templates")).unwrap();
        for file in ["Chart.yaml", "values.yaml", "templates/objects.yaml"] {
            let mut text = fs::read_to_string(fixture("stand-ins/chart").join(file)).unwrap();
            text.extend((file == "values.yaml").then_some("sandboxRuntime: { image: { registry: '', tag: '' } }\n"));
            fs::write(chart.join(file), text).unwrap();
        }
        chart
    }

    /// Creates a namespace as the gateway with this id would, whose own namespace is `gateway`.
    pub fn managed_namespace(&self, name: &str, gateway_id: &str, gateway: Option<&str>) {
        let labels = json!({ "openshell.ai/managed-by": "openshell", "openshell.ai/gateway-id": gateway_id });
        self.cluster.create(Kind::NAMESPACE, json!({ "metadata": { "name": name, "labels": labels } })).unwrap();
        let Some(gateway) = gateway else { return };
        let peer = json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": gateway } } });
        let policy = json!({
            "metadata": { "name": "ssh", "namespace": name, "labels": labels },
            "spec": { "podSelector": {}, "ingress": [{ "from": [peer] }] },
        });
        self.cluster.create(Kind::NETWORK_POLICY, policy).unwrap();
    }

    /// The objects in the namespace, of the kinds that the chart and the lane make.
    pub fn inventory(&self) -> String {
        self.kubectl([
            "get",
            "pods,services,secrets,configmaps,serviceaccounts,rolebindings,leases,sandboxes",
            "--output=name",
        ])
    }

    #[track_caller]
    pub fn assert_users_files_are_untouched(&self) {
        self.users_files
            .iter()
            .for_each(|(path, before)| assert_eq!(fs::read(path).unwrap(), *before, "{}", path.display()));
        assert_eq!(walkdir::WalkDir::new(self.path("config")).into_iter().count(), 3);
    }
}

impl Deref for ChartLane {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
