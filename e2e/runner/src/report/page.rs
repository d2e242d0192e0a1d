//! The data behind the HTML page and the step summary. The templates escape all of it.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use minijinja::value::{Serde, Value};
use minijinja::{Environment, UndefinedBehavior};
use sandbox_harness::timeline::{Event, Timeline, What};
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::tail;
use serde::Serialize;
use walkdir::WalkDir;

use super::attempt::{Attempt, Standing};
use super::chart::{Axis, Plot};
use super::findings::Findings;
use super::findings_view::Exploration;
use super::swimlane::{Mark, Swimlane};
use crate::report::summary::Summary;
use crate::sys::status;

// These keep the page of a long run small enough to open. It says where it leaves something out.
const MOST_DRAWN_ATTEMPTS: usize = 200;
const MOST_LANES: usize = 40;
const MOST_PER_FILE: u64 = 64 << 10;
/// Half of the page's limit. Messages have a quarter.
const MOST_EMBEDDED: u64 = 8 << 20;

#[derive(Serialize)]
pub struct View<'a> {
    summary: &'a Summary,
    verdict: String,
    clean: bool,
    place: String,
    began: Option<String>,
    tests: String,
    sandboxes: Option<String>,
    exploration: Option<Exploration>,
    plot: Option<Plot>,
    attempts: Vec<AttemptView<'a>>,
    logs: Vec<File>,
}

#[derive(Serialize)]
struct AttemptView<'a> {
    test: &'a str,
    standing: Standing,
    duration: String,
    message: Option<&'a str>,
    rerun: String,
    violations: Vec<String>,
    gaps: Vec<Mark>,
    ticks: Vec<String>,
    lanes: Vec<SandboxView<'a>>,
    lanes_left_out: usize,
    calls: Vec<File>,
}

#[derive(Serialize)]
struct SandboxView<'a> {
    sandbox: &'a str,
    #[serde(flatten)]
    swimlane: Swimlane,
    events: String,
    files: Vec<File>,
}

#[derive(Serialize)]
struct File {
    name: String,
    text: String,
}

impl<'a> View<'a> {
    pub fn new(folder: &Path, summary: &'a Summary, attempts: &'a [Attempt], findings: Option<&Findings>) -> Self {
        let embedder = Embedder { room: Cell::new(MOST_EMBEDDED) };
        let view = |(index, attempt)| AttemptView::new(attempt, summary, &embedder, index < MOST_DRAWN_ATTEMPTS);
        Self {
            verdict: summary.verdict(),
            clean: summary.status == Some(status::CLEAN),
            place: summary.place(),
            began: summary.began.map(|at| humantime::format_rfc3339_seconds(at).to_string()),
            tests: summary.describe_tests(),
            sandboxes: summary.command_status.map(|_| summary.sandboxes.to_string()),
            exploration: findings.map(Exploration::new),
            plot: Plot::new(attempts),
            attempts: attempts.iter().enumerate().map(view).collect(),
            logs: embedder.embed(&folder.join("logs"), |_| true),
            summary,
        }
    }

    pub fn html(&self) -> Result<String> {
        self.render("report.html", include_str!("report.html"))
    }

    /// The step summary. It is written as HTML inside Markdown, because HTML can be escaped reliably.
    pub fn markdown(&self) -> Result<String> {
        self.render("step-summary.html", include_str!("step-summary.md"))
    }

    /// `name` must end in `.html`: that is what makes minijinja escape values.
    fn render(&self, name: &str, template: &str) -> Result<String> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        // A blank line would end Markdown's HTML block, and let the rest be read as markup.
        templates.add_filter("unbroken", |text: String| {
            Value::from_safe_string(minijinja::HtmlEscape(&text).to_string().replace('\r', "").replace('\n', "&#10;"))
        });
        Ok(templates.render_named_str(name, template, Value::from(Serde(self)))?)
    }
}

impl<'a> AttemptView<'a> {
    fn new(attempt: &'a Attempt, summary: &Summary, embedder: &Embedder, drawn: bool) -> Self {
        let axis = Axis { from: attempt.header.began, until: attempt.ended() };
        let mut histories = Vec::from_iter(attempt.timeline.by_sandbox());
        let violation = |sandbox: &str| attempt.violations.iter().position(|found| found.sandbox == sandbox);
        histories.sort_by_key(|(sandbox, history)| (violation(sandbox).unwrap_or(usize::MAX), history[0].at));
        let shown = histories.len().min(if drawn { MOST_LANES } else { 0 });

        let gap = |event: &Event| match &event.what {
            What::Gap { why } => Some(Mark { x: axis.x(event.at), label: "gap".into(), title: why.clone() }),
            _ => None,
        };
        Self {
            test: &attempt.header.test,
            standing: attempt.standing,
            duration: brief(attempt.duration()),
            message: attempt.message.as_deref(),
            rerun: summary.rerun(&attempt.rerun),
            violations: attempt
                .violations
                .iter()
                .map(|found| format!("{}: {}", found.invariant, found.message))
                .collect(),
            gaps: attempt.timeline.events().iter().filter_map(gap).collect(),
            ticks: axis.ticks(),
            lanes: histories[..shown]
                .iter()
                .map(|(sandbox, history)| SandboxView::new(attempt, sandbox, history, axis, embedder))
                .collect(),
            lanes_left_out: histories.len() - shown,
            calls: embedder.embed(&attempt.folder, |name| name == "calls.log"),
        }
    }
}

impl<'a> SandboxView<'a> {
    fn new(attempt: &Attempt, sandbox: &'a str, history: &[&Event], axis: Axis, embedder: &Embedder) -> Self {
        let violations = attempt.violations.iter().filter(|found| found.sandbox == sandbox);
        let marks = violations.map(|found| Mark {
            x: axis.x(found.at),
            label: found.invariant.clone(),
            title: found.message.clone(),
        });
        let events = history.iter().copied().cloned().collect::<Timeline>().to_string();
        Self {
            sandbox,
            swimlane: Swimlane::new(history, axis, marks.collect()),
            events: tail(&events, MOST_PER_FILE as usize).into(),
            files: embedder
                .embed(&attempt.folder, |name| name.contains('/') && name.split(['/', '.']).next() == Some(sandbox)),
        }
    }
}

/// Reads evidence files into the page, until their total size reaches the limit.
struct Embedder {
    room: Cell<u64>,
}

impl Embedder {
    /// Links are not followed, so the page holds nothing from outside the folder.
    fn embed(&self, folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<File> {
        let files =
            WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let file = |entry: walkdir::DirEntry| {
            let name = Some(entry.path().strip_prefix(folder).ok()?.to_string_lossy().into_owned())
                .filter(|name| wanted(name))?;
            Some(File {
                name,
                text: self.end_of(entry.path()).unwrap_or_else(|cause| format!("[could not be read: {cause}]")),
            })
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
