//! The commands that a test words itself, and the checks that keep them to what is the test's.

pub(crate) mod raw_call;
mod raw_delete;
pub mod request;
