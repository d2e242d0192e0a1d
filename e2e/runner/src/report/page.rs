//! The data behind the HTML page and the step summary. The templates escape all of it.

use std::cell::Cell;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use sandbox_harness::timeline::{Event, Timeline, What};
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::tail;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::attempt::Attempt;
use super::chart::{Axis, Plot};
use super::findings::Findings;
use super::findings_view::exploration;
use super::swimlane::Swimlane;
use crate::report::summary::Summary;
use crate::sys::status;

// These keep the page of a long run small enough to open. It says where it leaves something out.
const MOST_DRAWN_ATTEMPTS: usize = 200;
const MOST_LANES: usize = 40;
const MOST_PER_FILE: u64 = 64 << 10;
/// Half of the page's limit. Messages have a quarter.
const MOST_EMBEDDED: u64 = 8 << 20;

/// What both templates are filled from.
pub fn view(folder: &Path, summary: &Summary, attempts: &[Attempt], findings: Option<&Findings>) -> Value {
    let embedder = Embedder { room: Cell::new(MOST_EMBEDDED) };
    let view = |(index, attempt)| attempt_view(attempt, summary, &embedder, index < MOST_DRAWN_ATTEMPTS);
    json!({
        "summary": summary,
        "verdict": summary.verdict(),
        "clean": summary.status == Some(status::CLEAN),
        "place": summary.place(),
        "began": summary.began.map(|at| humantime::format_rfc3339_seconds(at).to_string()),
        "tests": summary.describe_tests(),
        "sandboxes": summary.command_status.map(|_| summary.sandboxes.to_string()),
        "exploration": findings.map(exploration),
        "plot": Plot::new(attempts),
        "attempts": Vec::from_iter(attempts.iter().enumerate().map(view)),
        "logs": embedder.embed(&folder.join("logs"), |_| true),
    })
}

pub fn html(view: &Value) -> Result<String> {
    render("report.html", include_str!("report.html"), view)
}

/// The step summary. It is written as HTML inside Markdown, because HTML can be escaped reliably.
pub fn markdown(view: &Value) -> Result<String> {
    render("step-summary.html", include_str!("step-summary.md"), view)
}

/// `name` must end in `.html`: that is what makes minijinja escape values.
fn render(name: &str, template: &str, view: &Value) -> Result<String> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // A blank line would end Markdown's HTML block, and let the rest be read as markup.
    templates.add_filter("unbroken", |text: String| {
        let escaped = minijinja::HtmlEscape(&text).to_string();
        minijinja::Value::from_safe_string(escaped.replace('\r', "").replace('\n', "&#10;"))
    });
    Ok(templates.render_named_str(name, template, Serde(view))?)
}

fn attempt_view(attempt: &Attempt, summary: &Summary, embedder: &Embedder, drawn: bool) -> Value {
    let axis = Axis { from: attempt.header.began, until: attempt.ended() };
    let mut histories = Vec::from_iter(attempt.timeline.by_sandbox());
    let violation = |sandbox: &str| attempt.violations.iter().position(|found| found.sandbox == sandbox);
    histories.sort_by_key(|(sandbox, history)| (violation(sandbox).unwrap_or(usize::MAX), history[0].at));
    let (shown, left_out) = histories.split_at(histories.len().min(if drawn { MOST_LANES } else { 0 }));

    let lanes = shown.iter().map(|(sandbox, history)| sandbox_view(attempt, sandbox, history, axis, embedder));
    let violations = attempt.violations.iter().map(|found| format!("{}: {}", found.invariant, found.message));
    let gap = |event: &Event| match &event.what {
        What::Gap { why } => Some(axis.mark(event.at, "gap", why)),
        _ => None,
    };
    json!({
        "test": attempt.header.test,
        "standing": attempt.standing,
        "duration": brief(attempt.duration()),
        "message": attempt.message,
        "rerun": summary.rerun(&attempt.rerun),
        "violations": Vec::from_iter(violations),
        "gaps": Vec::from_iter(attempt.timeline.events().iter().filter_map(gap)),
        "ticks": axis.ticks(),
        "lanes": Vec::from_iter(lanes),
        "lanes_left_out": left_out.len(),
        "calls": embedder.embed(&attempt.folder, |name| name == "calls.log"),
    })
}

fn sandbox_view(attempt: &Attempt, sandbox: &str, history: &[&Event], axis: Axis, embedder: &Embedder) -> Value {
    let violations = attempt.violations.iter().filter(|found| found.sandbox == sandbox);
    let marks = violations.map(|found| axis.mark(found.at, &found.invariant, &found.message));
    let events = history.iter().copied().cloned().collect::<Timeline>().to_string();
    let is_its_file = |name: &str| name.contains('/') && name.split(['/', '.']).next() == Some(sandbox);
    json!({
        "sandbox": sandbox,
        "swimlane": Swimlane::new(history, axis, marks.collect()),
        "events": tail(&events, MOST_PER_FILE as usize),
        "files": embedder.embed(&attempt.folder, is_its_file),
    })
}

/// Reads evidence files into the page, until their total size reaches the limit.
struct Embedder {
    room: Cell<u64>,
}

impl Embedder {
    /// Links are not followed, so the page holds nothing from outside the folder.
    fn embed(&self, folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
        let files =
            WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let file = |entry: walkdir::DirEntry| {
            let name = entry.path().strip_prefix(folder).ok()?.to_string_lossy();
            let text = || self.end_of(entry.path()).unwrap_or_else(|cause| format!("[could not be read: {cause}]"));
            wanted(&name).then(|| json!({ "name": name, "text": text() }))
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
