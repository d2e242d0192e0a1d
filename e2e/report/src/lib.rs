//! A run's folder, as an HTML page, as JUnit, and as a step summary for GitHub Actions.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]
#![expect(missing_docs, reason = "only `sandbox-e2e` uses this crate")]

mod attempt;
mod cause;
mod chart;
mod facts;
mod failures;
pub mod findings;
mod findings_view;
mod flaky;
mod junit;
pub mod junit_input;
pub mod libtest;
mod page;
pub mod rerun;
mod runs;
pub mod summary;
mod swimlane;
mod verdict;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::store::run_folder::discard_evidence;
use sandbox_harness_core::util::redact::redact_json;
use serde::Serialize;

use self::attempt::Attempt;
use self::findings::Findings;
use self::flaky::Test;
use self::runs::Runs;
use self::summary::{Flaky, NotPassed, Summary, Tests};
use self::verdict::Verdict;
use sandbox_e2e_host::ui;

/// The page of several runs. It goes in the current folder, as it belongs to none of them.
const PAGE_OF_RUNS: &str = "sandbox-e2e-runs.html";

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
        summary.tests = tally(&attempts);
        summary.not_passed = attempts.iter().filter_map(not_passed).collect();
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
        let view = page::View::new(self.folder, summary, &self.tests, &self.attempts, findings.as_ref());
        save(self.folder.join("junit.xml"), junit::render(summary, &self.attempts, findings.as_ref())?)?;
        let page = save(self.folder.join("report.html"), page::render("report.html", &view)?)?;
        append_step_summary(|| page::render("step-summary.html", &view));
        Ok(page)
    }

    /// What the terminal says about each test that did not pass.
    pub fn failures(&self) -> Vec<String> {
        failures::of_run(&self.tests, &self.attempts)
    }
}

/// Writes the reports for whatever is in `folders`. Returns the page's path, and what the terminal is to say.
pub fn write(folders: &[PathBuf]) -> Result<(PathBuf, Vec<String>)> {
    if let [folder] = folders {
        let mut summary = load_summary(folder)?;
        let report = Report::read(folder, &mut summary);
        return Ok((report.render(&summary)?, report.failures()));
    }
    let read = |folder| {
        let mut summary = load_summary(folder)?;
        // What the run itself warned of is in its own report.
        summary.warnings.clear();
        let attempts = Attempt::read_all(folder, &mut summary);
        summary.tests = tally(&attempts);
        Ok((folder, summary, attempts))
    };
    let runs = Runs::new(&folders.iter().map(PathBuf::as_path).map(read).collect::<Result<Vec<_>>>()?);
    let page = save(std::path::absolute(PAGE_OF_RUNS)?, page::render("runs.html", &runs)?)?;
    append_step_summary(|| page::render("step-summary-of-runs.html", &runs));
    let warnings = runs.warnings.iter().map(|warning| format!("warning: {warning}"));
    Ok((page, failures::of_runs(&runs).into_iter().chain(warnings).chain([format!("\n{}", runs.headline)]).collect()))
}

fn load_summary(folder: &Path) -> Result<Summary> {
    ensure!(
        folder.join(summary::FILE).is_file() || folder.join("tests").is_dir(),
        "{} is not a run's folder: it has neither {} nor tests/",
        folder.display(),
        summary::FILE
    );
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
