//! Which sandbox a request or an object belongs to, learnt from the labels of the objects that pass.

use std::collections::HashMap;

use sandbox_harness_core::model::faults::protocol::SandboxKey;
use sandbox_harness_core::model::object::Object;

use super::request::ApiRequest;

/// Kubernetes' own limit. It bounds the search for an id inside a name.
const LONGEST_NAME: usize = 253;

#[derive(Default)]
pub struct Directory {
    by_id: HashMap<String, SandboxKey>,
    /// By the namespace and name of the Sandbox resource, which its Pod shares.
    by_name: HashMap<(String, String), SandboxKey>,
    resources: HashMap<SandboxKey, Object>,
}

impl Directory {
    /// The sandbox that `object` is, or is a part of. A Sandbox resource is remembered.
    pub fn owner_of_object(&mut self, resource: &str, namespace: &str, object: &Object) -> Option<SandboxKey> {
        if let ("sandboxes", Some(id)) = (resource, object.sandbox_id()) {
            let key = SandboxKey { workspace: object.workspace().into(), name: object.sandbox_name().into() };
            self.by_id.insert(id.into(), key.clone());
            self.by_name.insert((namespace.into(), object.name.clone()), key.clone());
            self.resources.insert(key.clone(), Object { namespace: Some(namespace.into()), ..object.clone() });
            return Some(key);
        }
        let owners = object.owner_references.iter().map(|owner| owner.name.as_str());
        let mut words = object.sandbox_id().into_iter().chain([object.name.as_str()]).chain(owners);
        words.find_map(|word| self.find(namespace, word))
    }

    /// The sandbox that `request` is about. `body` is the object that it sends, if any.
    pub fn owner_of_request(&mut self, request: &ApiRequest, body: Option<&Object>) -> Option<SandboxKey> {
        let namespace = request.namespace.as_deref().unwrap_or_default();
        match (&request.name, body) {
            (Some(name), _) => self.find(namespace, name),
            (None, Some(object)) => self.owner_of_object(&request.resource, namespace, object),
            (None, None) => request.selected().find_map(|word| self.by_id.get(word).cloned()),
        }
    }

    /// The sandbox's Sandbox resource, as last seen. It has no UID until a watch has shown it.
    pub fn resource(&self, sandbox: &SandboxKey) -> Option<Object> {
        self.resources.get(sandbox).cloned()
    }

    /// Finds a resource's name, or an id anywhere between the hyphens of a name such as `os-supervisor-ID`.
    fn find(&self, namespace: &str, word: &str) -> Option<SandboxKey> {
        let by_id = || {
            let hyphens = || word.match_indices('-').map(|(at, _)| at);
            let starts = [0].into_iter().chain(hyphens().map(|at| at + 1));
            let mut parts = starts.flat_map(|start| {
                hyphens().chain([word.len()]).filter(move |end| *end > start).map(move |end| &word[start..end])
            });
            parts.find_map(|part| self.by_id.get(part))
        };
        let named = self.by_name.get(&(namespace.into(), word.into()));
        named.or_else(|| (word.len() <= LONGEST_NAME).then(by_id)?).cloned()
    }
}

#[cfg(test)]
mod tests {
    use http::Method;
    use sandbox_harness_core::model::object::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_belongs_to_the_sandbox_that_it_names_and_to_no_other() {
        let mut directory = Directory::default();
        for (name, id) in [("db", "11-aa"), ("db-2", "22-bb")] {
            let labels = json!({ "openshell.ai/sandbox-id": id, "openshell.ai/sandbox-name": name });
            let whole = json!({ "metadata": { "name": format!("default--{name}"), "labels": labels } });
            directory.owner_of_object("sandboxes", "ns", &Object::of(Kind::default(), &whole));
        }
        for (uri, expected) in [
            ("/api/v1/namespaces/ns/pods/default--db", Some("db")),
            ("/api/v1/namespaces/ns/pods/default--db-2", Some("db-2")),
            ("/api/v1/namespaces/ns/secrets/os-sandbox-22-bb-1", Some("db-2")),
            ("/apis/g/v1/sandboxes?labelSelector=id%3D11-aa", Some("db")),
            ("/api/v1/namespaces/other/pods/default--db", None),
            ("/api/v1/namespaces/ns/secrets/os-sandbox-122-bb", None),
            ("/api/v1/namespaces/ns/pods", None),
        ] {
            let request = ApiRequest::parse(&Method::GET, &uri.parse().unwrap()).unwrap();
            assert_eq!(directory.owner_of_request(&request, None).map(|key| key.name).as_deref(), expected, "{uri}");
        }
    }
}
