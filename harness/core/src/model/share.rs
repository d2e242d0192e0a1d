//! A share is the record of one shared sandbox: its key, how it was described, and how long it stays.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// It has a ledger of its own, which also holds the claim to its sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) key: String,
    /// The test that asked first, and so sets the sandbox up.
    pub(crate) test: String,
    pub(crate) builder: Fingerprint,
    pub(crate) until: RunEnd,
    pub(crate) set_up: SetUp,
}

/// How far the sandbox's create, uploads and conditions have got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub(crate) enum SetUp {
    Running,
    /// Its test stopped waiting. That says nothing about the builder, so the next test starts again.
    Cancelled,
    Failed {
        why: String,
    },
    Ready,
}

/// What shows that a run is over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunEnd {
    /// This file is no longer locked.
    Unlocked(PathBuf),
    /// The process with this id has ended.
    Exit(u32),
}

impl Share {
    /// Whether the set-up has a result, which then holds for the rest of the run.
    pub(crate) fn is_decided(&self) -> bool {
        matches!(self.set_up, SetUp::Ready | SetUp::Failed { .. })
    }
}

/// A hash of each part of a builder. The values may be secrets, so they are not stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fingerprint(BTreeMap<String, u64>);

impl Fingerprint {
    pub fn with(mut self, part: &str, value: impl Hash) -> Self {
        // Unlike a `HashMap`'s hasher, this one is the same in every process.
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.0.insert(part.into(), hasher.finish());
        self
    }

    /// The names of the parts in which `other` differs.
    pub(crate) fn differences(&self, other: &Self) -> Vec<&str> {
        self.0.iter().filter(|(part, hash)| other.0.get(*part) != Some(hash)).map(|(part, _)| part.as_str()).collect()
    }
}
