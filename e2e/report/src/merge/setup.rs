//! A run's setup is its lane and its versions. Attempts are compared only within one, as setups differ in much else.

use std::collections::HashMap;

use super::run::Run;
use crate::summary::Summary;

/// The name of each run's setup. It has the lane, and only those versions and images on which that lane's runs differ.
pub fn names(runs: &[Run]) -> Vec<String> {
    let mut by_lane = HashMap::<_, Vec<_>>::new();
    for Run { summary, .. } in runs.iter().filter(|run| has_versions(&run.summary)) {
        by_lane.entry(lane(summary)).or_default().push(summary);
    }
    // How many of each lane's runs have each version or image.
    let mut counts = HashMap::<_, usize>::new();
    for (lane, summaries) in &by_lane {
        summaries
            .iter()
            .flat_map(|summary| parts(summary))
            .for_each(|part| *counts.entry((lane, part)).or_default() += 1);
    }
    let name = |Run { summary, .. }: &Run| {
        let lane = lane(summary);
        let Some(peers) = by_lane.get(&lane) else { return lane };
        if !has_versions(summary) {
            return format!("{lane}, versions unknown");
        }
        let own = parts(summary).filter(|part| counts[&(&lane, part.clone())] < peers.len());
        [lane.clone()].into_iter().chain(own).collect::<Vec<_>>().join(", ")
    };
    runs.iter().map(name).collect()
}

fn has_versions(summary: &Summary) -> bool {
    parts(summary).next().is_some()
}

fn parts(summary: &Summary) -> impl Iterator<Item = String> {
    summary.versions.iter().map(|(name, version)| format!("{name} {version}")).chain(summary.images.iter().cloned())
}

fn lane(summary: &Summary) -> String {
    if summary.lane.is_empty() {
        "no lane".into()
    } else {
        [&[summary.place()], &*summary.lane_flags].concat().join(" ")
    }
}
