//! Tests that need a lane: `scripts/mise run test` runs them inside a local one.
//!
//! Each has a namespace, and so a simulated gateway, of its own, and drives real child processes.

#![expect(clippy::unwrap_used, reason = "helpers fail their test as a test would")]

mod api;
mod attribute;
mod bad_settings;
mod blame;
mod chart_lanes;
mod confinement;
mod created_clusters;
mod endings;
mod everyday;
mod evidence;
mod explore;
mod faults;
mod flaky;
mod keeping;
mod kubernetes;
mod local_lane;
mod newest;
mod ownership;
mod promise;
mod proxy;
mod python_sdk;
mod races;
mod removal;
mod room;
mod scenarios;
mod shared_namespaces;
mod sharing;
mod soak;
mod state_folder;
mod support;
mod sweep;
mod tasks;
mod transcripts;
mod verdicts;
mod wrapper;
