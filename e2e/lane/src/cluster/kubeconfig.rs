//! Points `kubectl` at a context of the user's, without writing to their kubeconfig.
//!
//! No credential is copied. A small private file goes ahead of the user's own in `KUBECONFIG`, so a
//! token that is renewed in those takes effect at once.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sandbox_harness_core::util::yaml;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::LaneHandle;
use crate::state::ensure_private;

const FILE: &str = "kubeconfig";

/// The current context of a shell whose lane has gone. Nothing defines it, so kubectl and Helm name it and stop.
const NO_LANE: &str = "sandbox-e2e-lane-is-down";

/// Makes `context` the current one, in the sandboxes' namespace. The private file also defines it, so that a
/// test's `kubectl config set-context` changes that file and not the user's.
pub fn select(lane: &mut LaneHandle, context: &str) -> Result<()> {
    let (settings, theirs) = (lane.settings(), lane.environment.kubeconfigs());
    let documents: Vec<_> = theirs.iter().flat_map(|file| read(file)).collect();
    let mut contexts = documents.iter().filter_map(|document| document["contexts"].as_array()).flatten();
    let found = contexts.find(|named| named["name"] == context);
    let found = &found.with_context(|| format!("the kubeconfig has no context `{context}`"))?["context"];
    let entry = json!({ "cluster": found["cluster"], "user": found["user"], "namespace": settings.namespace });

    let first = lane.write(FILE, config(context, json!([{ "name": context, "context": entry }])))?;
    let files = [first, backstop(&settings.state_dir)?].into_iter().chain(theirs);
    lane.use_context(std::env::join_paths(files)?, context);
    Ok(())
}

/// Makes `namespace` that of a plain `kubectl` or `helm`.
pub fn use_namespace(lane: &LaneHandle, namespace: &str) -> Result<()> {
    let mut config = read(&lane.path(FILE)).pop().context("could not read the lane's kubeconfig")?;
    for named in config.get_mut("contexts").and_then(Value::as_array_mut).into_iter().flatten() {
        named["context"]["namespace"] = namespace.into();
    }
    lane.write(FILE, config.to_string()).map(drop)
}

/// Writes the file that comes second and outlives the lane. Without it, a shell that `env` has set up would
/// fall back to the user's current context once the first has gone.
fn backstop(state_dir: &Path) -> Result<PathBuf> {
    let path = state_dir.join("no-lane.kubeconfig");
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
    ensure_private(state_dir)?;
    let mut draft = NamedTempFile::new_in(state_dir)?;
    draft.write_all(config(NO_LANE, json!([])).as_bytes())?;
    draft.persist(&path).with_context(|| format!("could not write {}", path.display()))?;
    Ok(path)
}

fn config(current: &str, contexts: Value) -> String {
    json!({ "apiVersion": "v1", "kind": "Config", "current-context": current, "contexts": contexts }).to_string()
}

/// The documents in `file`. The lane's checks have already reported one that cannot be used.
fn read(file: &Path) -> Vec<Value> {
    yaml::documents(&fs::read(file).unwrap_or_default()).unwrap_or_default()
}
