//! Several runs as one report: each test that failed in any of them, by lane.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;

use crate::attempt::Attempt;
use crate::flaky::{Test, group};
use crate::summary::Summary;
use sandbox_e2e_host::ui;

#[derive(Serialize)]
pub struct Runs {
    pub headline: String,
    runs: Vec<Run>,
    /// Each test on every lane that ran it. Lanes differ in much, so attempts are compared only within one.
    pub tests: Vec<Vec<OnLane>>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Run {
    folder: String,
    lane: String,
    began: Option<String>,
    verdict: String,
    tests: String,
}

#[derive(Serialize)]
pub struct OnLane {
    pub lane: String,
    pub test: Test,
}

impl Runs {
    pub fn new(runs: &[(&Path, Summary, Vec<Attempt>)]) -> Self {
        let attempts =
            runs.iter().flat_map(|(_, summary, all)| all.iter().map(move |attempt| (lane(summary), attempt)));
        // A run that is given twice, or with a copy of it, would make luck look like a rule.
        let mut seen = HashSet::new();
        let attempts =
            attempts.filter(|(lane, part)| seen.insert((lane.clone(), part.folder.file_name(), part.header.began)));

        let on_lane = |attempts: Vec<(String, &Attempt)>| OnLane {
            lane: attempts[0].0.clone(),
            test: Test::new(attempts.into_iter().map(|(_, attempt)| attempt).enumerate().collect()),
        };
        let by_lane =
            |attempts| Vec::from_iter(group(attempts, |(lane, _)| String::clone(lane)).into_iter().map(on_lane));
        let mut tests = Vec::from_iter(group(attempts, |(_, attempt)| identity(attempt)).into_iter().map(by_lane));
        let total = tests.len();
        let failed = |lanes: &Vec<OnLane>| lanes.iter().map(|on| on.test.failed).sum::<usize>();
        tests.retain(|lanes| failed(lanes) > 0);
        tests.sort_by_key(|lanes| std::cmp::Reverse(failed(lanes)));
        let flaky = tests.iter().filter(|lanes| lanes.iter().any(|on| on.test.is_flaky())).count();

        let run = |(folder, summary, _): &(&Path, Summary, _)| Run {
            folder: folder.display().to_string(),
            lane: lane(summary),
            began: summary.began_in_seconds(),
            verdict: summary.verdict(),
            tests: summary.tests.to_string(),
        };
        let (all, failed) = (ui::count(total, "test"), tests.len());
        Self {
            headline: format!("{} runs: {failed} of {all} failed at least once, {flaky} flaky", runs.len()),
            runs: runs.iter().map(run).collect(),
            tests,
            warnings: runs.iter().flat_map(|(_, summary, _)| summary.warnings.clone()).collect(),
        }
    }
}

fn lane(summary: &Summary) -> String {
    if summary.lane.is_empty() {
        "no lane".into()
    } else {
        [&[summary.place()], &*summary.lane_flags].concat().join(" ")
    }
}

/// What stays the same of a test from one machine and build to the next.
fn identity(Attempt { header, .. }: &Attempt) -> (String, &str, String) {
    (header.class(), &header.test, header.rerun.replacen(&header.program, header.binary(), 1))
}
