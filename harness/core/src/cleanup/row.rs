//! One sandbox, provider or workspace, as `audit` and `sweep` report it. These fields are their JSON.

use std::fmt;

use crate::model::item::Noun;
use crate::model::names::RunId;
use crate::policy::owners::OwnerStatus;
use serde::{Serialize, Serializer};

use super::inventory::Found;

/// What an audit found about a sandbox, or what a sweep did with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowVerdict {
    Ok,
    Leak,
    Unknown,
    Removed,
    WouldRemove,
    Spared,
    Failed,
    /// It is listed for the user to remove.
    Left,
}

impl fmt::Display for RowVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WouldRemove => f.write_str("would remove"),
            one_word => f.write_str(&format!("{one_word:?}").to_lowercase()),
        }
    }
}

impl Serialize for RowVerdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One thing, with its owner and a verdict.
#[derive(Debug, Serialize)]
pub struct Row {
    pub kind: Noun,
    pub name: String,
    pub workspace: String,
    pub namespace: Option<String>,
    pub age_seconds: u64,
    pub run: Option<RunId>,
    pub test: Option<String>,
    pub standing: OwnerStatus,
    pub verdict: RowVerdict,
    pub why: String,
}

impl Row {
    pub fn new(Found { item, resource, owner }: &Found, verdict: RowVerdict, why: impl fmt::Display) -> Self {
        let terminating = resource.is_terminating() && verdict != RowVerdict::Failed;
        Self {
            kind: item.noun,
            name: resource.sandbox_name().into(),
            workspace: resource.workspace().into(),
            namespace: resource.namespace.clone(),
            age_seconds: resource.age().as_secs(),
            run: owner.run.clone(),
            test: owner.claim.as_ref().map(|claim| claim.test.clone()),
            standing: owner.status,
            verdict,
            why: if terminating { format!("{why}; it is {}", resource.why_it_remains()) } else { why.to_string() },
        }
    }
}
