//! What a lane stores, so that another process can use it or take it down.
//!
//! The [`LaneRecord`] is written to a [`LaneFolder`] on this machine before each change. On a cluster that
//! outlives the lane, [`in_cluster`] keeps a copy there too, for when this machine is gone.

mod folder;
pub mod in_cluster;
pub mod layout;
mod record;
mod steps;
mod up_lock;

pub use sandbox_harness_core::clients::state_folder::is_private;

pub use self::folder::{LANES_DIR, LaneFolder, ensure_private};
pub use self::record::{LaneRecord, Local, PROTOCOL, Ports};
pub use self::steps::{Grant, Installed, Release, TeardownStep};
pub use self::up_lock::UpLock;
