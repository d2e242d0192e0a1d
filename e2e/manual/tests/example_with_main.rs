//! The manual's example that is a test runner of its own.

include!(concat!(env!("OUT_DIR"), "/program.rs"));
