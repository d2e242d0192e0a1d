//! Permits for what a lane or a run makes for itself: a release, namespaces, bindings, records, a cluster.
//!
//! A lane's record only says where to look. The permit comes from the run's label on the object.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use k8s_openapi::api::rbac::v1::RoleBinding;

use super::{Permit, Refusal};
use crate::model::names::RunId;
use crate::model::object::{Kind, Object};
use crate::model::upstream::{FENCES, is_spare};

/// The label of a run's Lease. Its value, like that of the next two, is the run's id.
pub const LEASE_LABEL: &str = "sandbox-harness/run";

/// The label of what a lane installs.
pub const RUN_LABEL: &str = "sandbox-e2e-run";

/// The label of the ConfigMap that holds a lane's record.
pub const RECORD_LABEL: &str = "sandbox-e2e-lane";

/// Names the one namespace whose record may have the object deleted.
const HOME_LABEL: &str = "sandbox-e2e-home";

/// The name of the gateway's Helm release.
pub const RELEASE: &str = "openshell";

/// Leave to delete the Lease of `run`.
pub fn lease(run: &RunId, lease: &Object) -> Result<Permit<Object>, Refusal> {
    let is_marked = lease.name == run.resource_name() && lease.label(LEASE_LABEL) == Some(run.as_str());
    if lease.kind == Kind::LEASE && is_marked { Ok(Permit(lease.clone())) } else { Err(Refusal::Unmarked) }
}

/// A Helm release, by the object in which Helm stores its oldest revision.
#[derive(Clone, Debug)]
pub struct HelmRelease(Object);

impl Deref for HelmRelease {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

/// A Kind or k3d cluster, by its name.
#[derive(Clone, Debug)]
pub struct DockerCluster(pub String);

/// All that a lane's own gateway has a record of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnGateway;

/// One lane's claim to what it has made.
#[derive(Clone, Debug)]
pub struct LaneOwnership {
    run: RunId,
    /// The namespace of its release and its record.
    home: String,
    /// Whether the record is this user's own file. Anybody in `home` can write the one in the cluster.
    is_private: bool,
    /// Whether the lane created `home`, which the label on that namespace shows.
    made_home: bool,
    /// The other namespaces that its release has shown itself to be in.
    also_in: BTreeSet<String>,
}

impl LaneOwnership {
    /// For a record on this machine.
    pub fn private(run: &RunId, home: &str) -> Self {
        Self { run: run.clone(), home: home.into(), is_private: true, made_home: false, also_in: BTreeSet::new() }
    }

    /// For a record that was read in the namespace `home`. `bindings` are from the
    /// other namespaces that it names: Helm notes on each where its release is.
    pub fn from_cluster(run: &RunId, home: &Object, bindings: &[RoleBinding]) -> Self {
        let is_its_releases = |binding: &&RoleBinding| {
            let noted = |key: &str| binding.metadata.annotations.as_ref()?.get(key).map(String::as_str);
            noted("meta.helm.sh/release-name") == Some(RELEASE)
                && noted("meta.helm.sh/release-namespace") == Some(&home.name)
        };
        let also_in = bindings.iter().filter(is_its_releases).filter_map(|binding| binding.metadata.namespace.clone());
        Self {
            is_private: false,
            made_home: home.label(RUN_LABEL) == Some(run.as_str()),
            also_in: also_in.collect(),
            ..Self::private(run, &home.name)
        }
    }

    /// The labels that mark an object as this lane's.
    pub fn labels(&self) -> BTreeMap<String, String> {
        [(RUN_LABEL.into(), self.run.to_string()), (HOME_LABEL.into(), self.home.clone())].into()
    }

    /// Whether the record may lead to deletes in `namespace`.
    pub fn reaches(&self, namespace: &str) -> bool {
        self.is_private || namespace == self.home || self.also_in.contains(namespace)
    }

    /// Leave to delete an object that carries the lane's label.
    pub fn for_object(&self, object: &Object) -> Result<Permit<Object>, Refusal> {
        let is_labelled = [RUN_LABEL, RECORD_LABEL].iter().any(|key| object.label(key) == Some(self.run.as_str()));
        let namespace = if object.kind == Kind::NAMESPACE { Some(&object.name) } else { object.namespace.as_ref() };
        let is_in_reach = match object.label(HOME_LABEL) {
            Some(home) => home == self.home,
            None => self.is_private || self.made_home || namespace.is_some_and(|namespace| self.reaches(namespace)),
        };
        match (is_labelled, is_in_reach) {
            (false, _) => Err(Refusal::Unmarked),
            (true, false) => Err(Refusal::OutOfReach),
            (true, true) => Ok(Permit(object.clone())),
        }
    }

    /// Leave to uninstall the release that Helm has `stored` in this object.
    pub fn for_release(&self, stored: &Object) -> Result<Permit<HelmRelease>, Refusal> {
        self.for_object(stored).map(|Permit(stored)| Permit(HelmRelease(stored)))
    }

    /// Leave to empty the gateway of `release` before that is uninstalled. `in_use` is the name of the gateway that the
    /// CLI would ask. A database of the user's may have records of anybody's.
    pub fn for_gateway(
        &self,
        _release: &Permit<HelmRelease>,
        in_use: Option<&str>,
        has_users_database: bool,
    ) -> Result<Permit<OwnGateway>, Refusal> {
        match in_use {
            _ if has_users_database => Err(Refusal::InUse),
            Some(name) if name == self.run.resource_name() => Ok(Permit(OwnGateway)),
            _ => Err(Refusal::Unmarked),
        }
    }

    /// Leave to delete a part of `release`. The chart's
    /// objects cannot carry our label, so they must be marked as the release's and be no older than it.
    /// `generated` names the Secrets that its hooks make, which have no mark at all.
    pub fn for_part(
        &self,
        release: &Permit<HelmRelease>,
        part: &Object,
        generated: &[String],
    ) -> Result<Permit<Object>, Refusal> {
        let is_plausible = self.is_private || part.name.starts_with(&format!("{RELEASE}-"));
        if !looks_like_part(part, generated.iter().filter(|_| is_plausible))
            || part.creation_timestamp < release.creation_timestamp
        {
            return Err(Refusal::Unmarked);
        }
        // Another gateway may keep its spares in the same namespace, under the same gateway id.
        if is_spare(part) && !self.has_own_gateway_id(part) {
            return Err(Refusal::Unmarked);
        }
        let is_in_reach = part.namespace.as_ref().is_some_and(|namespace| self.reaches(namespace));
        if is_in_reach { Ok(Permit(part.clone())) } else { Err(Refusal::OutOfReach) }
    }

    /// Leave to delete a namespace that the gateway of `release` made for a workspace.
    pub fn for_workspace(
        &self,
        release: &Permit<HelmRelease>,
        namespace: &Object,
        admits: Option<&str>,
    ) -> Result<Permit<Object>, Refusal> {
        let is_new = namespace.creation_timestamp >= release.creation_timestamp;
        if is_new && self.made_workspace(namespace, admits) {
            Ok(Permit(namespace.clone()))
        } else {
            Err(Refusal::Unmarked)
        }
    }

    /// Whether this lane's gateway made `namespace`, and not another one with the same id. A gateway
    /// gives each a NetworkPolicy that `admits` its own namespace, unless those are turned off.
    pub fn made_workspace(&self, namespace: &Object, admits: Option<&str>) -> bool {
        let has_own_id = self.has_own_gateway_id(namespace);
        admits.map_or(has_own_id && (self.is_private || self.made_home), |admitted| admitted == self.home)
    }

    fn has_own_gateway_id(&self, object: &Object) -> bool {
        object.label("openshell.ai/gateway-id") == Some(&own_gateway_id(&self.run))
    }

    /// Leave to delete the Kind or k3d cluster that has the run's id in its name.
    pub fn for_cluster(&self) -> Result<Permit<DockerCluster>, Refusal> {
        if self.is_private { Ok(Permit(DockerCluster(self.run.resource_name()))) } else { Err(Refusal::OutOfReach) }
    }
}

impl Permit<Object> {
    /// A namespace or a CRD takes its contents with it, so it stays while any of them is somebody else's.
    pub fn unless_it_holds<T>(self, others: &[T]) -> Result<Self, Refusal> {
        if others.is_empty() { Ok(self) } else { Err(Refusal::InUse) }
    }
}

/// An id that no other gateway has.
pub fn own_gateway_id(run: &RunId) -> String {
    format!("e2e-{run}")
}

/// Whether `object` is marked as a part of some release of the chart.
pub fn looks_like_part<'a>(object: &Object, generated: impl IntoIterator<Item = &'a String>) -> bool {
    // A sandbox's parts go with their sandbox, or not at all.
    if object.owner_references.iter().any(|owner| owner.kind == "Sandbox") || object.sandbox_id().is_some() {
        return false;
    }
    match object.kind {
        kind if Kind::SANDBOXES.contains(&kind) => is_spare(object),
        _ if object.label("app.kubernetes.io/instance") == Some(RELEASE) => true,
        Kind::NETWORK_POLICY => FENCES.contains(&object.name.as_str()),
        Kind::SECRET => generated.into_iter().any(|name| *name == object.name),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use fastrand::Rng;

    use super::*;

    fn object(kind: Kind, place: &str, labels: &[(&str, &str)], second: u64) -> Object {
        let (namespace, name) =
            place.split_once('/').map_or((None, place), |(namespace, name)| (Some(namespace.into()), name));
        Object {
            kind,
            namespace,
            name: name.into(),
            labels: labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            creation_timestamp: Some(UNIX_EPOCH + Duration::from_secs(second)),
            ..Object::default()
        }
    }

    fn forged() -> LaneOwnership {
        LaneOwnership::from_cluster(&"aaaaaa".parse().unwrap(), &object(Kind::NAMESPACE, "home", &[], 0), &[])
    }

    #[test]
    fn whatever_a_record_in_the_cluster_says_an_unmarked_object_gets_no_permit() {
        let ownership = forged();
        let release =
            ownership.for_release(&object(Kind::SECRET, "home/release", &[(RUN_LABEL, "aaaaaa")], 5)).unwrap();
        let labels = [
            (RUN_LABEL, "bbbbbb"),
            (RECORD_LABEL, "bbbbbb"),
            (HOME_LABEL, "home"),
            ("app.kubernetes.io/instance", "other"),
        ];
        for seed in 0..2000 {
            let mut rng = Rng::with_seed(seed);
            let kind =
                rng.choice([Kind::SECRET, Kind::PVC, Kind::NAMESPACE, Kind::LEASE, Kind::NETWORK_POLICY]).unwrap();
            let (place, count) = (rng.choice(["home/theirs", "team/theirs", "home", "team"]).unwrap(), rng.usize(..4));
            let theirs = object(kind, place, &rng.choose_multiple(labels, count), rng.u64(..10));
            let permits = [
                ownership.for_object(&theirs),
                ownership.for_part(&release, &theirs, std::slice::from_ref(&theirs.name)),
                ownership.for_workspace(&release, &theirs, rng.choice([None, Some("team")]).unwrap()),
                lease(&ownership.run, &theirs),
            ];
            assert!(permits.iter().all(Result::is_err), "seed {seed}: {theirs:?}");
        }
    }

    #[test]
    fn a_record_in_the_cluster_reaches_only_what_names_its_namespace() {
        let ours = (RUN_LABEL, "aaaaaa");
        for (kind, place, labels, expected) in [
            (Kind::SECRET, "home/a", &[ours][..], true),
            (Kind::NAMESPACE, "home", &[ours], true),
            (Kind::NAMESPACE, "team", &[ours, (HOME_LABEL, "home")], true),
            (Kind::NAMESPACE, "team", &[ours, (HOME_LABEL, "team")], false),
            (Kind::NAMESPACE, "team", &[ours], false),
            (Kind::SECRET, "team/a", &[ours], false),
        ] {
            assert_eq!(forged().for_object(&object(kind, place, labels, 0)).is_ok(), expected, "{place} {labels:?}");
        }
        assert!(forged().for_cluster().is_err());
    }

    #[test]
    fn a_part_is_the_releases_only_if_it_is_no_older() {
        let ownership = forged();
        let release =
            ownership.for_release(&object(Kind::SECRET, "home/release", &[(RUN_LABEL, "aaaaaa")], 5)).unwrap();
        let volume = |second| object(Kind::PVC, "home/data", &[("app.kubernetes.io/instance", RELEASE)], second);
        assert_eq!([4, 5].map(|second| ownership.for_part(&release, &volume(second), &[]).is_ok()), [false, true]);
    }
}
