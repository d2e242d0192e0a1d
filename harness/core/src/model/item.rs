//! The things that a gateway stores under a name.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::object::Object;
use super::record::Record;
use crate::util::process::shell_line;

/// A kind of thing that the CLI creates and deletes. A thing may need those of a later kind, so a sweep removes them
/// in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names are OpenShell's")]
pub enum Noun {
    Sandbox,
    Template,
    Secret,
    Provider,
    Profile,
    GlobalProfile,
    Workspace,
}

impl Noun {
    /// The CLI's arguments for `verb` on the thing with this name.
    pub(crate) fn arguments<'a>(self, verb: &'a str, name: &'a str) -> Vec<&'a str> {
        match self {
            Self::Sandbox => vec!["sandbox", verb, name],
            Self::Template => vec!["sandbox", "template", verb, name],
            Self::Secret => vec!["secret", verb, name],
            Self::Provider => vec!["provider", verb, name],
            Self::Profile => vec!["provider", "profile", verb, name],
            Self::GlobalProfile => vec!["provider", "profile", verb, name, "--global"],
            Self::Workspace => vec!["workspace", verb, name],
        }
    }

    /// Whether it is a profile of either kind.
    pub fn is_profile(self) -> bool {
        matches!(self, Self::Profile | Self::GlobalProfile)
    }
}

impl fmt::Display for Noun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_profile() { "provider profile".into() } else { format!("{self:?}").to_lowercase() })
    }
}

/// One such thing, as far as its identity goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub noun: Noun,
    /// The workspace that it is in, or that it is.
    pub workspace: String,
    pub name: String,
    /// The gateway's id. A profile has none, so a checksum of its contents stands in.
    pub id: String,
    /// The value of its claim label.
    pub(crate) mark: Option<String>,
    pub(crate) created: Option<SystemTime>,
}

impl Item {
    /// A thing of which only the name is known.
    pub fn named(noun: Noun, workspace: &str, name: &str) -> Self {
        let workspace = if noun == Noun::Workspace { name } else { workspace };
        Self { noun, workspace: workspace.into(), name: name.into(), id: String::new(), mark: None, created: None }
    }

    /// The command line with which a user can apply `verb` to it.
    pub fn command_line(&self, verb: &str) -> String {
        let workspace = ["--workspace", &self.workspace].into_iter().filter(|_| self.noun != Noun::Workspace);
        shell_line(["openshell"].into_iter().chain(workspace).chain(self.noun.arguments(verb, &self.name)))
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.noun, self.name)
    }
}

impl From<&Record> for Item {
    fn from(record: &Record) -> Self {
        let (id, mark) = (record.id.clone(), record.labels.get(Object::CLAIM_LABEL).cloned());
        Self { id, mark, created: record.created_at, ..Self::named(Noun::Sandbox, &record.workspace, &record.name) }
    }
}

/// The sandbox that a Sandbox resource belongs to.
impl From<&Object> for Item {
    fn from(resource: &Object) -> Self {
        Self {
            id: resource.sandbox_id().unwrap_or_default().into(),
            mark: resource.label(Object::CLAIM_LABEL).map(String::from),
            created: resource.creation_timestamp,
            ..Self::named(Noun::Sandbox, resource.workspace(), resource.sandbox_name())
        }
    }
}

/// A stand-in for a thing that has no resource. It has the labels, but no UID.
impl From<&Item> for Object {
    fn from(item: &Item) -> Self {
        let labels = [
            (Self::NAME_LABEL, Some(&item.name)),
            (Self::WORKSPACE_LABEL, Some(&item.workspace)),
            (Self::ID_LABEL, Some(&item.id).filter(|id| !id.is_empty())),
            (Self::CLAIM_LABEL, item.mark.as_ref()),
        ];
        let labels = labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?.clone()))).collect();
        Self { labels, creation_timestamp: item.created, ..Self::default() }
    }
}
