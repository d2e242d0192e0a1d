//! One of the runs to merge: finding its folder, reading it, and saying how it ended.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sandbox_e2e_host::{status, ui};
use sandbox_harness_core::model::timeline::Timeline;
use sandbox_harness_core::util::threads::parallel;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::attempt::Attempt;
use crate::findings::Findings;
use crate::summary::{self, Summary};
use crate::verdict::Verdict;
use crate::{count_in, is_run_folder};

/// A downloaded artifact has a folder or two around a run's, and a second run puts its folder inside the first's.
const DEEPEST: usize = 3;

pub struct Run {
    pub folder: PathBuf,
    pub summary: Summary,
    /// Those that passed have no timeline here, because a hundred thousand of them would not fit in memory.
    pub attempts: Vec<Attempt>,
    pub findings: Option<Findings>,
    /// What is missing from its folder, or cannot be read.
    pub damage: Vec<String>,
}

/// How a run counts in the merge. The worst sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RunResult {
    Failed,
    Damaged,
    /// It was interrupted or killed, or has not ended yet.
    Cancelled,
    Passed,
}

impl Run {
    /// A run that is given twice, or with a copy of it, counts once. Otherwise luck would look like a rule.
    pub fn read_all(given: &[PathBuf]) -> Result<Vec<Self>> {
        let mut folders = Vec::new();
        for folder in given.iter().filter(|folder| !is_merged_report(folder) || !find_within(folder).is_empty()) {
            ensure!(folder.is_dir(), "{} is not a run's folder: there is no such folder", folder.display());
            let found = find_within(folder);
            // A shard that died before its run began leaves an empty folder, which must not pass unseen.
            folders.extend(if found.is_empty() { vec![folder.clone()] } else { found });
        }
        ensure!(!folders.is_empty(), "those are merged reports; name the runs' own folders");

        let at_once = std::thread::available_parallelism().map_or(1, NonZero::get);
        let runs = folders.chunks(at_once).flat_map(|some| parallel(some, |folder| Self::read(folder)));
        let mut seen = HashSet::new();
        Ok(runs.filter(|run| seen.insert(run.identity())).collect())
    }

    fn read(folder: &Path) -> Self {
        let mut damage = Vec::new();
        let mut summary = Summary::load(folder).unwrap_or_else(|error| {
            damage.push(ui::describe(&error));
            Summary::default()
        });
        if !is_run_folder(folder) {
            damage.push(format!("it has neither {} nor tests/", summary::FILE));
        } else if damage.is_empty() && summary.format == 0 && folder.join(summary::FILE).exists() {
            damage.push(format!("its {} is incomplete", summary::FILE));
        }
        let findings = Findings::load(folder).unwrap_or_else(|error| {
            damage.push(ui::describe(&error));
            None
        });

        // Reading adds a warning for each attempt that cannot be read. The run's own warnings are in its own report.
        summary.warnings.clear();
        let mut attempts = Attempt::read_all(folder, &mut summary);
        damage.append(&mut summary.warnings);
        let recorded = summary.tests.total;
        count_in(&mut summary, &attempts);
        if summary.tests.total < recorded {
            damage.push(format!(
                "it ran {}, but its folder has only {}",
                ui::count(recorded, "test"),
                summary.tests.total
            ));
        }
        for attempt in attempts.iter_mut().filter(|attempt| attempt.verdict == Verdict::Passed) {
            attempt.timeline = Timeline::default();
        }
        Self { folder: folder.into(), summary, attempts, findings, damage }
    }

    /// What a copy of the run has too.
    fn identity(&self) -> String {
        let Summary { run, began, tests, .. } = &self.summary;
        match self.attempts.first() {
            Some(first) => {
                format!("{run} {began:?} {} {:?} {:?}", tests.total, first.folder.file_name(), first.header.began)
            }
            None if began.is_some() => format!("{run} {began:?}"),
            None => format!("{:?}", self.folder.canonicalize().ok()),
        }
    }

    /// Its id, or else its folder.
    pub fn name(&self) -> String {
        if self.summary.run.is_empty() { self.folder.display().to_string() } else { self.summary.run.clone() }
    }

    pub fn result(&self) -> RunResult {
        let Summary { status, leaks, tests, .. } = &self.summary;
        let has_findings = self.findings.as_ref().is_some_and(|findings| findings.new_findings() > 0);
        match *status {
            _ if !leaks.is_empty() || has_findings => RunResult::Failed,
            // A cancellation cuts tests off, which is no fault of theirs.
            None | Some(status::INTERRUPTED) if tests.failed > tests.cut_off => RunResult::Failed,
            None | Some(status::INTERRUPTED) if self.damage.is_empty() => RunResult::Cancelled,
            None | Some(status::INTERRUPTED) => RunResult::Damaged,
            Some(status::CLEAN) if tests.failed > 0 => RunResult::Failed,
            Some(status::CLEAN) if !self.damage.is_empty() || tests.passed < tests.total => RunResult::Damaged,
            Some(status::CLEAN) => RunResult::Passed,
            Some(_) => RunResult::Failed,
        }
    }

    /// Completes a sentence that begins with the run's name.
    pub fn verdict(&self) -> String {
        let own = match self.summary.status {
            Some(status::INTERRUPTED) => "was cancelled before it ended".into(),
            None if self.summary.tests.running == 0 => {
                "did not record its end: it was cancelled or killed, or `sandbox-e2e run` did not start it".into()
            }
            _ => self.summary.verdict(),
        };
        match &self.damage[..] {
            [] => own,
            [only] => format!("is damaged ({only}); from what is left, it {own}"),
            [first, rest @ ..] => format!("is damaged ({first}, and {} more); from what is left, it {own}", rest.len()),
        }
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "failed",
            Self::Damaged => "damaged",
            Self::Cancelled => "cancelled",
            Self::Passed => "passed",
        })
    }
}

/// The runs' folders in `folder`, which may be one itself.
fn find_within(folder: &Path) -> Vec<PathBuf> {
    let is_part_of_a_run = |path: &Path| path.ends_with("tests") && path.parent().is_some_and(is_run_folder);
    let entries = WalkDir::new(folder).max_depth(DEEPEST).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| entry.depth() == 0 || !is_part_of_a_run(entry.path())).flatten();
    entries.map(walkdir::DirEntry::into_path).filter(|path| is_run_folder(path) && !is_merged_report(path)).collect()
}

/// Whether `folder` has the result of an earlier merge, which a pattern such as `artifacts/*` may well match.
pub fn is_merged_report(folder: &Path) -> bool {
    #[derive(Deserialize)]
    struct Stored {
        runs: Option<IgnoredAny>,
    }
    let bytes = std::fs::read(folder.join(summary::FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).is_ok_and(|stored: Stored| stored.runs.is_some())
}
