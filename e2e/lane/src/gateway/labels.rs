//! The labels of what a lane adds to its release.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{LaneHandle, RELEASE};

/// They mark an object as this lane's, and as one that goes with the release.
pub fn release_labels(lane: &LaneHandle) -> Result<BTreeMap<String, String>> {
    let mut labels = lane.ownership()?.labels();
    labels.insert("app.kubernetes.io/instance".into(), RELEASE.into());
    Ok(labels)
}
