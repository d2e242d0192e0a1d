//! Where a lane's cluster comes from: a local control plane, Kind or k3d, or a context of the user's.

pub mod agent_sandbox;
pub mod control_plane;
pub mod host_address;
mod images;
pub mod kubeconfig;
pub mod namespace;
mod node;
pub mod provider;
