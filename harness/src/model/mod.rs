//! Plain data and pure rules. Nothing here reads a file, starts a process or sends a request.

pub(crate) mod agreement;
pub(crate) mod claim;
pub(crate) mod command_line;
pub(crate) mod error;
pub(crate) mod faults;
pub mod invariants;
pub(crate) mod item;
pub(crate) mod leak;
pub(crate) mod look;
pub(crate) mod names;
pub(crate) mod object;
pub(crate) mod record;
pub mod timeline;
pub(crate) mod undo;
