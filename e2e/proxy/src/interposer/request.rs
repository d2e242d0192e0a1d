//! What a request to the API server asks for, read from its method and URI.

use http::{Method, Uri};
use sandbox_harness_core::model::faults::Point;

/// A request for a resource. Discovery and health checks are not one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiRequest {
    /// As RBAC spells it.
    pub verb: &'static str,
    pub namespace: Option<String>,
    /// Such as `pods`, or `sandboxes/status`.
    pub resource: String,
    pub name: Option<String>,
    /// The path of the object or the collection, without any subresource.
    pub path: String,
    pub query: String,
}

impl ApiRequest {
    pub fn parse(method: &Method, uri: &Uri) -> Option<Self> {
        let segments: Vec<_> = uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
        let (["api", _, scoped @ ..] | ["apis", _, _, scoped @ ..]) = segments.as_slice() else { return None };
        let (namespace, target) = match scoped {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, scoped),
        };
        let (plural, name, subresource) = (target.first()?, target.get(1), target.get(2..).unwrap_or_default());
        let query = uri.query().unwrap_or_default();
        let verb = match (method, name) {
            (&Method::GET, None) if matches!(parameter(query, "watch"), Some("true" | "1")) => "watch",
            (&Method::GET, None) => "list",
            (&Method::GET, Some(_)) => "get",
            (&Method::POST, _) => "create",
            (&Method::PUT, _) => "update",
            (&Method::PATCH, _) => "patch",
            (&Method::DELETE, _) => "delete",
            _ => return None,
        };
        Some(Self {
            verb,
            namespace: namespace.map(String::from),
            resource: [&[*plural], subresource].concat().join("/"),
            name: name.map(|name| name.to_string()),
            path: format!("/{}", segments[..segments.len() - subresource.len()].join("/")),
            query: query.into(),
        })
    }

    pub fn point(&self) -> Point {
        Point::request(self.verb, &self.resource)
    }

    /// The names and ids in its selectors. They hold no character that needs an escape, so an
    /// escape only ever separates them.
    pub fn selected(&self) -> impl Iterator<Item = &str> {
        let selectors = ["labelSelector", "fieldSelector"].into_iter().filter_map(|key| parameter(&self.query, key));
        selectors.flat_map(|selector| selector.split([',', '='])).flat_map(|part| {
            part.split('%').enumerate().filter_map(|(index, word)| word.get(if index == 0 { 0 } else { 2 }..))
        })
    }
}

pub fn parameter<'a>(query: &'a str, key: &str) -> Option<&'a str> {
    query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(method: Method, uri: &str) -> Option<ApiRequest> {
        ApiRequest::parse(&method, &uri.parse().unwrap())
    }

    #[test]
    fn verbs_and_resources_are_those_of_rbac() {
        for (method, uri, expected) in [
            (Method::GET, "/api/v1/namespaces/ns", ("get", "namespaces", "/api/v1/namespaces/ns")),
            (Method::GET, "/api/v1/pods?&watch=true", ("watch", "pods", "/api/v1/pods")),
            (Method::GET, "/api/v1/namespaces/ns/pods?nowatch=1", ("list", "pods", "/api/v1/namespaces/ns/pods")),
            (Method::POST, "/apis/g/v1/namespaces/ns/things", ("create", "things", "/apis/g/v1/namespaces/ns/things")),
            (Method::PATCH, "/apis/g/v1/things/a/status", ("patch", "things/status", "/apis/g/v1/things/a")),
        ] {
            let request = parse(method, uri).unwrap();
            assert_eq!((request.verb, &*request.resource, &*request.path), expected);
        }
        for uri in ["/", "/version", "/apis/g", "/apis/g/v1", "/api/v1"] {
            assert_eq!(parse(Method::GET, uri), None, "{uri}");
        }
    }

    #[test]
    fn a_selector_yields_its_values_escaped_or_not() {
        let request = parse(Method::GET, "/api/v1/pods?labelSelector=a.b%2Fid%3D12-34%2Cc=d&limit=5").unwrap();
        assert_eq!(request.selected().collect::<Vec<_>>(), ["a.b", "id", "12-34", "c", "d"]);
    }
}
