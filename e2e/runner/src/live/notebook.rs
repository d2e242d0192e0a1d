//! The results of the checks. Each goes to a file at once, so that a run which is cut short keeps those before.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use sandbox_e2e_host::ui;
use serde::{Deserialize, Serialize};

/// In the run's folder, with one [`Entry`] on each line.
const FILE: &str = "assumptions.jsonl";

/// What an assumption is about.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Cli,
    Chart,
    Objects,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Holds,
    /// With what was seen instead.
    Differs(String),
    /// With the reason.
    NotChecked(String),
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub subject: Subject,
    pub assumption: String,
    pub outcome: Outcome,
}

pub struct Notebook {
    file: File,
    has_differences: bool,
    /// The first write that failed.
    lost: io::Result<()>,
}

impl Notebook {
    pub fn create(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let file = File::create(&path).with_context(|| format!("could not create {}", path.display()))?;
        Ok(Self { file, has_differences: false, lost: Ok(()) })
    }

    /// Runs one check, and passes its value on to the checks that depend on it.
    pub async fn check<T>(
        &mut self,
        subject: Subject,
        assumption: &str,
        check: impl AsyncFnOnce() -> Result<T>,
    ) -> Option<T> {
        self.note(subject, assumption, check().await)
    }

    /// The same, for a check that has run already.
    pub fn note<T>(&mut self, subject: Subject, assumption: &str, result: Result<T>) -> Option<T> {
        self.has_differences |= result.is_err();
        let outcome = result.as_ref().map_or_else(|error| Outcome::Differs(ui::describe(error)), |_| Outcome::Holds);
        self.write(subject, assumption, outcome);
        result.ok()
    }

    pub fn skip(&mut self, subject: Subject, assumptions: &str, why: impl Into<String>) {
        self.write(subject, assumptions, Outcome::NotChecked(why.into()));
    }

    pub fn has_differences(&self) -> bool {
        self.has_differences
    }

    /// Fails if any result could not be written.
    pub fn close(self) -> Result<()> {
        self.lost.with_context(|| format!("could not write {FILE}"))
    }

    fn write(&mut self, subject: Subject, assumption: &str, outcome: Outcome) {
        let word = match outcome {
            Outcome::Holds => "holds",
            Outcome::Differs(_) => "DIFFERS",
            Outcome::NotChecked(_) => "not checked",
        };
        ui::say(format_args!("{word:12}{assumption}"));
        let entry = serde_json::json!(Entry { subject, assumption: assumption.into(), outcome });
        if self.lost.is_ok() {
            self.lost = self.file.write_all(format!("{entry}\n").as_bytes());
        }
    }
}

/// The results in a run's `folder`. A lane that never came up has none.
pub fn read(folder: &Path) -> Vec<Entry> {
    let text = fs::read_to_string(folder.join(FILE)).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
