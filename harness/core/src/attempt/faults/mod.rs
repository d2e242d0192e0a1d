//! Putting a test's sandbox through faults, and judging the state that they leave.

pub(crate) mod explored;
mod hang_up;
pub mod probe;
mod settle;
