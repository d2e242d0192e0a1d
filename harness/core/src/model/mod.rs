//! Plain data and pure rules. Nothing here reads a file, starts a process or sends a request.

pub mod agreement;
pub mod claim;
pub mod command_line;
pub(crate) mod deferred;
pub mod error;
pub mod faults;
pub mod fields;
pub mod invariants;
pub mod item;
pub mod leak;
pub mod look;
pub mod names;
pub mod object;
pub mod pod;
pub mod proxy;
pub mod record;
pub mod room;
pub mod sandbox;
pub mod share;
pub mod timeline;
pub mod upstream;
