//! The data behind the HTML page and the step summary. The templates escape all of it.

use std::path::Path;

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use sandbox_e2e_host::status;
use sandbox_harness_core::model::claim::commands_for_kept;
use sandbox_harness_core::model::timeline::{Event, Timeline, What};
use sandbox_harness_core::store::run_folder::printed::CALLS_FILE;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::tail;
use serde::Serialize;

use crate::attempt::Attempt;
use crate::calls::{self, CallView};
use crate::chart::{Axis, Plot};
use crate::files::{Embedded, Embedder, MOST_PER_FILE, is_of_the_program};
use crate::findings::Findings;
use crate::findings_view::Exploration;
use crate::flaky::Test;
use crate::summary::Summary;
use crate::swimlane::{Mark, Swimlane};
use crate::verdict::Verdict;

// These keep the page of a long run small enough to open. It says where it leaves something out.
const MOST_DRAWN_ATTEMPTS: usize = 200;
const MOST_LANES: usize = 40;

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
    waited_for_room: Option<String>,
    exploration: Option<Exploration<'a>>,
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
    waited_for_room: Option<String>,
    /// The commands for each sandbox that it has kept.
    kept: Vec<String>,
    message: Option<&'a str>,
    rerun: &'a str,
    violations: Vec<String>,
    gaps: Vec<Mark>,
    ticks: Vec<String>,
    lanes: Vec<SandboxView<'a>>,
    lanes_left_out: usize,
    calls: Vec<CallView>,
    /// What was attached and collected, and the output of main processes.
    files: Vec<Embedded>,
    call_log: Vec<Embedded>,
}

#[derive(Serialize)]
struct SandboxView<'a> {
    sandbox: &'a str,
    swimlane: Swimlane,
    events: String,
    files: Vec<Embedded>,
}

impl<'a> View<'a> {
    pub fn new(
        folder: &Path,
        summary: &'a Summary,
        tests: &'a [Test],
        attempts: &'a [Attempt],
        findings: Option<&'a Findings>,
    ) -> Self {
        let (embedder, mut numbers) = (Embedder::new(), 1..);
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
            waited_for_room: summary.describe_waiting(),
            exploration: findings.map(Exploration::of),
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

    // These come from the user's own program, so they get room before the cluster's files do.
    let calls = if number <= MOST_DRAWN_ATTEMPTS { calls::of(attempt, embedder) } else { Vec::new() };
    let files = embedder.embed(&attempt.folder, is_of_the_program);
    let mut lanes =
        Vec::from_iter(shown.iter().map(|(sandbox, history)| sandbox_view(attempt, sandbox, history, axis, embedder)));
    for lane in &mut lanes {
        lane.swimlane
            .link_calls(|call| calls.iter().any(|view| view.number == call).then(|| format!("call-{number}-{call}")));
    }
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
        waited_for_room: (!attempt.waited_for_room.is_zero()).then(|| brief(attempt.waited_for_room)),
        kept: attempt.kept().into_iter().map(commands_for_kept).collect(),
        message: attempt.message.as_deref(),
        rerun: &attempt.rerun,
        violations: violations.collect(),
        gaps: attempt.timeline.events().iter().filter_map(gap).collect(),
        ticks: axis.ticks(),
        lanes,
        lanes_left_out: left_out.len(),
        calls,
        files,
        call_log: embedder.embed(&attempt.folder, |name| name == CALLS_FILE),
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
    let is_its_file =
        |name: &str| name.contains('/') && name.split(['/', '.']).next() == Some(sandbox) && !is_of_the_program(name);
    SandboxView {
        sandbox,
        swimlane: Swimlane::new(history, axis, marks.collect()),
        events: tail(&events, MOST_PER_FILE).into(),
        files: embedder.embed(&attempt.folder, is_its_file),
    }
}
