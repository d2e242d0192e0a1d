//! Putting a test's sandbox through faults, and judging the state that they leave.

pub(crate) mod explored;
pub mod probe;
mod settle;
