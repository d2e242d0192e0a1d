//! Which replica each Pod of the gateway is. A Deployment's Pods have random names, and tests need numbers that last.

use std::collections::HashMap;

use sandbox_harness_core::model::object::Object;

/// By the Pod's UID. A Pod keeps its number, also once it has gone.
#[derive(Default)]
pub struct Numbers(HashMap<String, usize>);

impl Numbers {
    pub fn of(&self, uid: &str) -> Option<usize> {
        self.0.get(uid).copied()
    }

    /// Gives each new one of `pods` the lowest number that no other Pod of its owner is using, and returns those.
    /// So a Pod gets the number of the one that it replaces, and a rollout's Pods count from 1 beside the old ones.
    pub fn assign<'a>(&mut self, pods: &'a [Object]) -> Vec<(usize, &'a Object)> {
        let owner = |pod: &Object| pod.owner_references.first().map(|owner| owner.uid.clone());
        let mut new = Vec::from_iter(pods.iter().filter(|pod| self.of(&pod.uid).is_none()));
        new.sort_by_key(|pod| (pod.creation_timestamp, &pod.name));
        let number = |pod: &'a Object| {
            let siblings = pods.iter().filter(|other| !other.is_terminating() && owner(other) == owner(pod));
            let taken = Vec::from_iter(siblings.filter_map(|other| self.of(&other.uid)));
            let free = (1..=taken.len()).find(|number| !taken.contains(number)).unwrap_or(taken.len() + 1);
            self.0.insert(pod.uid.clone(), free);
            (free, pod)
        };
        new.into_iter().map(number).collect()
    }
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::model::object::Kind;
    use serde_json::json;

    use super::*;

    /// Each word is a Pod, whose first letter is its owner. One that ends in `!` is terminating.
    fn numbered(numbers: &mut Numbers, words: &str) -> Vec<usize> {
        let pod = |word: &str| {
            let (uid, deleted) = (word.trim_end_matches('!'), word.ends_with('!').then_some("2026-01-01T00:00:00Z"));
            let owner = json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": word[..1] });
            let metadata = json!({ "name": uid, "uid": uid, "deletionTimestamp": deleted, "ownerReferences": [owner] });
            Object::of(Kind::POD, &json!({ "metadata": metadata }))
        };
        let pods = Vec::from_iter(words.split(' ').map(pod));
        numbers.assign(&pods);
        pods.iter().map(|pod| numbers.of(&pod.uid).unwrap()).collect()
    }

    #[test]
    fn a_pod_takes_the_number_of_the_one_that_it_replaces() {
        let numbers = &mut Numbers::default();
        assert_eq!(numbered(numbers, "ay ax az"), [2, 1, 3]);
        assert_eq!(numbered(numbers, "ax ay! az aa"), [1, 2, 3, 2]);
        assert_eq!(numbered(numbers, "ax az aa bx"), [1, 3, 2, 1], "a rollout begins");
        assert_eq!(numbered(numbers, "bx by bz"), [1, 2, 3]);
        assert_eq!(numbers.of("ay"), Some(2));
    }
}
