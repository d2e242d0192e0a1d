//! What `sandbox-e2e` asks of a lane's supervisor. Tests have orders of their own, on the same socket.

use std::time::Duration;

use sandbox_harness_core::model::names::RunId;
use serde::{Deserialize, Serialize};

use crate::runs::{Announcement, Ending, RunRequest};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LaneOrder {
    /// Waits until the lane is set up, and lists this user until the connection closes. It returns false if the lane is
    /// going down.
    Join(String),
    /// Fails if the lane has lost a server or its Lease.
    Check,
    /// Keeps the lane up until it has gone unused for this long.
    StayUp(Duration),
    /// Returns who has a connection to the lane.
    Users,
    /// Likewise, and if nobody has, the lane goes down.
    StopIfUnused,
    /// Starts the run's gateway proxy and its queue for room. It ends when the connection closes, if not before.
    BeginRun(RunRequest),
    /// Removes what the callers of that proxy have left, and returns the findings.
    EndRun(Ending),
    /// From a process of a run's command, with its id.
    Announce(RunId, u32, Announcement),
    /// Returns the tests that wait for room, of one run or of all.
    Waiting(Option<RunId>),
}
