//! `findings.json`: what `sandbox-e2e explore` or `races` found.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::ui;
use sandbox_harness_core::model::faults::rules::SandboxState;
use sandbox_harness_core::model::timeline::Event;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::process::shell_line;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FILE: &str = "findings.json";
/// Within a run's folder: a replay and a bug report for each finding.
pub const FOLDER: &str = "findings";
pub const FORMAT: u32 = 1;

/// Far more than any run writes.
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub format: u32,
    /// Whether the gateway was the simulator.
    pub simulated: bool,
    pub seed: u64,
    /// Whether the search ran to its end.
    pub complete: bool,
    /// The cases whose faults all struck. Reruns do not count.
    pub cases: usize,
    /// Those of them that were seeded mixes.
    pub mixes: usize,
    /// The stops and starts in those, if the run was a hunt for races.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<usize>,
    pub findings: Vec<Finding>,
    /// What looked wrong, and has had no rerun because the search was cut short. It fails nothing.
    pub unconfirmed: Vec<Finding>,
    /// The ids from `--known` that did not occur.
    pub no_longer_occur: Vec<String>,
    /// The cases in which the gateway never came to the fault's point.
    pub not_reached: Vec<String>,
    /// What was left out of the search, and why.
    pub notes: Vec<String>,
    /// What could not be judged. Each makes the status 2, unless there is a new finding.
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// `OPERATION.FAULT.RULE`, the same in every run.
    pub id: String,
    pub title: String,
    /// The last call.
    pub operation: String,
    pub fault: String,
    pub rule: String,
    pub state: SandboxState,
    /// How long that state was watched without changing.
    #[serde(with = "humantime_serde")]
    pub watched: Duration,
    /// Whether repeating the last call mends it. It is not tried where the state itself is sound.
    pub mended_by_repeating: Option<bool>,
    pub reproduced: usize,
    pub tries: usize,
    pub known: bool,
    /// The file to give to `--replay`.
    pub replay: String,
    /// The steps that bring it out, in words.
    pub steps: Vec<String>,
    /// The same steps, as the explorer reads them.
    pub case: Value,
    /// The test that shows it: the name of the user's own, or else the source of a regression test.
    pub test: String,
    /// The sandbox of the try that `timeline` and `log` are from.
    pub sandbox: String,
    pub timeline: Vec<Event>,
    /// The lines of the gateway's log that name the sandbox.
    pub log: Vec<String>,
}

impl Findings {
    /// `None` if the run in `folder` did not explore.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        path.exists().then(|| read_versioned(&path)).transpose()
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        super::save_json(folder, FILE, self)
    }

    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|finding| !finding.known).count()
    }

    /// What a reader should know besides the findings and the errors, a line each.
    pub fn remarks(&self) -> Vec<String> {
        let unconfirmed = self.unconfirmed.iter().map(|found| match found.tries {
            0 => format!("not confirmed yet: {}", found.id),
            tries => format!("not confirmed, as it showed in {} of {tries} reruns: {}", found.reproduced, found.id),
        });
        let gone = self.no_longer_occur.iter().map(|id| format!("no longer occurs: {id}"));
        let not_reached = (!self.not_reached.is_empty()).then(|| {
            format!("the fault never struck in {}; {FILE} lists them", ui::count(self.not_reached.len(), "case"))
        });
        unconfirmed.chain(gone).chain(not_reached).chain(self.notes.iter().cloned()).collect()
    }

    /// Such as `3 findings (1 known) in 61 cases`, or after a hunt `not observed in 60 rounds`.
    pub fn headline(&self) -> String {
        let (nothing, extent) = match self.rounds {
            Some(rounds) => {
                (if self.errors.is_empty() { "not observed" } else { "inconclusive" }, ui::count(rounds, "round"))
            }
            None => ("no finding", ui::count(self.cases, "case")),
        };
        let found = if self.findings.is_empty() { nothing.into() } else { ui::count(self.findings.len(), "finding") };
        let known = self.findings.len() - self.new_findings();
        let known = if known > 0 { format!(" ({known} known)") } else { String::new() };
        let cut_short = if self.complete { "" } else { ", before the search was cut short" };
        format!("{found}{known} in {extent}{cut_short}")
    }
}

impl Finding {
    /// Whether `test` is a name, and not source.
    pub fn is_of_users_test(&self) -> bool {
        !self.test.is_empty() && !self.test.contains("async fn ")
    }

    /// Whether it showed in only some of its reruns.
    pub fn is_race(&self) -> bool {
        self.reproduced < self.tries
    }

    /// Whether it has the id of `other`, and has left the same.
    pub fn is_like(&self, other: &Self) -> bool {
        self.id == other.id && self.state.essence(&self.rule) == other.state.essence(&other.rule)
    }

    /// Such as `3 of 3 times`.
    pub fn frequency(&self) -> String {
        let race = if self.is_race() { ", so it is a race" } else { "" };
        format!("{} of {} times{race}", self.reproduced, self.tries)
    }

    /// The Markdown file that is written beside its replay.
    pub fn bug_report(&self) -> PathBuf {
        Path::new(&self.replay).with_extension("md")
    }

    /// The state that was left, for how long, and what a second call does.
    pub fn aftermath(&self) -> String {
        match self.mended_by_repeating {
            Some(mended) => format!(
                "{}, unchanged for {}; repeating the {} {} it",
                self.state,
                brief(self.watched),
                self.operation,
                if mended { "mends" } else { "does not mend" }
            ),
            None => self.state.to_string(),
        }
    }

    /// All but the evidence, for a terminal or a JUnit failure.
    pub fn describe(&self) -> String {
        let lines = [
            self.title.clone(),
            format!("steps   {}", self.steps.join("; ")),
            format!("left    {}", self.aftermath()),
            format!("seen    {}", self.frequency()),
            format!("rerun   {}", shell_line(["--replay", &self.replay])),
            format!("report  {}", self.bug_report().display()),
        ];
        lines.join("\n  ")
    }
}

/// Reads a JSON file whose `format` this version understands.
pub fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        ensure!(path.metadata()?.len() <= LARGEST_FILE, "it is larger than {} MiB", LARGEST_FILE >> 20);
        let stored: Value = serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?;
        let format =
            stored["format"].as_u64().context("it has no `format`, so `sandbox-e2e explore` did not write it")?;
        ensure!(format <= FORMAT.into(), "it has format {format}, which needs a later sandbox-e2e");
        Ok(serde_json::from_value(stored)?)
    };
    read().with_context(|| format!("could not read {}", path.display()))
}
