//! A run's folder, as an HTML page, as JUnit, and as a step summary for GitHub Actions.
//!
//! A [`Report`] is that of one run, and [`merge`] makes one result of several.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

mod attempt;
mod bug_report;
mod calls;
mod cause;
mod chart;
mod facts;
mod failures;
mod files;
pub mod findings;
mod findings_view;
mod flaky;
mod junit;
pub mod junit_input;
pub mod libtest;
pub mod merge;
mod page;
pub mod rerun;
pub mod summary;
mod swimlane;
mod verdict;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::store::run_folder::discard_evidence;
use sandbox_harness_core::util::redact::redact_json;
use serde::Serialize;

use self::attempt::Attempt;
use self::findings::Findings;
use self::flaky::Test;
use self::junit::Junit;
use self::summary::{Flaky, NotPassed, Summary, Tests};
use self::verdict::Verdict;
use sandbox_e2e_host::ui;

/// The attempts in one run's folder.
pub struct Report<'a> {
    folder: &'a Path,
    attempts: Vec<Attempt>,
    tests: Vec<Test>,
}

impl<'a> Report<'a> {
    /// Reads the attempts, and counts them in `summary`.
    pub fn read(folder: &'a Path, summary: &mut Summary) -> Self {
        let attempts = Attempt::read_all(folder, summary);
        let tests = Test::all(&attempts);
        let flaky = |test: &Test| Flaky { name: test.name.clone(), attempts: test.attempts, failed: test.failed };
        summary.flaky = tests.iter().filter(|test| test.is_flaky()).map(flaky).collect();
        count_in(summary, &attempts);
        if summary.status.is_none() {
            summary.sandboxes.peak = summary.sandboxes.peak.max(chart::peak(&attempts));
        }
        Self { folder, attempts, tests }
    }

    /// Completes the folder of a run that has just ended, and returns the page's path.
    pub fn complete(&self, summary: &mut Summary) -> Result<PathBuf> {
        // A leak may be the work of any test, even one that passed.
        if summary.leaks.is_empty() && !summary.sandboxes.incomplete {
            for passed in self.attempts.iter().filter(|attempt| attempt.verdict == Verdict::Passed) {
                discard_evidence(&passed.folder);
            }
        }
        summary.explored = Findings::load(self.folder)?.as_ref().map(Findings::headline);
        summary.save(self.folder)?;
        self.render(summary)
    }

    pub fn render(&self, summary: &Summary) -> Result<PathBuf> {
        let findings = Findings::load(self.folder)?;
        for finding in findings.iter().flat_map(|findings| &findings.findings) {
            bug_report::save(self.folder, finding, summary)?;
        }
        let view = page::View::new(self.folder, summary, &self.tests, &self.attempts, findings.as_ref());
        let mut junit = Junit::new(format!("run {}", summary.run));
        junit.add_run(format!("sandbox-e2e on {}", summary.place()), "", summary, &self.attempts, findings.as_ref());
        save(self.folder.join("junit.xml"), junit.render()?)?;
        let page = save(self.folder.join("report.html"), page::render("report.html", &view)?)?;
        append_step_summary(|| page::render("step-summary.html", &view));
        Ok(page)
    }

    /// What the terminal says about each test that did not pass.
    pub fn failures(&self) -> Vec<String> {
        failures::of_run(&self.tests, &self.attempts)
    }
}

/// Writes the reports of the run in `folder` again. Returns the page's path, and what the terminal is to say.
pub fn write(folder: &Path) -> Result<(PathBuf, Vec<String>)> {
    let mut summary = load_summary(folder)?;
    let report = Report::read(folder, &mut summary);
    Ok((report.render(&summary)?, report.failures()))
}

fn is_run_folder(folder: &Path) -> bool {
    folder.join(summary::FILE).is_file() || folder.join("tests").is_dir()
}

fn load_summary(folder: &Path) -> Result<Summary> {
    ensure!(
        is_run_folder(folder),
        "{} is not a run's folder: it has neither {} nor tests/",
        folder.display(),
        summary::FILE
    );
    ensure!(!merge::is_merged_report(folder), "{} is a merged report; name the runs' own folders", folder.display());
    Summary::load(folder)
}

fn save(path: PathBuf, text: String) -> Result<PathBuf> {
    fs::write(&path, text).with_context(|| format!("could not write {}", path.display())).map(|()| path)
}

/// A step summary only repeats the report, so one that cannot be written changes no verdict.
fn append_step_summary(render: impl FnOnce() -> Result<String>) {
    let Some(path) = Environment::default().path("GITHUB_STEP_SUMMARY") else { return };
    let append =
        |text: String| Ok(File::options().create(true).append(true).open(&path)?.write_all(text.as_bytes())?);
    if let Err(error) = render().and_then(append) {
        ui::warn(format_args!("GITHUB_STEP_SUMMARY: cannot write to {}: {error:#}", path.display()));
    }
}

fn count_in(summary: &mut Summary, attempts: &[Attempt]) {
    summary.tests = tally(attempts);
    summary.not_passed = attempts.iter().filter_map(not_passed).collect();
    let waits = attempts.iter().filter(|attempt| attempt.counts).map(|attempt| attempt.waited_for_room);
    summary.waited_for_room = waits.fold(Duration::ZERO, Duration::saturating_add);
}

fn tally(attempts: &[Attempt]) -> Tests {
    let attempts = Vec::from_iter(attempts.iter().filter(|attempt| attempt.counts));
    let count = |wanted| attempts.iter().filter(|attempt| attempt.verdict == wanted).count();
    Tests {
        total: attempts.len() - count(Verdict::Retried),
        passed: count(Verdict::Passed),
        failed: count(Verdict::Failed) + count(Verdict::CutOff),
        cut_off: count(Verdict::CutOff),
        running: count(Verdict::Running),
        unfinished: count(Verdict::Unknown),
    }
}

fn not_passed(Attempt { header, verdict, counts, .. }: &Attempt) -> Option<NotPassed> {
    (*counts && *verdict < Verdict::Retried).then(|| NotPassed {
        class: header.class(),
        name: header.test.clone(),
        verdict: *verdict,
    })
}

/// Replaces the file `name` whole, so that a kill never leaves half of one.
fn save_json(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let (path, next) = (folder.join(name), folder.join(format!(".{name}.new")));
    let mut value = serde_json::to_value(value)?;
    redact_json(&mut value);
    let text = format!("{value:#}\n");
    let saved = fs::write(&next, text).and_then(|()| fs::rename(next, &path));
    saved.with_context(|| format!("could not write {}", path.display()))
}
