//! The calls that a test made, each with its line in the test and its output.

use std::collections::HashMap;
use std::time::SystemTime;

use sandbox_harness_core::model::timeline::{Event, Verb, What};
use sandbox_harness_core::store::run_folder::printed;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::shorten;
use serde::Serialize;

use crate::attempt::Attempt;
use crate::files::Embedder;

/// The latest are listed.
const MOST_CALLS: usize = 200;
const LONGEST_COMMAND: usize = 2000;

#[derive(Serialize)]
pub struct CallView {
    pub number: u64,
    command: String,
    source: Option<String>,
    ending: String,
    went_wrong: bool,
    /// Whether its output shows without a click.
    is_open: bool,
    output: String,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub struct Return {
    pub at: SystemTime,
    pub status: Option<i32>,
}

/// By the call's number.
pub fn returns<'a>(events: impl IntoIterator<Item = &'a Event>) -> HashMap<u64, Return> {
    let of = |event: &Event| match event.what {
        What::Returned { call, status, .. } => Some((call, Return { at: event.at, status })),
        _ => None,
    };
    events.into_iter().filter_map(of).collect()
}

pub fn describe_ending(status: Option<i32>) -> String {
    match status {
        Some(0) => "succeeded".into(),
        Some(status) => format!("exited with status {status}"),
        None => "never returned".into(),
    }
}

/// What an `exec` runs in the sandbox, or `None` for another call.
pub fn program(verb: Verb, command: &str) -> Option<&str> {
    command.split_once(" -- ").map(|(_, program)| program).filter(|_| verb == Verb::Exec)
}

/// The calls of an attempt that has kept their output, apart from the polling.
pub fn of(attempt: &Attempt, embedder: &Embedder) -> Vec<CallView> {
    if !attempt.folder.join(printed::CALLS_FILE).exists() {
        return Vec::new();
    }
    let (printed, returns) = (printed::read(&attempt.folder), returns(attempt.timeline.events()));
    let mut views = Vec::new();
    let mut has_seen_an_exec = false;
    // The latest calls matter most, so they are the first to get room.
    for event in attempt.timeline.events().iter().rev() {
        let What::Called { call, verb, command } = &event.what else { continue };
        if *verb == Verb::Get || views.len() == MOST_CALLS || embedder.is_full() {
            continue;
        }
        let returned = returns.get(call);
        let status = returned.and_then(|returned| returned.status);
        let took = returned.and_then(|returned| returned.at.duration_since(event.at).ok());
        let is_last_exec = *verb == Verb::Exec && !std::mem::replace(&mut has_seen_an_exec, true);
        views.push(CallView {
            number: *call,
            command: embedder.fit(&shorten(program(*verb, command).unwrap_or(command), LONGEST_COMMAND)),
            source: event.source.clone(),
            ending: describe_ending(status) + &took.map(|took| format!(", {}", brief(took))).unwrap_or_default(),
            went_wrong: status != Some(0),
            is_open: is_last_exec || status.is_none(),
            output: embedder.fit(&printed.get(call).map(|lines| lines.join("\n")).unwrap_or_default()),
        });
    }
    views.reverse();
    views
}
