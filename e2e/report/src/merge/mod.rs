//! Several runs as one result: the shards of a CI job, a matrix of versions, or a week of nights.

mod by_test;
mod link;
mod overview;
mod run;
mod setup;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::{status, ui};
use serde::Serialize;

use self::by_test::FailedTest;
use self::overview::Overview;
use self::run::Run;
use crate::junit::Junit;
use crate::{append_step_summary, page, save, save_json, summary};

pub(crate) use self::run::is_merged_report;

/// The page of a comparison. It goes in the current folder, as it belongs to none of the runs.
const PAGE_OF_COMPARISON: &str = "sandbox-e2e-runs.html";

/// What a merge has come to.
pub struct Merged {
    pub page: PathBuf,
    /// What the terminal is to say.
    pub paragraphs: Vec<String>,
    pub status: u8,
}

/// What the page and the step summary are filled from.
#[derive(Serialize)]
struct View<'a> {
    overview: &'a Overview,
    clean: bool,
    tests: &'a [FailedTest],
    counts: String,
    sandboxes: String,
}

/// Merges the runs in `folders`, or in folders within those.
///
/// With `out`, this is a job's one result: that folder gets a page, `junit.xml` and `summary.json`, and the status is 0
/// only if every run passed. Without, it is a comparison, which failed tests are the point of: there is only a page, and
/// only a leak or a new finding changes the status.
pub fn write(folders: &[PathBuf], out: Option<&Path>) -> Result<Merged> {
    let mut runs = Run::read_all(folders)?;
    let target = out.map_or_else(|| Ok(std::env::current_dir()?), prepare)?;
    let setups = setup::names(&runs);
    let (tests, count) = by_test::failed(&mut runs, &setups, &target);
    let overview = Overview::new(&runs, &setups, &tests, count, &target);

    let view = View {
        overview: &overview,
        clean: overview.status == status::CLEAN,
        tests: &tests,
        counts: overview.tests.to_string(),
        sandboxes: overview.sandboxes.to_string(),
    };
    let name = if out.is_some() { "report.html" } else { PAGE_OF_COMPARISON };
    let page = save(target.join(name), page::render("runs.html", &view)?)?;
    append_step_summary(|| page::render("step-summary-of-runs.html", &view));
    if out.is_some() {
        save(target.join("junit.xml"), junit(runs, &setups)?)?;
        save_json(&target, summary::FILE, &overview)?;
    }
    let status = match out {
        Some(_) => overview.status,
        None if overview.leaks.is_empty() && overview.findings.iter().all(|finding| finding.known) => status::CLEAN,
        None => status::FINDING,
    };
    Ok(Merged { page, paragraphs: [by_test::paragraphs(&tests), overview.paragraphs()].concat(), status })
}

/// Creates the folder for the result, and returns its whole path.
fn prepare(out: &Path) -> Result<PathBuf> {
    ensure!(
        !out.join(summary::FILE).exists() || is_merged_report(out),
        "--out: {} has a {} that is not a merged report's; name another folder",
        out.display(),
        summary::FILE
    );
    let created = fs::create_dir_all(out).and_then(|()| out.canonicalize());
    created.with_context(|| format!("--out: cannot create {}", out.display()))
}

fn junit(runs: Vec<Run>, setups: &[String]) -> Result<String> {
    let mut junit = Junit::new(format!("sandbox-e2e, {}", ui::count(runs.len(), "run")));
    let is_a_matrix = setups.iter().any(|setup| *setup != setups[0]);
    for (mut run, setup) in runs.into_iter().zip(setups) {
        let name = format!("sandbox-e2e on {setup}, run {}", run.name());
        let suffix = if is_a_matrix { format!(" [{setup}]") } else { String::new() };
        // The case for the run as a whole then fails, and says what is missing.
        if !run.damage.is_empty() {
            run.summary.status = run.summary.status.map(|own| own.max(status::UNKNOWN));
            run.summary.errors.append(&mut run.damage);
        }
        junit.add_run(name, &suffix, &run.summary, &run.attempts, run.findings.as_ref());
    }
    junit.render()
}
