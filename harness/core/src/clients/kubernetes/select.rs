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
    /// Objects in any namespace, or of a kind that has no namespace.
    pub fn everywhere() -> Self {
        Self::default()
    }

    /// Objects in one namespace.
    pub fn within(namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..Self::default() }
    }

    /// Objects in the same namespace as `object`.
    pub fn beside(object: &Object) -> Self {
        Self { namespace: object.namespace.clone(), ..Self::default() }
    }

    /// Only those that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only the one with this name. A GET would answer 404 both for a missing object and for an API
    /// that is not served; a list tells them apart.
    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    /// Only the Events about objects with this name.
    pub(crate) fn about(self, name: &str) -> Self {
        Self { fields: Some(format!("involvedObject.name={name}")), ..self }
    }

    /// Only the Events with this reason.
    pub(super) fn for_reason(self, reason: &str) -> Self {
        Self { fields: Some(format!("reason={reason}")), ..self }
    }

    pub(super) fn describe(&self, kind: Kind) -> String {
        let scope = self.namespace.as_ref().map(|name| format!(" in namespace {name}"));
        format!("{}{}", kind.plural, scope.unwrap_or_default())
    }
}
