//! A sandbox's dependents are the objects that it owns, directly or through its Pods. This finds
//! them, and waits for them to go after the sandbox has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::Result;
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::claim::Claim;
use crate::model::leak::{Leak, Trouble};
use crate::model::look::Unchecked;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::threads::parallel;

/// A sandbox, with the UIDs that its dependents may name as their owner.
#[derive(Clone, Debug)]
pub struct Lineage {
    claim: Claim,
    namespace: String,
    uids: Vec<String>,
}

impl Lineage {
    /// `pods` are the UIDs of the Pods that it has had. `None` if its resource was never seen.
    pub fn of(claim: &Claim, pods: &[String]) -> Option<Self> {
        let place = claim.resource.as_ref()?;
        let uids = pods.iter().chain([&place.uid]).cloned().collect();
        Some(Self { claim: claim.clone(), namespace: place.namespace.clone(), uids })
    }
}

/// The dependents that have outlived one sandbox.
pub struct Survivors {
    pub claim: Claim,
    pub(crate) objects: Vec<Object>,
    pub leak: Leak,
}

/// Waits for the dependents of all the `removed` sandboxes at once, and returns those that stay.
pub fn await_gone(
    cluster: &Cluster,
    removed: &[Lineage],
    timeout: Duration,
    unchecked: &mut Unchecked,
) -> Result<Vec<Survivors>> {
    let (deadline, mut family) = (Deadline::after(timeout), Family::new(removed));
    let namespaces: BTreeSet<_> = removed.iter().map(|lineage| lineage.namespace.as_str()).collect();
    let left = loop {
        let left = family.members(list(cluster, namespaces.iter().copied(), unchecked)?);
        if left.is_empty() || deadline.passed() {
            break left;
        }
        cluster.await_gone(left.into_values().flatten().collect(), deadline)?;
    };
    let survivors = |(index, objects): (usize, Vec<Object>)| {
        let claim = removed[index].claim.clone();
        let reasons = parallel(&objects, |object| {
            [vec![format!("{object} is {}", object.why_it_remains())], cluster.why_not_gone(object)].concat().join("; ")
        });
        let leak = claim.leak(Trouble::Dependents(timeout), reasons, cluster.kubectl("describe", &objects[0]));
        Survivors { claim, objects, leak }
    };
    Ok(left.into_iter().map(survivors).collect())
}

/// The metadata of every object in `namespaces` that is of a kind that a Sandbox may own.
///
/// Pods must be readable. Any other kind that is forbidden goes into `unchecked`.
pub fn list<'a>(
    cluster: &Cluster,
    namespaces: impl IntoIterator<Item = &'a str>,
    unchecked: &mut Unchecked,
) -> Result<Vec<Object>> {
    let lists = namespaces.into_iter().flat_map(|namespace| Kind::DEPENDENTS.map(|kind| (kind, namespace)));
    let listed = parallel(lists, |(kind, namespace)| (kind, namespace, cluster.list(kind, &Select::within(namespace))));
    let mut objects = Vec::new();
    for (kind, namespace, listed) in listed {
        match listed {
            Err(error) if error.is_forbidden() && kind != Kind::POD => {
                unchecked
                    .add(kind.plural, format_args!("it is forbidden to list {} in namespace {namespace}", kind.plural));
            }
            listed => objects.extend(listed?),
        }
    }
    Ok(objects)
}

/// Finds which sandbox each object belongs to. It remembers the Pods that it has seen, so that a
/// Pod's Secret is still recognised after the Pod has gone.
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
