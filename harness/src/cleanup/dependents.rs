//! What a removed sandbox owned, directly or through its Pods, and the wait for that to go.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::clients::kubernetes::{Cluster, Select};
use crate::model::claim::Claim;
use crate::model::leak::{Leak, Trouble};
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;
use crate::{Error, Result};

/// A sandbox, with the UIDs that its dependents may name as their owner.
#[derive(Clone, Debug)]
pub struct Lineage {
    claim: Claim,
    namespace: String,
    uids: Vec<String>,
}

impl Lineage {
    /// The lineage of a sandbox that was removed from a cluster, and has had `pods`.
    pub fn of(claim: &Claim, pods: &[String]) -> Option<Self> {
        Self::living(claim, pods).filter(|_| claim.is_gone())
    }

    pub(crate) fn living(claim: &Claim, pods: &[String]) -> Option<Self> {
        let place = claim.resource.as_ref()?;
        let uids = pods.iter().chain([&place.uid]).cloned().collect();
        Some(Self { claim: claim.clone(), namespace: place.namespace.clone(), uids })
    }
}

/// The dependents that outlived their sandboxes.
#[derive(Debug, Default)]
pub struct Dependents {
    /// One for each sandbox that left any.
    pub leaks: Vec<Leak>,
    /// The kinds that could not be read.
    pub not_audited: BTreeSet<String>,
}

impl Dependents {
    /// Waits once, for the dependents of all of `lineages` together.
    pub fn await_gone(cluster: &Cluster, lineages: &[Lineage], timeout: Duration) -> Result<Self> {
        let deadline = Deadline::after(timeout);
        let (mut family, mut verdict) = (Family::new(lineages), Self::default());
        let namespaces: BTreeSet<_> = lineages.iter().map(|lineage| lineage.namespace.as_str()).collect();
        let left = loop {
            let left = family.members(verdict.list(cluster, namespaces.iter().copied())?);
            if left.is_empty() || deadline.passed() {
                break left;
            }
            cluster.await_gone(left.into_values().flatten().collect(), deadline)?;
        };
        verdict.leaks.extend(left.into_iter().map(|(index, objects)| {
            let reasons = objects.iter().map(|object| format!("{object} is {}", object.why_it_remains())).collect();
            lineages[index].claim.leak(Trouble::Dependents(timeout), reasons, cluster.kubectl("describe", &objects[0]))
        }));
        Ok(verdict)
    }

    /// The metadata of every object in `namespaces` that is of a kind that a Sandbox may own.
    ///
    /// Pods must be readable. Any other forbidden kind is noted as not audited.
    pub fn list<'a>(&mut self, cluster: &Cluster, namespaces: impl Iterator<Item = &'a str>) -> Result<Vec<Object>> {
        let lists = namespaces.flat_map(|namespace| Kind::DEPENDENTS.map(|kind| (kind, namespace)));
        let mut objects = Vec::new();
        for (kind, listed) in
            parallel(lists, |(kind, namespace)| (kind, cluster.list(kind, &Select::within(namespace))))
        {
            match listed {
                Err(Error::Kubernetes { action, status: Some(403), .. }) if kind != Kind::POD => {
                    self.not_audited.insert(format!("{} were not audited: it is forbidden to {action}", kind.plural));
                }
                listed => objects.extend(listed?),
            }
        }
        Ok(objects)
    }
}

/// Traces objects to the lineage that they belong to, remembering links that later disappear.
pub(crate) struct Family {
    /// From UIDs and sandbox ids to the index of their lineage.
    known: HashMap<String, usize>,
}

impl Family {
    pub(crate) fn new(lineages: &[Lineage]) -> Self {
        let keys = lineages.iter().enumerate().flat_map(|(index, lineage)| {
            lineage.uids.iter().chain(&lineage.claim.id).map(move |key| (key.clone(), index))
        });
        Self { known: keys.collect() }
    }

    /// Those of `objects` that belong to a lineage, by its index.
    pub(crate) fn members(&mut self, mut objects: Vec<Object>) -> BTreeMap<usize, Vec<Object>> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        loop {
            let before = objects.len();
            for object in std::mem::take(&mut objects) {
                let owners = object.owner_references.iter().map(|owner| owner.uid.as_str());
                let index = owners.chain(object.sandbox_id()).find_map(|key| self.known.get(key).copied());
                match index {
                    Some(index) => {
                        self.known.insert(object.uid.clone(), index);
                        members.entry(index).or_default().push(object);
                    }
                    None => objects.push(object),
                }
            }
            if objects.len() == before {
                return members;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::claim::Proof;

    fn object(uid: &str, owner: &str) -> Object {
        let owners = json!([{ "kind": "Any", "name": owner, "uid": owner }]);
        Object::of(Kind::SECRET, &json!({ "metadata": { "name": uid, "uid": uid, "ownerReferences": owners } }))
    }

    fn names(members: BTreeMap<usize, Vec<Object>>) -> Vec<String> {
        members.into_values().flatten().map(|object| object.name).collect()
    }

    #[test]
    fn ownership_is_transitive_and_outlasts_the_middle_link() {
        let claim = Claim { id: Some("id".into()), ..Claim::new("db", "default", Proof::Labelled) };
        let mut family = Family::new(&[Lineage { claim, namespace: "ns".into(), uids: vec!["sandbox".into()] }]);
        let labelled = Object { labels: [(Object::ID_LABEL.into(), "id".into())].into(), ..object("pull", "old-pod") };

        let first = vec![object("secret", "pod"), object("pod", "sandbox"), object("fence", "nobody"), labelled];
        assert_eq!(names(family.members(first)), ["pod", "pull", "secret"]);
        assert_eq!(names(family.members(vec![object("secret", "pod"), object("fence", "nobody")])), ["secret"]);
    }
}
