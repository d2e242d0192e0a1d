//! Points `kubectl` at a context of the user's, without writing to their kubeconfig.
//!
//! No credential is copied. A small private file goes ahead of the user's own in `KUBECONFIG`, so a
//! token that is renewed in those takes effect at once.

use anyhow::Result;
use serde_json::{Value, json};

use crate::lane::LaneContext;

/// Makes `context` the current one.
pub fn select(lane: &mut LaneContext, context: &str) -> Result<()> {
    put_first(lane, context, json!([]))
}

/// Like [`select`], but the private file also defines the context, so that a test's
/// `kubectl config set-context` changes that file and not the user's. It needs kubectl.
pub fn select_and_shield(lane: &mut LaneContext, context: &str) -> Result<()> {
    let files = std::env::join_paths(lane.environment.kubeconfigs())?;
    lane.use_context(files, context);
    let view: Value =
        serde_json::from_str(&lane.kubectl().args(["config", "view", "--minify", "--output=json"]).run()?)?;
    put_first(lane, context, view["contexts"].clone())
}

fn put_first(lane: &mut LaneContext, context: &str, contexts: Value) -> Result<()> {
    let config = json!({ "apiVersion": "v1", "kind": "Config", "current-context": context, "contexts": contexts });
    let first = lane.write("kubeconfig", config.to_string())?;
    lane.use_context(std::env::join_paths([first].into_iter().chain(lane.environment.kubeconfigs()))?, context);
    Ok(())
}
