//! What a test and its lane say to each other on the control socket: one line of JSON each way.

use serde::{Deserialize, Serialize};

use super::{Fault, Point};

/// Names the lane's private folder, which holds the socket, the request log and the lock files.
pub const CONTROL_VARIABLE: &str = "SANDBOX_E2E_CONTROL";

/// The socket's name in that folder.
pub const SOCKET_FILE: &str = "socket";

/// Holds the endpoint of each replica of the gateway, in their order, with spaces between them.
pub const REPLICAS_VARIABLE: &str = "SANDBOX_E2E_REPLICA_ENDPOINTS";

/// In the folder of a lane that has installed a chart. It says how.
pub const INSTALLED_FILE: &str = "installed.json";

/// Likewise for the chart that the gateway can be upgraded to.
pub const UPGRADE_FILE: &str = "upgrade.json";

/// A sandbox, by its workspace and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SandboxKey {
    /// Its workspace.
    pub workspace: String,
    /// Its name.
    pub name: String,
}

/// What a test asks of its lane. The reply is a `Result` whose error is a sentence.
///
/// Faults, traces and changes to the release end when the connection closes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    /// Fails, with the reason, unless the gateway's requests go through the interposer.
    CheckInterposer,
    /// Places a fault.
    Place {
        /// The only sandbox that it can strike.
        sandbox: SandboxKey,
        /// What happens.
        fault: Fault,
        /// Where.
        point: Point,
        /// If set, a kill or a cut only holds its point, until `RestartGateway` or `CutWatches`.
        shared: bool,
    },
    /// Returns the sandbox's faults that have not struck, in words.
    Waiting(SandboxKey),
    /// Ends the sandbox's faults, and waits for any restart that one of them began.
    Lift(SandboxKey),
    /// Returns the points that the sandbox has passed since the last such order.
    Trace(SandboxKey),
    /// Returns when the gateway last got a list of all Sandboxes, as it does in a periodic pass.
    LastPass,
    /// Kills the gateway, or only this replica, and starts it again.
    RestartGateway(Option<usize>),
    /// Returns the UID of the Pod that serves as this replica, if one is ready.
    PodOf(usize),
    /// Rolls the release out with these values, as YAML, on top of those that it has.
    Roll(String),
    /// Rolls out the chart and images that the lane was given for an upgrade.
    Upgrade,
    /// Undoes every `Roll` and `Upgrade` of this connection.
    RollBack,
    /// Breaks every watch that is holding events back.
    CutWatches,
    /// Closes the gateway's connections to the interposer, each as soon as it carries no request.
    CloseIdleConnections,
    /// Returns the lines of the gateway's log that hold any of these words, masked.
    GatewayLog(Vec<String>),
}
