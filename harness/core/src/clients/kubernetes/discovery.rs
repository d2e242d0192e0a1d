//! The kinds of object that the cluster serves.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};

use super::Cluster;
use crate::Result;
use crate::model::object::Kind;
use crate::util::threads::parallel;

impl Cluster {
    /// Every kind that goes with its namespace, each in its preferred version. It fails if any API group does not answer.
    pub fn namespaced_kinds(&self) -> Result<Vec<Kind>> {
        let groups = self.get_typed::<APIGroupList>("/apis")?.groups;
        let versions =
            groups.into_iter().flat_map(|group| group.versions).map(|it| format!("/apis/{}", it.group_version));
        let mut kinds = BTreeMap::new();
        for list in parallel(versions.chain(["/api/v1".into()]), |path| self.get_typed::<APIResourceList>(&path)) {
            let APIResourceList { group_version, resources } = match list {
                // Its CRD has just been deleted.
                Err(error) if error.http_status() == Some(404) => continue,
                list => list?,
            };
            for resource in resources.into_iter().filter(is_stored_in_a_namespace) {
                let kind = Kind::discovered(&resource.kind, &group_version, &resource.name);
                // A group lists its preferred version first.
                kinds.entry((kind.group_and_version().0, kind.plural)).or_insert(kind);
            }
        }
        Ok(kinds.into_values().collect())
    }
}

/// What cannot be deleted, such as a Pod's metrics, is only a view of something else.
fn is_stored_in_a_namespace(resource: &APIResource) -> bool {
    resource.namespaced && ["list", "delete"].iter().all(|verb| resource.verbs.iter().any(|known| known == verb))
}
