//! A run's folder, as an HTML page, as JUnit, and as a step summary for GitHub Actions.

mod attempt;
mod chart;
mod failures;
pub mod findings;
mod findings_view;
mod junit;
mod page;
pub mod rerun;
pub mod summary;
mod swimlane;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;

use self::attempt::{Attempt, Standing};
use self::findings::Findings;
use self::summary::{Summary, Tests};

/// The attempts in one run's folder.
pub struct Report<'a> {
    folder: &'a Path,
    attempts: Vec<Attempt>,
}

impl<'a> Report<'a> {
    /// Reads the attempts, and counts them in `summary`.
    pub fn read(folder: &'a Path, summary: &mut Summary) -> Self {
        let attempts = Attempt::read_all(folder, summary);
        (summary.tests, summary.flaky) = (tally(&attempts), attempt::flaky(&attempts));
        if summary.status.is_none() {
            summary.sandboxes.peak = chart::peak(&attempts);
        }
        Self { folder, attempts }
    }

    /// Completes the folder of a run that has just ended, and returns the page's path.
    pub fn complete(&self, summary: &mut Summary) -> Result<PathBuf> {
        // A leak may be the work of any test, even one that passed.
        if summary.leaks.is_empty() && !summary.sandboxes.incomplete {
            self.attempts
                .iter()
                .filter(|attempt| attempt.standing == Standing::Passed)
                .for_each(Attempt::discard_evidence);
        }
        summary.explored = Findings::load(self.folder)?.as_ref().map(Findings::headline);
        summary.save(self.folder)?;
        self.render(summary)
    }

    pub fn render(&self, summary: &Summary) -> Result<PathBuf> {
        render(self.folder, summary, &self.attempts)
    }

    /// What the terminal says about each test that did not pass.
    pub fn failures(&self, summary: &Summary) -> Vec<String> {
        failures::describe_all(&self.attempts, summary)
    }
}

/// Writes the reports for whatever is in `folder`, and returns the page's path.
pub fn write(folder: &Path) -> Result<PathBuf> {
    ensure!(
        folder.join(summary::FILE).is_file() || folder.join("tests").is_dir(),
        "{} is not a run's folder: it has neither {} nor tests/",
        folder.display(),
        summary::FILE
    );
    let mut summary = Summary::load(folder)?;
    Report::read(folder, &mut summary).render(&summary)
}

fn tally(attempts: &[Attempt]) -> Tests {
    let attempts = Vec::from_iter(attempts.iter().filter(|attempt| attempt.counts));
    let count = |wanted: &[Standing]| attempts.iter().filter(|attempt| wanted.contains(&attempt.standing)).count();
    Tests {
        total: attempts.len() - count(&[Standing::Retried]),
        passed: count(&[Standing::Passed]),
        failed: count(&[Standing::Failed, Standing::Killed]),
        unfinished: count(&[Standing::Unfinished]),
    }
}

fn render(folder: &Path, summary: &Summary, attempts: &[Attempt]) -> Result<PathBuf> {
    let save = |name: &str, text: String| {
        let path = folder.join(name);
        std::fs::write(&path, text).with_context(|| format!("could not write {}", path.display())).map(|()| path)
    };
    let findings = Findings::load(folder)?;
    let view = page::View::new(folder, summary, attempts, findings.as_ref());
    save("junit.xml", junit::render(summary, attempts, findings.as_ref())?)?;
    let page = save("report.html", view.html()?)?;
    if let Some(path) = Environment::default().path("GITHUB_STEP_SUMMARY") {
        let appended = std::fs::File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|mut file| file.write_all(view.markdown().map_err(std::io::Error::other)?.as_bytes()));
        appended.with_context(|| format!("GITHUB_STEP_SUMMARY: cannot write to {}", path.display()))?;
    }
    Ok(page)
}
