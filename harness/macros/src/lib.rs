//! The test attribute of `sandbox-harness`, which re-exports it.
