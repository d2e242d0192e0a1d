//! How a test asks its lane for room. Room is the number of sandboxes that quotas and `--max-sandboxes` allow.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::names::RunId;

/// The room that a connection holds is free again once that closes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoomOrder {
    pub run: RunId,
    /// Where the test's sandboxes are.
    pub namespace: String,
    pub test: String,
    pub patience: Duration,
    pub wish: RoomWish,
}

/// The first three wait, and return a [`Wait`] if they had to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RoomWish {
    /// Takes room for so many sandboxes at once, and keeps it.
    Reserve(usize),
    /// Takes room for the sandbox with this name.
    Take(String),
    /// Likewise, for a holder that goes on with other sandboxes meanwhile, as the explorer does.
    TakeOneOfMany(String),
    /// Gives that back, or stops waiting for it.
    Give(String),
    /// Returns for how many sandboxes the run has room in all, if that is limited.
    Size,
}

/// How long a test has waited for room.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub waited: Duration,
    /// The limit that it has met.
    pub why: String,
}
