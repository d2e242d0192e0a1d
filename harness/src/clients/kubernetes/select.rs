//! Which objects a request is about.

use crate::model::object::{Kind, Object};

/// Which objects a list holds.
#[derive(Clone, Debug, Default)]
pub struct Select {
    pub(super) namespace: Option<String>,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

impl Select {
    /// Those of every namespace, or those that have none.
    pub fn everywhere() -> Self {
        Self::default()
    }

    /// Those of one namespace.
    pub fn within(namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::default() }
    }

    /// Those in the same namespace as `object`.
    pub fn beside(object: &Object) -> Self {
        Self { namespace: object.namespace.clone(), ..Self::default() }
    }

    /// Only those that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only the one with this name. Unlike a GET, a list tells "gone" from "API not served".
    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    /// Only the Events about objects with this name.
    pub(crate) fn about(self, name: &str) -> Self {
        Self { fields: Some(format!("involvedObject.name={name}")), ..self }
    }

    pub(super) fn describe(&self, kind: Kind) -> String {
        let scope = self.namespace.as_ref().map(|name| format!(" in namespace {name}"));
        format!("{}{}", kind.plural, scope.unwrap_or_default())
    }
}

pub(super) fn path(kind: Kind, namespace: Option<&str>) -> String {
    let root = if kind.api_version.contains('/') { "apis" } else { "api" };
    let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{}{scope}/{}", kind.api_version, kind.plural)
}
