//! A test's claim to one sandbox: what makes it ours, and what became of it.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::leak::{Leak, Trouble};
use crate::model::names;
use crate::model::object::Object;
use crate::model::record::Record;

/// The label that marks a sandbox with a chosen name as ours. Its value is the claim's token.
pub(crate) const LABEL: &str = "sandbox-harness/claim";

/// Written to the ledger before create, and again whenever more is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Random, and unique to this claim.
    pub token: String,
    /// The sandbox's name.
    pub name: String,
    /// The sandbox's workspace.
    pub workspace: String,
    /// The name of the test.
    pub test: String,
    /// The id of that run of the test.
    pub attempt: String,
    /// How to recognise the sandbox until its id is known.
    pub proof: Proof,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// Whether a create may still land.
    pub creating: bool,
    /// The gateway's id.
    pub id: Option<String>,
    /// The Sandbox resource.
    pub resource: Option<Place>,
    /// What became of it.
    pub state: State,
}

/// What shows that a sandbox of the claimed name is the claimed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The name is random, so nobody else has it.
    Generated,
    /// The name was chosen, and the sandbox carries the claim's token as a label.
    Labelled,
    /// The test handed the name over.
    Vouched,
}

/// Where a Sandbox resource is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What became of a claim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum State {
    /// Nobody has tried to remove it.
    Open,
    /// Removal failed. The claim is still open.
    Stuck {
        /// The failure, as the test reported it.
        why: String,
    },
    /// It stays on purpose.
    Kept,
    /// It is confirmed gone, or never came to be.
    Gone {
        /// When that was confirmed.
        #[serde(with = "humantime_serde")]
        at: SystemTime,
        /// Whether the gateway lost the resource.
        rescued: bool,
    },
}

impl Claim {
    /// An open claim that belongs to no test yet.
    pub fn new(name: &str, workspace: &str, proof: Proof) -> Self {
        Self {
            token: names::random(12),
            name: name.into(),
            workspace: workspace.into(),
            test: "unknown".into(),
            attempt: String::new(),
            proof,
            at: SystemTime::now(),
            creating: false,
            id: None,
            resource: None,
            state: State::Open,
        }
    }

    /// Whether the sandbox still has to be removed.
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open | State::Stuck { .. })
    }

    /// Whether the sandbox is confirmed gone, or never came to be.
    pub fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone { .. })
    }

    /// Whether `record`, which has the claimed name, is the claimed sandbox.
    pub(crate) fn owns(&self, record: &Record) -> bool {
        match (&self.id, self.proof) {
            (Some(id), _) => *id == record.id,
            (None, Proof::Labelled) => record.labels.get(LABEL) == Some(&self.token),
            (None, Proof::Generated | Proof::Vouched) => true,
        }
    }

    /// Whether `resource` may be the claimed sandbox. Enough to spare it, never to delete it.
    pub fn explains(&self, resource: &Object) -> bool {
        match &self.id {
            Some(id) => resource.sandbox_id() == Some(id),
            None => !self.is_gone() && resource.sandbox_name() == self.name && resource.workspace() == self.workspace,
        }
    }

    /// The report that this sandbox, or a part of it, has outlived its test.
    pub(crate) fn leak(&self, trouble: Trouble, reasons: Vec<String>, inspect: String) -> Leak {
        let age = self.at.elapsed().unwrap_or_default();
        Leak { sandbox: self.name.clone(), tests: vec![self.test.clone()], age, reasons, inspect, trouble }
    }

    /// Records where the sandbox's resource is.
    pub fn place(&mut self, resource: &Object) {
        self.id = self.id.take().or(resource.sandbox_id().map(String::from));
        self.resource = Some(Place {
            namespace: resource.namespace.clone().unwrap_or_default(),
            name: resource.name.clone(),
            uid: resource.uid.clone(),
        });
    }
}

impl Record {
    /// The record as a test expects it, with only the labels that it set.
    pub(crate) fn without_claim_label(mut self) -> Self {
        self.labels.remove(LABEL);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Phase;

    fn record(id: &str, token: Option<&str>) -> Record {
        let labels = token.map(|token| (LABEL.into(), token.into())).into_iter().collect();
        let record = serde_json::json!({ "id": id, "name": "db", "workspace": "default", "phase": Phase::Ready });
        Record { labels, ..serde_json::from_value(record).unwrap() }
    }

    #[test]
    fn a_chosen_name_proves_nothing() {
        let claim = Claim::new("db", "default", Proof::Labelled);
        assert!(claim.owns(&record("1", Some(&claim.token))));
        assert!(!claim.owns(&record("1", Some("another"))));
        assert!(!claim.owns(&record("1", None)));
    }

    #[test]
    fn once_the_id_is_known_nothing_else_counts() {
        for proof in [Proof::Generated, Proof::Labelled, Proof::Vouched] {
            let claim = Claim { id: Some("1".into()), ..Claim::new("db", "default", proof) };
            assert!(claim.owns(&record("1", None)));
            assert!(!claim.owns(&record("2", Some(&claim.token))));
        }
    }
}
