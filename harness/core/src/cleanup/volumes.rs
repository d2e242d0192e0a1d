//! PersistentVolumes that outlive their claims. They are outside any namespace, and the cluster's administrator has
//! chosen to keep them, so they are reported and never deleted.

use std::cmp::Reverse;

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

use crate::clients::kubernetes::{Cluster, Select};
use crate::model::fields::text;
use crate::model::object::{Kind, Object};

/// Kubernetes honours both.
const IS_DEFAULT: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// A warning for each volume that will stay although its claim has been deleted. `whose` is given the name, namespace
/// and UID of each volume's claim, and names its owner if that is one of ours.
pub fn retained(cluster: &Cluster, whose: impl Fn(&Object) -> Option<String>) -> Vec<String> {
    let volumes = match cluster.list_typed::<PersistentVolume>(&Select::everywhere()) {
        Ok(volumes) => volumes,
        Err(_) if default_policy(cluster).is_some_and(|(_, policy)| policy == "Delete") => return Vec::new(),
        Err(error) => {
            return vec![format!(
                "volumes that outlive their claims were not audited: {error}\n  deploy/volumes.yaml allows that"
            )];
        }
    };
    let warning = |volume: &PersistentVolume| {
        let (spec, status) = (volume.spec.as_ref()?, volume.status.clone().unwrap_or_default());
        let why = match (text(&spec.persistent_volume_reclaim_policy), text(&status.phase)) {
            ("Retain", _) => "its reclaim policy is Retain".to_owned(),
            (_, "Failed") => format!("it could not be reclaimed: {}", text(&status.message)),
            _ => return None,
        };
        let claim = spec.claim_ref.as_ref()?;
        let owner = whose(&Object {
            kind: Kind::PVC,
            name: text(&claim.name).into(),
            namespace: claim.namespace.clone(),
            uid: text(&claim.uid).into(),
            ..Object::default()
        })?;
        let volume = Object::from(volume);
        Some(format!(
            "{volume} of {owner} stays with its disk, because {why}\n  inspect: {}",
            cluster.kubectl("describe", &volume)
        ))
    };
    volumes.iter().filter_map(warning).collect()
}

/// The name and the reclaim policy of the default StorageClass, if there is one and it may be read.
pub fn default_policy(cluster: &Cluster) -> Option<(String, String)> {
    let classes = cluster.list_typed(&Select::everywhere()).ok()?;
    let class = default_class(&classes)?;
    Some((class.name_any(), text(&class.reclaim_policy).into()))
}

/// Of several, Kubernetes takes the newest, and of those the first by name.
pub fn default_class(classes: &[StorageClass]) -> Option<&StorageClass> {
    let is_marked = |class: &&StorageClass| {
        IS_DEFAULT.iter().any(|key| class.annotations().get(*key).is_some_and(|is| is == "true"))
    };
    classes.iter().filter(is_marked).max_by_key(|class| (class.creation_timestamp(), Reverse(class.name_any())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fields::decode;

    #[test]
    fn the_default_is_the_newest_class_with_either_annotation() {
        let class = |name: &str, year: &str, key: &str, value: &str| {
            let created = format!("{year}-01-01T00:00:00Z");
            decode(
                &json!({ "metadata": { "name": name, "creationTimestamp": created, "annotations": { key: value } } }),
            )
        };
        let [current, beta] = IS_DEFAULT;
        let classes = [
            class("off", "2024", current, "false"),
            class("old", "2020", current, "true"),
            class("beta", "2022", beta, "true"),
            class("twin", "2022", current, "true"),
        ];
        let defaults =
            [1, 2, 3, 4].map(|count| default_class(&classes[..count]).map(|class| text(&class.metadata.name)));
        assert_eq!(defaults, [None, Some("old"), Some("beta"), Some("beta")]);
    }
}
