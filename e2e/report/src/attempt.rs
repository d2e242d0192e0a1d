//! One attempt at one test, read back from its folder.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandbox_harness_core::model::invariants;
use sandbox_harness_core::model::timeline::describe::suspect_call;
use sandbox_harness_core::model::timeline::{Event, Timeline, What};
use sandbox_harness_core::store::run_folder::{Header, MOST_MESSAGE_BYTES, printed};
use sandbox_harness_core::util::text::shorten;

use crate::cause;
use crate::facts::{self, Stored, process};
use crate::summary::Summary;
use crate::verdict::{Facts, Verdict, judge};

/// The room for all the messages of one run. The page repeats each, and escaping can make it six times as long.
const MOST_FOR_MESSAGES: usize = 400 << 10;
const LEAST_FOR_A_MESSAGE: usize = 400;
const MOST_LAST_LINES: usize = 12;

/// A violated invariant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub at: SystemTime,
    pub sandbox: String,
    pub invariant: String,
    pub message: String,
}

pub struct Attempt {
    pub folder: PathBuf,
    pub header: Header,
    /// The test's name, after its package and binary if another test of the run has that name too.
    pub title: String,
    /// The shell line that runs its test again, on the same lane.
    pub rerun: String,
    pub timeline: Timeline,
    pub verdict: Verdict,
    /// From the beginning of the test to its own end, without `waited_for_room`.
    pub duration: Duration,
    pub waited_for_room: Duration,
    /// A test that has one fixture or guard after another leaves a folder for each. Only the last counts.
    pub counts: bool,
    /// The folder that does.
    pub last_part: PathBuf,
    /// Why it did not pass, as far as the harness knows.
    pub message: Option<String>,
    /// What that message has in common with others of its kind.
    pub cause: String,
    /// Those that the test asserted, and those of the built-in invariants whether it did or not.
    pub violations: Vec<Violation>,
}

impl Attempt {
    /// The worst come first. A folder that cannot be read becomes a warning.
    pub fn read_all(run: &Path, summary: &mut Summary) -> Vec<Self> {
        let (mut attempts, mut last_parts) = (Vec::<Self>::new(), HashMap::new());
        for (stored, facts) in facts::gather(run, summary) {
            let header = &stored.header;
            // A folder of an earlier release does not name its process.
            let execution = (header.test.clone(), header.rerun.clone(), process(header), header.is_retry);
            let last = last_parts.get(&execution).copied().filter(|_| header.listed_as.is_some());
            last_parts.entry(execution).or_insert(attempts.len());
            let mut attempt = Self::new(stored, facts, summary, last.is_none());
            last.into_iter().for_each(|last| attempt.merge_into(&mut attempts[last]));
            attempts.push(attempt);
        }
        qualify_namesakes(&mut attempts);

        let count = attempts.iter().filter(|attempt| attempt.message.is_some()).count();
        let room = (MOST_FOR_MESSAGES / count.max(1)).clamp(LEAST_FOR_A_MESSAGE, MOST_MESSAGE_BYTES);
        for Self { message, cause, timeline, .. } in &mut attempts {
            let Some(text) = message else { continue };
            *cause = cause::of(text, &Vec::from_iter(timeline.by_sandbox().into_keys()));
            *text = shorten(text, room).into();
        }
        attempts.sort_by_key(|attempt| (attempt.verdict, attempt.violations.is_empty(), attempt.header.began));
        attempts
    }

    /// Passes its time and any failure of its own on to the `last` part of its test, and shares that one's verdict.
    fn merge_into(&mut self, last: &mut Self) {
        if let Some(own) = self.message.take() {
            last.verdict = last.verdict.min(self.verdict);
            last.message = Some([own].into_iter().chain(last.message.take()).collect::<Vec<_>>().join("\n"));
        }
        last.waited_for_room += self.waited_for_room;
        let span = last.last_event().duration_since(self.header.began).unwrap_or_default();
        last.duration = last.duration.max(span.saturating_sub(last.waited_for_room));
        (self.verdict, self.last_part) = (last.verdict, last.folder.clone());
    }

    fn new(stored: Stored, facts: Facts, summary: &Summary, counts: bool) -> Self {
        let (verdict, why) = judge(if counts { facts } else { facts.of_an_earlier_part() });
        let recorded = stored.ending().and_then(|(_, _, message)| message.cloned());
        let own = (!why.is_empty()).then(|| recorded.unwrap_or_else(|| format!("{why}{}", last_call(&stored))));
        let message = own.into_iter().chain(stored.unreported_leaks()).reduce(|lines, line| format!("{lines}\n{line}"));
        let waited_for_room = waited_for_room(&stored.timeline);
        let duration =
            stored.ended().duration_since(stored.header.began).unwrap_or_default().saturating_sub(waited_for_room);
        let Stored { folder, header, timeline } = stored;
        Self {
            title: header.test.clone(),
            rerun: summary.rerun(&summary.invocation.test_command(&summary.command, &header)),
            violations: violations(&timeline),
            last_part: folder.clone(),
            cause: String::new(),
            folder,
            header,
            timeline,
            verdict,
            duration,
            waited_for_room,
            counts,
            message,
        }
    }

    /// The sandboxes that it has kept, and that have not been removed since.
    pub fn kept(&self) -> Vec<&str> {
        let is_kept = |history: &[&Event]| {
            let fate = history.iter().rfind(|event| matches!(event.what, What::Kept | What::Removed { .. }));
            fate.is_some_and(|event| event.what == What::Kept)
        };
        self.timeline.by_sandbox().into_iter().filter(|(_, history)| is_kept(history)).map(|(name, _)| name).collect()
    }

    /// The time of its last event, which may be of the cleanup after it. Its process's exit is none of its own.
    pub fn last_event(&self) -> SystemTime {
        let is_its_own = |event: &&Event| !matches!(event.what, What::Exited { .. } | What::ExitedEarly);
        self.timeline
            .events()
            .iter()
            .rfind(is_its_own)
            .map_or(self.header.began, |event| event.at.max(self.header.began))
    }
}

/// For an attempt that left no message: its last call if that may be the cause, with the last lines that it printed.
fn last_call(stored: &Stored) -> String {
    let Some((call, mut text)) = suspect_call(&stored.timeline) else { return String::new() };
    let lines = printed::read(&stored.folder).remove(&call).unwrap_or_default();
    if !lines.is_empty() {
        text.push_str("\nThe last that it printed:");
        text.extend(lines[lines.len().saturating_sub(MOST_LAST_LINES)..].iter().map(|line| format!("\n  {line}")));
    }
    text
}

fn waited_for_room(timeline: &Timeline) -> Duration {
    let wait = |event: &Event| if let What::WaitedForRoom { waited, .. } = event.what { Some(waited) } else { None };
    timeline.events().iter().filter_map(wait).fold(Duration::ZERO, Duration::saturating_add)
}

fn qualify_namesakes(attempts: &mut [Attempt]) {
    let mut classes = HashMap::<String, Vec<String>>::new();
    for Attempt { header, .. } in attempts.iter() {
        let known = classes.entry(header.test.clone()).or_default();
        known.extend(Some(header.class()).filter(|class| !known.contains(class)));
    }
    for attempt in attempts.iter_mut().filter(|attempt| classes[&attempt.header.test].len() > 1) {
        attempt.title = format!("{} {}", attempt.header.class(), attempt.header.test);
    }
}

fn violations(timeline: &Timeline) -> Vec<Violation> {
    let mut violations: Vec<_> = (timeline.events().iter())
        .filter_map(|event| match &event.what {
            What::Violation { invariant, message, when } => Some(Violation {
                at: *when,
                sandbox: event.sandbox.clone()?,
                invariant: invariant.clone(),
                message: message.clone(),
            }),
            _ => None,
        })
        .collect();
    if let invariants::Verdict::Violated(breaches) = timeline.check(invariants::ALL) {
        violations.extend(breaches.into_iter().map(|found| Violation {
            at: found.at,
            sandbox: found.sandbox,
            invariant: found.invariant,
            message: found.message,
        }));
    }
    violations.sort();
    violations.dedup_by(|a, b| (&a.sandbox, &a.invariant) == (&b.sandbox, &b.invariant));
    violations
}
