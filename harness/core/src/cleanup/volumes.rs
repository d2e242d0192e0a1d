//! PersistentVolumes that outlive their claims. They are outside any namespace, and the cluster's administrator has
//! chosen to keep them, so they are reported and never deleted.

use serde_json::Value;

use crate::clients::kubernetes::{Cluster, Select};
use crate::model::fields::text;
use crate::model::object::{Kind, Object};

/// Kubernetes honours both.
const IS_DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// A warning for each volume that will stay although its claim has been deleted. `whose` is given the name, namespace
/// and UID of each volume's claim, and names its owner if that is one of ours.
pub fn retained(cluster: &Cluster, whose: impl Fn(&Object) -> Option<String>) -> Vec<String> {
    let volumes = match cluster.list_whole(Kind::PERSISTENT_VOLUME, &Select::everywhere()) {
        Ok(volumes) => volumes,
        Err(_) if default_policy(cluster).is_some_and(|(_, policy)| policy == "Delete") => return Vec::new(),
        Err(error) => {
            return vec![format!(
                "volumes that outlive their claims were not audited: {error}\n  deploy/volumes.yaml allows that"
            )];
        }
    };
    let warning = |volume: &Value| {
        let why = match (text(&volume["spec"]["persistentVolumeReclaimPolicy"]), text(&volume["status"]["phase"])) {
            ("Retain", _) => "its reclaim policy is Retain".to_owned(),
            (_, "Failed") => format!("it could not be reclaimed: {}", text(&volume["status"]["message"])),
            _ => return None,
        };
        let owner = whose(&serde_json::from_value(volume["spec"]["claimRef"].clone()).ok()?)?;
        let volume = Object::of(Kind::PERSISTENT_VOLUME, volume);
        Some(format!(
            "{volume} of {owner} stays with its disk, because {why}\n  inspect: {}",
            cluster.kubectl("describe", &volume)
        ))
    };
    volumes.iter().filter_map(warning).collect()
}

/// The name and the reclaim policy of the default StorageClass, if there is one and it may be read.
pub fn default_policy(cluster: &Cluster) -> Option<(String, String)> {
    let classes = cluster.list_whole(Kind::STORAGE_CLASS, &Select::everywhere()).ok()?;
    let class = default_class(&classes)?;
    Some((text(&class["metadata"]["name"]).into(), text(&class["reclaimPolicy"]).into()))
}

/// Of several, Kubernetes takes the newest, and of those the first by name.
pub fn default_class(classes: &[Value]) -> Option<&Value> {
    let marked =
        classes.iter().filter(|class| IS_DEFAULT.iter().any(|key| class["metadata"]["annotations"][key] == "true"));
    marked.max_by_key(|class| {
        (class["metadata"]["creationTimestamp"].as_str(), std::cmp::Reverse(class["metadata"]["name"].as_str()))
    })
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
        let defaults =
            [1, 2, 3, 4].map(|count| default_class(&classes[..count]).map(|class| text(&class["metadata"]["name"])));
        assert_eq!(defaults, [None, Some("old"), Some("beta"), Some("beta")]);
    }
}
