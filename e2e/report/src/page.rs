//! The data behind the HTML page and the step summary. The templates escape all of it.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use sandbox_e2e_host::status;
use sandbox_harness_core::model::timeline::{Event, Timeline, What};
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::tail;
use serde::Serialize;
use walkdir::WalkDir;

use crate::attempt::Attempt;
use crate::chart::{Axis, Plot};
use crate::findings::Findings;
use crate::findings_view::exploration;
use crate::flaky::Test;
use crate::summary::Summary;
use crate::swimlane::{Mark, Swimlane};
use crate::verdict::Verdict;

// These keep the page of a long run small enough to open. It says where it leaves something out.
const MOST_DRAWN_ATTEMPTS: usize = 200;
const MOST_LANES: usize = 40;
const MOST_PER_FILE: u64 = 64 << 10;
/// Half of the page's limit. Messages have a quarter.
const MOST_EMBEDDED: u64 = 8 << 20;

/// Each name ends in `.html`, which makes minijinja escape values. A step summary is HTML inside Markdown, because
/// HTML can be escaped reliably.
const TEMPLATES: [(&str, &str); 6] = [
    ("report.html", include_str!("report.html")),
    ("runs.html", include_str!("runs.html")),
    ("causes.html", include_str!("causes.html")),
    ("step-summary.html", include_str!("step-summary.md")),
    ("step-summary-of-runs.html", include_str!("step-summary-of-runs.md")),
    ("step-causes.html", include_str!("step-causes.md")),
];

/// What a run's page and its step summary are filled from.
#[derive(Serialize)]
pub struct View<'a> {
    summary: &'a Summary,
    verdict: String,
    clean: bool,
    place: String,
    began: Option<String>,
    tests: String,
    sandboxes: Option<String>,
    exploration: Option<minijinja::Value>,
    plot: Option<Plot>,
    entries: Vec<Entry<'a>>,
    logs: Vec<Embedded>,
}

/// One test, with the attempts that stand for it. Its verdict is that of the first.
#[derive(Serialize)]
struct Entry<'a> {
    test: &'a Test,
    attempts: Vec<AttemptView<'a>>,
}

#[derive(Serialize)]
struct AttemptView<'a> {
    /// For links to it.
    number: usize,
    test: &'a str,
    /// The class of its tag, and the words in it.
    verdict: Verdict,
    verdict_words: String,
    duration: String,
    message: Option<&'a str>,
    rerun: &'a str,
    violations: Vec<String>,
    gaps: Vec<Mark>,
    ticks: Vec<String>,
    lanes: Vec<SandboxView<'a>>,
    lanes_left_out: usize,
    calls: Vec<Embedded>,
}

#[derive(Serialize)]
struct SandboxView<'a> {
    sandbox: &'a str,
    swimlane: Swimlane,
    events: String,
    files: Vec<Embedded>,
}

#[derive(Serialize)]
struct Embedded {
    name: String,
    text: String,
}

impl<'a> View<'a> {
    pub fn new(
        folder: &Path,
        summary: &'a Summary,
        tests: &'a [Test],
        attempts: &'a [Attempt],
        findings: Option<&Findings>,
    ) -> Self {
        let (embedder, mut numbers) = (Embedder { room: Cell::new(MOST_EMBEDDED) }, 1..);
        let entry = |test: &'a Test| {
            let view = |(index, number): (&usize, _)| attempt_view(&attempts[*index], number, &embedder);
            let mut attempts = Vec::from_iter(test.examples.iter().zip(&mut numbers).map(view));
            attempts.sort_by_key(|attempt| (attempt.message.is_none(), attempt.violations.is_empty()));
            Entry { test, attempts }
        };
        Self {
            summary,
            verdict: summary.verdict(),
            clean: summary.status == Some(status::CLEAN),
            place: summary.place(),
            began: summary.began_in_seconds(),
            tests: summary.describe_tests(),
            sandboxes: summary.command_status.map(|_| summary.sandboxes.to_string()),
            exploration: findings.map(|findings| Serde(exploration(findings)).into()),
            plot: Plot::new(attempts),
            entries: tests.iter().map(entry).collect(),
            logs: embedder.embed(&folder.join("logs"), |_| true),
        }
    }
}

/// Fills in the one of the [`TEMPLATES`] that has this name.
pub fn render(name: &str, view: &impl Serialize) -> Result<String> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // A blank line would end Markdown's HTML block, and let the rest be read as markup.
    templates.add_filter("unbroken", |text: String| {
        let escaped = minijinja::HtmlEscape(&text).to_string();
        minijinja::Value::from_safe_string(escaped.replace('\r', "").replace('\n', "&#10;"))
    });
    TEMPLATES.into_iter().try_for_each(|(name, source)| templates.add_template(name, source))?;
    Ok(templates.get_template(name)?.render(Serde(view))?)
}

fn attempt_view<'a>(attempt: &'a Attempt, number: usize, embedder: &Embedder) -> AttemptView<'a> {
    let axis = Axis { from: attempt.header.began, until: attempt.last_event() };
    let mut histories = Vec::from_iter(attempt.timeline.by_sandbox());
    let violation = |sandbox: &str| attempt.violations.iter().position(|found| found.sandbox == sandbox);
    histories.sort_by_key(|(sandbox, history)| (violation(sandbox).unwrap_or(usize::MAX), history[0].at));
    let (shown, left_out) =
        histories.split_at(histories.len().min(if number <= MOST_DRAWN_ATTEMPTS { MOST_LANES } else { 0 }));

    let lanes = shown.iter().map(|(sandbox, history)| sandbox_view(attempt, sandbox, history, axis, embedder));
    let violations = attempt.violations.iter().map(|found| format!("{}: {}", found.invariant, found.message));
    let gap = |event: &Event| match &event.what {
        What::Gap { why } => Some(axis.mark(event.at, "gap", why)),
        _ => None,
    };
    AttemptView {
        number,
        test: &attempt.title,
        verdict: attempt.verdict,
        verdict_words: attempt.verdict.to_string(),
        duration: brief(attempt.duration),
        message: attempt.message.as_deref(),
        rerun: &attempt.rerun,
        violations: violations.collect(),
        gaps: attempt.timeline.events().iter().filter_map(gap).collect(),
        ticks: axis.ticks(),
        lanes: lanes.collect(),
        lanes_left_out: left_out.len(),
        calls: embedder.embed(&attempt.folder, |name| name == "calls.log"),
    }
}

fn sandbox_view<'a>(
    attempt: &Attempt,
    sandbox: &'a str,
    history: &[&Event],
    axis: Axis,
    embedder: &Embedder,
) -> SandboxView<'a> {
    let violations = attempt.violations.iter().filter(|found| found.sandbox == sandbox);
    let marks = violations.map(|found| axis.mark(found.at, &found.invariant, &found.message));
    let events = history.iter().copied().cloned().collect::<Timeline>().to_string();
    let is_its_file = |name: &str| name.contains('/') && name.split(['/', '.']).next() == Some(sandbox);
    SandboxView {
        sandbox,
        swimlane: Swimlane::new(history, axis, marks.collect()),
        events: tail(&events, MOST_PER_FILE as usize).into(),
        files: embedder.embed(&attempt.folder, is_its_file),
    }
}

/// Reads evidence files into the page, until their total size reaches the limit.
struct Embedder {
    room: Cell<u64>,
}

impl Embedder {
    /// Links are not followed, so the page holds nothing from outside the folder.
    fn embed(&self, folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<Embedded> {
        let files =
            WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let file = |entry: walkdir::DirEntry| {
            let name = entry.path().strip_prefix(folder).ok()?.to_string_lossy();
            let text = || self.end_of(entry.path()).unwrap_or_else(|cause| format!("[could not be read: {cause}]"));
            wanted(&name).then(|| Embedded { name: name.into(), text: text() })
        };
        files.filter_map(file).collect()
    }

    fn end_of(&self, path: &Path) -> std::io::Result<String> {
        let mut file = std::fs::File::open(path)?;
        let length = file.metadata()?.len();
        let taken = length.min(MOST_PER_FILE).min(self.room.get());
        self.room.update(|room| room - taken);
        file.seek(SeekFrom::Start(length - taken))?;
        let mut bytes = Vec::new();
        file.take(taken).read_to_end(&mut bytes)?;
        // Escaping makes each of these up to six bytes.
        let escapes = bytes.iter().filter(|byte| b"<>&\"'/".contains(byte)).count();
        self.room.update(|room| room.saturating_sub(5 * escapes as u64));
        let cut =
            (taken < length).then(|| format!("[the first {} bytes are only in the run's folder]\n", length - taken));
        Ok(cut.unwrap_or_default() + &String::from_utf8_lossy(&bytes))
    }
}
