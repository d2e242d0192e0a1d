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

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::store::run_folder::discard_evidence;
use serde::Serialize;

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
            for passed in self.attempts.iter().filter(|attempt| attempt.standing == Standing::Passed) {
                discard_evidence(&passed.folder);
            }
        }
        summary.explored = Findings::load(self.folder)?.as_ref().map(Findings::headline);
        summary.save(self.folder)?;
        self.render(summary)
    }

    pub fn render(&self, summary: &Summary) -> Result<PathBuf> {
        let save = |name: &str, text: String| {
            let path = self.folder.join(name);
            fs::write(&path, text).with_context(|| format!("could not write {}", path.display())).map(|()| path)
        };
        let findings = Findings::load(self.folder)?;
        let view = page::view(self.folder, summary, &self.attempts, findings.as_ref());
        save("junit.xml", junit::render(summary, &self.attempts, findings.as_ref())?)?;
        let page = save("report.html", page::html(&view)?)?;
        if let Some(path) = Environment::default().path("GITHUB_STEP_SUMMARY") {
            let append = || -> Result<()> {
                let mut file = File::options().create(true).append(true).open(&path)?;
                Ok(file.write_all(page::markdown(&view)?.as_bytes())?)
            };
            append().with_context(|| format!("GITHUB_STEP_SUMMARY: cannot write to {}", path.display()))?;
        }
        Ok(page)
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

/// Replaces the file `name` whole, so that a kill never leaves half of one.
fn save_json(folder: &Path, name: &str, value: &impl Serialize) -> Result<()> {
    let (path, next) = (folder.join(name), folder.join(format!(".{name}.new")));
    let text = serde_json::to_string_pretty(value)? + "\n";
    let saved = fs::write(&next, text).and_then(|()| fs::rename(next, &path));
    saved.with_context(|| format!("could not write {}", path.display()))
}
