//! The merged `summary.json`: how each run ended, and every leak, finding and error of any of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use sandbox_e2e_host::{status, ui};
use serde::Serialize;

use super::by_test::FailedTest;
use super::link;
use super::run::{Run, RunResult};
use crate::summary::{FORMAT, NotPassed, Sandboxes, Tests};

/// A field that a run's own summary has too has the same shape here.
#[derive(Default, Serialize)]
pub struct Overview {
    format: u32,
    /// 1 if a run failed. Otherwise 2 if one is cancelled or damaged.
    pub status: u8,
    /// Such as "3 runs: 1 failed, 2 passed; 1 leak".
    verdict: String,
    /// Such as "2 of 40 tests failed at least once, 1 flaky".
    failures: String,
    pub tests: Tests,
    #[serde(with = "humantime_serde", skip_serializing_if = "Duration::is_zero")]
    waited_for_room: Duration,
    pub sandboxes: Sandboxes,
    /// Each of these ends in the name of its run.
    pub leaks: Vec<String>,
    errors: Vec<String>,
    kept: Vec<String>,
    pub findings: Vec<FindingRow>,
    not_passed: Vec<NotPassedRow>,
    flaky: Vec<FlakyRow>,
    decided_by_setup: Vec<SetupRow>,
    /// The worst come first.
    runs: Vec<RunRow>,
}

#[derive(Serialize)]
struct RunRow {
    run: String,
    folder: String,
    /// Its page, relative to the merged one.
    link: String,
    setup: String,
    versions: BTreeMap<String, String>,
    began: Option<String>,
    result: RunResult,
    verdict: String,
    status: Option<u8>,
    tests: Tests,
    damage: Vec<String>,
}

#[derive(Serialize)]
pub struct FindingRow {
    run: String,
    link: String,
    id: String,
    title: String,
    pub known: bool,
}

#[derive(Serialize)]
struct NotPassedRow {
    run: String,
    #[serde(flatten)]
    attempt: NotPassed,
}

#[derive(Serialize)]
struct FlakyRow {
    name: String,
    setup: String,
    attempts: usize,
    failed: usize,
}

/// A test that always fails in some setups, and always passes in others.
#[derive(Serialize)]
struct SetupRow {
    name: String,
    fails_on: Vec<String>,
    passes_on: Vec<String>,
}

impl Overview {
    /// The runs have `count` tests, of which some have `failed`. Links start from the folder `out`.
    pub fn new(runs: &[Run], setups: &[String], failed: &[FailedTest], count: usize, out: &Path) -> Self {
        let mut overview = Self { format: FORMAT, ..Self::default() };
        runs.iter().zip(setups).for_each(|(run, setup)| overview.add_run(run, setup, out));
        failed.iter().for_each(|test| overview.add_test(test));
        overview.runs.sort_by_key(|run| run.result);
        overview.status = match overview.runs.first().map(|worst| worst.result) {
            Some(RunResult::Passed) => status::CLEAN,
            Some(RunResult::Failed) => status::FINDING,
            _ => status::UNKNOWN,
        };
        overview.verdict = overview.describe_runs();
        let flaky = failed.iter().filter(|test| test.is_flaky()).count();
        overview.failures =
            format!("{} of {} failed at least once, {flaky} flaky", failed.len(), ui::count(count, "test"));
        overview
    }

    fn add_run(&mut self, run: &Run, setup: &str, out: &Path) {
        let (summary, name, link) = (&run.summary, run.name(), link::to_run(out, &run.folder));
        let of_this_run = |text: &String| format!("{text}\n  in run {name}");
        self.tests += summary.tests;
        self.waited_for_room = self.waited_for_room.saturating_add(summary.waited_for_room);
        // A run that did not end has not audited its sandboxes.
        self.sandboxes +=
            Sandboxes { incomplete: summary.sandboxes.incomplete || summary.status.is_none(), ..summary.sandboxes };
        self.leaks.extend(summary.leaks.iter().map(of_this_run));
        self.errors.extend(summary.errors.iter().map(of_this_run));
        self.kept.extend(summary.kept.iter().map(of_this_run));
        self.not_passed.extend(
            summary.not_passed.iter().map(|attempt| NotPassedRow { run: name.clone(), attempt: attempt.clone() }),
        );
        if let Some(findings) = &run.findings {
            self.errors.extend(findings.errors.iter().map(of_this_run));
            self.findings.extend(findings.findings.iter().map(|finding| FindingRow {
                run: name.clone(),
                link: link.clone(),
                id: finding.id.clone(),
                title: finding.title.clone(),
                known: finding.known,
            }));
        }
        self.runs.push(RunRow {
            run: name,
            folder: run.folder.display().to_string(),
            link,
            setup: setup.into(),
            versions: summary.versions.clone(),
            began: summary.began_in_seconds(),
            result: run.result(),
            verdict: run.verdict(),
            status: summary.status,
            tests: summary.tests,
            damage: run.damage.clone(),
        });
    }

    fn add_test(&mut self, test: &FailedTest) {
        for flaky in test.setups.iter().filter(|setup| setup.test.is_flaky()) {
            let (attempts, failed) = (flaky.test.attempts, flaky.test.failed);
            self.flaky.push(FlakyRow { name: test.name.clone(), setup: flaky.setup.clone(), attempts, failed });
        }
        if let Some(sides) = test.decided_by_setup() {
            let [fails_on, passes_on] = sides.map(|setups| setups.into_iter().map(String::from).collect());
            self.decided_by_setup.push(SetupRow { name: test.name.clone(), fails_on, passes_on });
        }
    }

    fn describe_runs(&self) -> String {
        let alike = self.runs.chunk_by(|a, b| a.result == b.result);
        let results = Vec::from_iter(alike.map(|runs| format!("{} {}", runs.len(), runs[0].result)));
        let mut text = format!("{}: {}", ui::count(self.runs.len(), "run"), results.join(", "));
        let new_findings = self.findings.iter().filter(|finding| !finding.known).count();
        for (count, noun) in [(self.leaks.len(), "leak"), (new_findings, "new finding")] {
            text.extend((count > 0).then(|| format!("; {}", ui::count(count, noun))));
        }
        text
    }

    /// The terminal's last lines. None is left out, however many there are.
    pub fn paragraphs(&self) -> Vec<String> {
        let mut lines = vec![String::new()];
        lines.extend(self.leaks.iter().map(|leak| format!("{} {leak}", ui::bad("leak:"))));
        for FindingRow { run, id, title, known, .. } in &self.findings {
            let label = if *known { "known finding:".into() } else { ui::bad("finding:").to_string() };
            lines.push(format!("{label} {id}: {title}\n  in run {run}"));
        }
        lines.extend(self.errors.iter().map(|error| format!("{} {error}", ui::bad("error:"))));
        for RunRow { run, folder, setup, verdict, .. } in self.runs.iter().filter(|run| run.result != RunResult::Passed)
        {
            lines.push(format!("run {run} on {setup} {verdict}\n  folder: {folder}"));
        }
        let verdict = if self.status == status::CLEAN { ui::good(&self.verdict) } else { ui::bad(&self.verdict) };
        lines.push(format!(
            "\n{verdict}\n  tests      {}; {}\n  sandboxes  {}",
            self.tests, self.failures, self.sandboxes
        ));
        lines
    }
}
