//! What a test and its lane say to each other on the control socket: one line of JSON each way.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fault, Point};
use crate::model::object::Object;

/// Names the lane's private folder, which holds the socket and the request log.
pub const CONTROL_VARIABLE: &str = "SANDBOX_E2E_CONTROL";

/// The socket's name in that folder.
pub const SOCKET_FILE: &str = "socket";

/// Holds the endpoint of each replica of the gateway, in their order, with spaces between them.
pub const REPLICAS_VARIABLE: &str = "SANDBOX_E2E_REPLICA_ENDPOINTS";

/// Holds the address of the lane's relay Pod, if it has one.
pub const RELAY_VARIABLE: &str = "SANDBOX_E2E_RELAY";

/// Has the relay pass this port on to this machine, until the connection closes. It returns the address for Pods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExposeOrder {
    pub expose: u16,
}

/// In the folder of a lane that has started its gateway, and so may disturb it.
pub const OWN_GATEWAY_FILE: &str = "own-gateway";
/// In the folder of a lane that has installed a chart. It says how.
pub const INSTALLED_FILE: &str = "installed.json";

/// Likewise for the chart that the gateway can be upgraded to.
pub const UPGRADE_FILE: &str = "upgrade.json";

/// Why a test cannot disturb the gateway.
pub const NO_CONTROL: &str = "this test cannot restart the gateway or place faults: only a gateway that the lane itself \
                              started is ever disturbed. Run it under `sandbox-e2e run --faults`, on any lane but attach";

/// A sandbox, by its workspace and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SandboxKey {
    /// Its workspace.
    pub workspace: String,
    /// Its name.
    pub name: String,
}

/// What a test asks of a gateway that its lane has started. The reply is a `Result` whose error is a sentence.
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
    /// Returns the sandbox's faults that have not struck, each with its point.
    Waiting(SandboxKey),
    /// Ends the sandbox's faults, and waits for any restart that one of them began.
    Lift(SandboxKey),
    /// Returns the points that the sandbox has passed since the last such order.
    Trace(SandboxKey),
    /// Returns when the gateway last got a list of all Sandboxes, as it does in a periodic pass.
    LastPass,
    /// Kills the gateway, or only this replica, and starts it again.
    RestartGateway(Option<usize>),
    /// Rolls the release out with these values, as YAML, on top of those that it has.
    Roll(String),
    /// Rolls out the chart and images that the lane was given for an upgrade.
    Upgrade,
    /// Undoes every `Roll` and `Upgrade` of this connection.
    RollBack,
    /// Breaks the connections to the gateway of the supervisor of this Sandbox resource.
    CutSession(Box<Object>),
    /// Breaks every watch that is holding events back.
    CutWatches,
    /// Closes the gateway's connections to the interposer, each as soon as it carries no request.
    CloseIdleConnections,
    /// Returns the lines of the gateway's log that hold any of these words, masked.
    GatewayLog(Vec<String>),
}

/// How a test takes turns with the others at the gateway. Each has the time that it may wait. The test's turn ends when
/// its connection closes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TurnOrder {
    /// Waits while another test has the gateway to itself.
    BeginTest(Duration),
    /// Waits until every other test has ended or is waiting here too. No test then begins until this one has ended.
    BeAlone(Duration),
    /// Waits likewise, restarts the gateway or one replica, and lets other tests begin again. Tests that wait for the
    /// same restart share it.
    RestartAlone(Option<usize>, Duration),
    /// Waits until no test that has died still has the gateway to itself, as while its rollout is undone.
    AwaitRollback(Duration),
}
