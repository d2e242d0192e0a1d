//! The inside of `sandbox-harness`, which it shares with `sandbox-e2e`.
//!
//! Do not depend on this crate: any release may change it, and both of those pin its exact version.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only what `sandbox-harness` re-exports is API")]

// Each layer imports only from those below it here. The library's `tests/layers.rs` checks that.
pub mod attempt;

pub mod cleanup;

pub mod store;

pub mod clients;

pub mod policy;

pub mod model;

pub mod util;

pub use self::model::error::{Error, Result};
pub use self::model::leak::Leak;
pub use self::model::record::{Phase, Record};
pub use self::util::process::Output;
