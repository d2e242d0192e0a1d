//! The manual's examples. `build.rs` extracts them, and the files that they load are beside this one.

#![expect(clippy::allow_attributes, reason = "whether an example uses what it is given differs from one to the next")]

/// What the manual's text says that an example has at hand.
mod given {
    pub use std::time::Duration;

    pub use sandbox_harness::faults::{self, Fault, Point};
    pub use sandbox_harness::timeline::Verb;

    /// Like an SDK, it goes to the gateway behind the harness's back.
    pub async fn create_with_the_sdk(name: &str, workspace: &str) -> anyhow::Result<()> {
        let create = ["--workspace", workspace, "sandbox", "create", "--detach", "--name", name];
        anyhow::ensure!(tokio::process::Command::new("openshell").args(create).status().await?.success());
        Ok(())
    }
}

include!(concat!(env!("OUT_DIR"), "/tests.rs"));
