//! What Kubernetes does to a test's sandboxes, as events on its timeline.

mod audit_log;
pub(crate) mod observer;
