//! Pointing `kubectl` at a context of the user's, without writing to their kubeconfig.

use anyhow::Result;
use serde_json::json;

use crate::lane::LaneContext;

/// Copies `context`, and nothing else, into a private kubeconfig.
pub fn extract(lane: &mut LaneContext, context: &str) -> Result<()> {
    let files = std::env::join_paths(lane.environment.kubeconfigs())?;
    lane.environment.set("KUBECONFIG", files);
    let view = ["config", "view", "--minify", "--flatten", "--raw", &format!("--context={context}")];
    let private = lane.write("kubeconfig", lane.tool("kubectl").args(view).run()?)?;
    lane.use_context(private, context);
    Ok(())
}

/// Makes `context` the current one, by putting a file that says so ahead of the user's.
pub fn select(lane: &mut LaneContext, context: &str) -> Result<()> {
    let first = lane
        .write("kubeconfig", json!({ "apiVersion": "v1", "kind": "Config", "current-context": context }).to_string())?;
    lane.use_context(std::env::join_paths([first].into_iter().chain(lane.environment.kubeconfigs()))?, context);
    Ok(())
}
