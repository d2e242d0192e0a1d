//! What `sandbox-e2e` asks of a lane's supervisor. Tests have orders of their own, on the same socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
}
