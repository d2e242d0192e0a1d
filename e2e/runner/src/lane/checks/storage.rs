//! Whether the gateway's and the sandboxes' volume claims, which name no class, can be bound.

use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::Kind;
use serde_json::Value;

use super::Checks;

const STORAGE_CLASS: Kind = Kind::new("StorageClass", "storage.k8s.io/v1", "storageclasses");
const VOLUME: Kind = Kind::new("PersistentVolume", "v1", "persistentvolumes");

/// Kubernetes honours both.
const IS_DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

const NAME: &str = "StorageClass";
const NO_DEFAULT: &str = "the cluster has no default StorageClass";
const REMEDY: &str = "annotate one with storageclass.kubernetes.io/is-default-class=true";

impl Checks {
    /// It fails only if the claims are sure to stay pending.
    pub(super) fn storage(&mut self, cluster: &Cluster, environment: &Environment) {
        let list = |kind| cluster.list_whole(kind, &Select::everywhere());
        let classes = match list(STORAGE_CLASS) {
            Ok(classes) => classes,
            Err(error) => return self.warn(NAME, error.to_string(), "make sure that one is the default"),
        };
        let names_a_class = |file| std::fs::read_to_string(file).is_ok_and(|values| values.contains("torageClass"));
        let is_free = |volume: &Value| {
            volume["status"]["phase"] == "Available"
                && volume["spec"]["storageClassName"].as_str().is_none_or(str::is_empty)
        };
        let outcome = match default_class(&classes) {
            Some(name) => Ok(name.into()),
            None if list(VOLUME).is_ok_and(|volumes| volumes.iter().any(is_free)) => {
                return self.warn(NAME, format!("{NO_DEFAULT}, so each claim needs a free volume of no class"), REMEDY);
            }
            None if environment.paths("OPENSHELL_E2E_KUBE_EXTRA_VALUES").into_iter().any(names_a_class) => {
                return self.warn(NAME, format!("{NO_DEFAULT}, so your values must name one for each claim"), REMEDY);
            }
            None => Err(format!("{NO_DEFAULT}, so the gateway's and the sandboxes' volumes would stay pending")),
        };
        self.expect(NAME, outcome, REMEDY);
    }
}

/// Of several, Kubernetes takes the newest, and of those the first by name.
fn default_class(classes: &[Value]) -> Option<&str> {
    let marked = classes.iter().map(|class| &class["metadata"]);
    let marked = marked.filter(|class| IS_DEFAULT.iter().any(|key| class["annotations"][key] == "true"));
    marked.max_by_key(|class| (class["creationTimestamp"].as_str(), std::cmp::Reverse(class["name"].as_str())))?["name"]
        .as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_is_the_newest_class_with_either_annotation() {
        let class = |name: &str, year: &str, key: &str, value: &str| json!({ "metadata": { "name": name, "creationTimestamp": year, "annotations": { key: value } } });
        let [current, beta] = IS_DEFAULT;
        let classes = [
            class("off", "2024", current, "false"),
            class("old", "2020", current, "true"),
            class("beta", "2022", beta, "true"),
            class("twin", "2022", current, "true"),
        ];
        let defaults = [1, 2, 3, 4].map(|count| default_class(&classes[..count]));
        assert_eq!(defaults, [None, Some("old"), Some("beta"), Some("beta")]);
    }
}
