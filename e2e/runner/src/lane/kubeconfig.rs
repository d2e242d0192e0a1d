//! Pointing `kubectl` at a context of the user's, without writing to their kubeconfig.

use anyhow::Result;
use serde_json::json;

use super::Stage;

/// Copies `context`, and nothing else, into a private kubeconfig.
pub fn extract(stage: &mut Stage, context: &str) -> Result<()> {
    let files = std::env::join_paths(stage.environment.kubeconfigs())?;
    stage.environment.set("KUBECONFIG", files);
    let view = ["config", "view", "--minify", "--flatten", "--raw", &format!("--context={context}")];
    let private = stage.write("kubeconfig", stage.tool("kubectl").args(view).run()?)?;
    stage.use_context(private, context);
    Ok(())
}

/// Makes `context` the current one, by putting a file that says so ahead of the user's.
pub fn select(stage: &mut Stage, context: &str) -> Result<()> {
    let first = stage
        .write("kubeconfig", json!({ "apiVersion": "v1", "kind": "Config", "current-context": context }).to_string())?;
    stage.use_context(std::env::join_paths([first].into_iter().chain(stage.environment.kubeconfigs()))?, context);
    Ok(())
}
