//! The labels of what a lane adds to its release.

use anyhow::Result;
use serde_json::Value;

use crate::{LaneHandle, RELEASE};

/// They mark an object as this lane's, and as one that goes with the release.
pub fn release_labels(lane: &LaneHandle) -> Result<Value> {
    let mut labels = lane.ownership()?.labels();
    labels["app.kubernetes.io/instance"] = RELEASE.into();
    Ok(labels)
}
