//! Removes the lane's Helm release, and what `helm uninstall` leaves: hooks, generated Secrets, the
//! gateway's volume, and the namespaces of managed workspaces.
//!
//! Once the release has gone, nothing on those objects says whose they were. So they get the lane's
//! label first, and a later try at this step goes by that label alone.

use std::collections::BTreeSet;

use anyhow::Result;
use sandbox_harness_core::cleanup::volumes;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::upstream::is_spare;
use sandbox_harness_core::policy::lane::{HelmRelease, LaneOwnership, looks_like_part};
use sandbox_harness_core::policy::{Permit, Refusal};
use sandbox_harness_core::util::threads::parallel;
use serde_json::json;

use crate::state::Release;
use crate::state::layout::{Layout, admitted_by};
use crate::{CONFIG_MAP, LaneHandle, ROLE, ROLE_BINDING, SERVICE_ACCOUNT, TeardownStep, leftovers};

const KINDS: [Kind; 9] = [
    Kind::JOB,
    CONFIG_MAP,
    Kind::POD,
    Kind::PVC,
    Kind::SECRET,
    Kind::NETWORK_POLICY,
    SERVICE_ACCOUNT,
    ROLE,
    ROLE_BINDING,
];

impl Release {
    pub fn before_install(cluster: &Cluster, layout: Layout) -> Result<Self> {
        let there_before = list_marked(cluster, &layout)?.into_iter().map(|object| object.uid).collect();
        Ok(Self { layout, there_before, uninstalling: false })
    }

    pub fn uninstall(&self, lane: &LaneHandle) -> Result<()> {
        let (cluster, helm) = (lane.cluster()?, lane.helm(&lane.record().namespace)?);
        let ownership = lane.ownership()?;
        let release = helm.own_gateway(&ownership)?;
        let made = |step: &TeardownStep| matches!(step, TeardownStep::Namespace { name } if *name == self.layout.sandbox_namespace);
        let spares_go_anyway = lane.record().undo.iter().any(made);
        let parts = || {
            let mut parts = self.parts(&cluster, &ownership, release.as_ref())?;
            parts.retain(|(part, _)| !(spares_go_anyway && is_spare(part)));
            anyhow::Ok(parts)
        };
        if let Some(release) = &release {
            // Teardown goes on even if this cannot be stored.
            let _ = lane.update(|record| {
                for step in &mut record.undo {
                    if let TeardownStep::Release(release) = step {
                        release.uninstalling = true;
                    }
                }
            });
            parallel(parts()?.into_iter().filter_map(|(_, permit)| permit.ok()), |part| {
                let label = json!({ "metadata": { "uid": part.uid, "labels": ownership.labels() } });
                drop(cluster.patch(part.kind, part.namespace.as_deref(), &part.name, label));
            });
            helm.uninstall(release)?;
        } else if !self.uninstalling || helm.has_gateway(None)? {
            // The install never began, or the name is somebody else's.
            return Ok(());
        }

        let remove = |parts: Parts| {
            let permits = parts
                .into_iter()
                .filter_map(|(part, permit)| permit.inspect_err(|why| tell_spared(lane, &cluster, &part, *why)).ok());
            leftovers::remove(lane, permits.map(Ok).collect(), helm.timeout)
        };
        let left = parts()?;
        let had_job = left.iter().any(|(part, permit)| part.kind == Kind::JOB && permit.is_ok());
        let claims = left.iter().filter(|(part, permit)| part.kind == Kind::PVC && permit.is_ok());
        let claims = Vec::from_iter(claims.map(|(part, _)| part.uid.clone()));
        remove(left)?;
        if !claims.is_empty() {
            let whose = |claim: &Object| claims.contains(&claim.uid).then(|| "the gateway".into());
            volumes::retained(&cluster, whose).into_iter().for_each(|line| lane.warn(line));
        }
        // The hook of an interrupted install was still running, and may have made more.
        if had_job { remove(parts()?) } else { Ok(()) }
    }

    fn parts(
        &self,
        cluster: &Cluster,
        ownership: &LaneOwnership,
        release: Option<&Permit<HelmRelease>>,
    ) -> Result<Parts> {
        let mut parts = Vec::new();
        for part in
            list_marked(cluster, &self.layout)?.into_iter().filter(|part| !self.there_before.contains(&part.uid))
        {
            let permit = match (ownership.for_object(&part), release) {
                (Err(_), Some(release)) if part.kind == Kind::NAMESPACE => {
                    let admitted = admitted_by(cluster, &part.name)?;
                    match ownership.for_workspace(release, &part, admitted.as_deref()) {
                        // It is another gateway's, and no news.
                        Err(_) if admitted.is_some() || !self.layout.is_managed() => continue,
                        permit => permit,
                    }
                }
                (Err(_), Some(release)) => ownership.for_part(release, &part, &self.layout.generated_secrets),
                (permit, _) => permit,
            };
            parts.push((part, permit));
        }
        Ok(parts)
    }
}

/// What looks like the release's and is new, each with its permit.
type Parts = Vec<(Object, Result<Permit<Object>, Refusal>)>;

fn tell_spared(lane: &LaneHandle, cluster: &Cluster, part: &Object, why: Refusal) {
    if !part.is_terminating() {
        lane.warn(format!("{part} stays, because {why}\n  inspect: {}", cluster.kubectl("describe", part)));
    }
}

/// The objects that are marked as a release's with this layout.
fn list_marked(cluster: &Cluster, layout: &Layout) -> Result<Vec<Object>> {
    let namespaces = BTreeSet::from([&layout.namespace, &layout.sandbox_namespace]);
    let lists = namespaces.into_iter().flat_map(|namespace| KINDS.map(|kind| (kind, Select::within(namespace))));
    let lists = parallel(lists, |(kind, select)| cluster.list(kind, &select));
    let mut objects = lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    // A warm pool's spares.
    objects.extend(leftovers::sandboxes(cluster, &Select::within(&layout.sandbox_namespace))?);
    objects.retain(|object| looks_like_part(object, &layout.generated_secrets));

    match cluster.list(Kind::NAMESPACE, &Select::everywhere().labelled(&layout.managed_selector())) {
        // In the other modes the chart gives the gateway no right to create a namespace.
        Err(error) if error.http_status() == Some(403) && !layout.is_managed() => {}
        managed => objects.extend(managed?),
    }
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_marked_as_the_releases_is_a_leftover() {
        let generated = ["openshell-jwt-keys".to_owned()];
        let (instance, pool) = ("app.kubernetes.io/instance", "openshell.ai/warm-pool");
        for (kind, name, labels, expected) in [
            (Kind::SECRET, "openshell-jwt-keys", json!({}), true),
            (Kind::SECRET, "openshell-jwt", json!({}), false),
            (Kind::PVC, "data", json!({ instance: "openshell" }), true),
            (Kind::PVC, "data", json!({ instance: "postgres" }), false),
            (Kind::POD, "supervisor", json!({ instance: "openshell", "openshell.ai/sandbox-id": "1" }), false),
            (Kind::NETWORK_POLICY, "openshell-sandbox-workloads", json!({}), true),
            (Kind::SANDBOXES[0], "spare", json!({ pool: "p" }), true),
            (Kind::SANDBOXES[0], "claimed", json!({ pool: "p", "openshell.ai/sandbox-id": "1" }), false),
            (Kind::SANDBOXES[0], "by-hand", json!({ instance: "openshell" }), false),
        ] {
            let object = Object::of(kind, &json!({ "metadata": { "name": name, "labels": labels } }));
            assert_eq!(looks_like_part(&object, &generated), expected, "{object} {labels}");
        }
    }
}
