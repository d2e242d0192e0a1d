//! Whether the gateway's and the sandboxes' volume claims, which name no class, can be bound.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use sandbox_harness_core::cleanup::volumes::{default_class, default_policy};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::fields::text;

use super::Checks;

const NAME: &str = "StorageClass";
const NO_DEFAULT: &str = "the cluster has no default StorageClass";
const REMEDY: &str = "annotate one with storageclass.kubernetes.io/is-default-class=true";

impl Checks {
    /// It fails only if the claims are sure to stay pending.
    pub(super) fn storage(&mut self, cluster: &Cluster, environment: &Environment) {
        let everywhere = Select::everywhere();
        let classes = match cluster.list_typed(&everywhere) {
            Ok(classes) => classes,
            Err(error) => return self.warn(NAME, error.to_string(), "make sure that one is the default"),
        };
        let names_a_class = |file| std::fs::read_to_string(file).is_ok_and(|values| values.contains("torageClass"));
        let is_free = |volume: &PersistentVolume| {
            volume.status.as_ref().is_some_and(|status| text(&status.phase) == "Available")
                && volume.spec.as_ref().is_none_or(|spec| text(&spec.storage_class_name).is_empty())
        };
        let outcome = match default_class(&classes) {
            Some(class) => Ok(class.name_any()),
            None if cluster.list_typed(&everywhere).is_ok_and(|volumes| volumes.iter().any(is_free)) => {
                return self.warn(NAME, format!("{NO_DEFAULT}, so each claim needs a free volume of no class"), REMEDY);
            }
            None if environment.paths("OPENSHELL_E2E_KUBE_EXTRA_VALUES").into_iter().any(names_a_class) => {
                return self.warn(NAME, format!("{NO_DEFAULT}, so your values must name one for each claim"), REMEDY);
            }
            None => Err(format!("{NO_DEFAULT}, so the gateway's and the sandboxes' volumes would stay pending")),
        };
        self.expect(NAME, outcome, REMEDY);
    }

    /// Under `Retain`, no teardown can give the disks back.
    pub(super) fn reclaim_policy(&mut self, cluster: &Cluster) {
        if let Some((class, _)) = default_policy(cluster).filter(|(_, policy)| policy == "Retain") {
            self.warn(
                "volumes",
                format!(
                    "StorageClass {class} has the reclaim policy Retain, so each sandbox leaves a PersistentVolume"
                ),
                "use a class whose policy is Delete, or remove the volumes that each run names",
            );
        }
    }
}
