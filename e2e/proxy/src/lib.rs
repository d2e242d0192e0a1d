//! The proxies that a lane puts around its gateway.
//!
//! The [`gateway`] proxy stands between a command and the gateway, and sees what the command creates.
//! The [`interposer`] stands between the gateway and the API server, and applies the faults that tests place.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

pub mod gateway;
pub mod interposer;
pub mod port;
