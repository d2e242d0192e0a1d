//! Runs the simulator's servers, together or as two processes.

use std::path::Path;

use anyhow::{Result, bail};

use crate::objects::Kube;
use crate::scratch::Scratch;
use crate::{controller, gateway, node};

/// A part of the simulator that can run as a process of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    /// The gateway. It can be killed and started again: it keeps its records, port and token.
    Gateway,
    /// The Agent Sandbox controller and the node, which runs the sandboxes' processes.
    Node,
}

/// Runs every part in this process until it is killed, against the current context of `KUBECONFIG`.
///
/// That cluster must serve `version` of the Sandbox API. Sandboxes live in `scratch`, which must be
/// private.
pub fn serve(version: &str, scratch: &Path) -> Result<()> {
    block_on(async { tokio::try_join!(run(Part::Gateway, version, scratch), run(Part::Node, version, scratch)) })
}

/// Like [`serve`], for one part. The two parts need the same `scratch`, and may start in any order.
pub fn serve_part(part: Part, version: &str, scratch: &Path) -> Result<()> {
    block_on(run(part, version, scratch))
}

fn block_on<T>(servers: impl Future<Output = Result<T>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(servers).map(drop)
}

async fn run(part: Part, version: &str, scratch: &Path) -> Result<()> {
    let (kube, scratch) = (Kube::connect(version).await?, Scratch::create(scratch)?);
    match part {
        Part::Gateway => gateway::run(kube, scratch).await,
        Part::Node => tokio::select! {
            result = node::run(kube.clone(), scratch) => result,
            () = controller::run(kube) => bail!("the controller's watch ended"),
        },
    }
}
