//! One sandbox's history as rows of bars, with marks across them. Positions are percentages.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sandbox_harness_core::model::timeline::{Event, Life, Verb, What};
use serde::Serialize;

use crate::calls::{describe_ending, program, returns};
use crate::chart::Axis;

const MOST_BARS_IN_EXCERPT: usize = 60;
const LONGEST_LABEL: usize = 160;

#[derive(Serialize)]
pub struct Swimlane {
    tracks: Vec<Track>,
    /// What went wrong, labelled above the rows.
    marks: Vec<Mark>,
    /// The faults that struck, labelled below them.
    faults: Vec<Mark>,
    /// A further moment to look at, also labelled below them.
    notes: Vec<Mark>,
}

#[derive(Serialize)]
struct Track {
    name: &'static str,
    bars: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    x: f64,
    width: f64,
    /// The width up to the next bar, all of which the label may use.
    room: f64,
    class: String,
    label: String,
    title: String,
    /// The number of the call that it stands for.
    call: Option<u64>,
    /// The id of that call's output on the page.
    link: Option<String>,
}

/// A moment, drawn as a line across every row.
#[derive(Serialize)]
pub struct Mark {
    x: f64,
    label: String,
    title: String,
}

impl Swimlane {
    /// Rows for the calls, the gateway's writes if any were seen, the phases, the resource, and each Pod's name.
    pub fn new(history: &[&Event], axis: Axis, mut marks: Vec<Mark>) -> Self {
        let mut tracks = vec![Track::new("calls", calls(history, axis))];
        tracks.extend(Some(Track::new("writes", writes(history, axis))).filter(|track| !track.bars.is_empty()));
        tracks.push(Track::new("phase", phases(history, axis)));
        tracks.extend(objects(history, axis).into_iter().map(|((_, row), bars)| Track::new(row, bars)));
        let mut faults = Vec::new();
        for event in history {
            match &event.what {
                What::Leaked { why } => marks.push(axis.mark(event.at, "leak", why)),
                What::Stuck { why } => marks.push(axis.mark(event.at, "stuck", why)),
                What::Fault { fault, detail } => faults.push(axis.mark(event.at, fault, detail)),
                _ => {}
            }
        }
        Self { tracks, marks, faults, notes: Vec::new() }
    }

    /// Makes the bar of each call lead to the part of the page whose id `id_of` returns.
    pub fn link_calls(&mut self, id_of: impl Fn(u64) -> Option<String>) {
        for bar in self.tracks.iter_mut().flat_map(|track| &mut track.bars) {
            bar.link = bar.call.and_then(&id_of);
        }
    }

    /// Only the part of `history` that is on `axis`, with one moment labelled above the rows and one below.
    pub fn excerpt(history: &[&Event], axis: Axis, above: Option<Mark>, below: Option<Mark>) -> Self {
        let mut tracks = Self::new(history, axis, Vec::new()).tracks;
        for track in &mut tracks {
            track.bars.retain(|bar| bar.x < 100.0 && bar.x + bar.width > 0.0);
            track.bars.truncate(MOST_BARS_IN_EXCERPT);
        }
        Self { tracks, marks: Vec::from_iter(above), faults: Vec::new(), notes: Vec::from_iter(below) }
    }
}

impl Track {
    fn new(name: &'static str, mut bars: Vec<Bar>) -> Self {
        bars.sort_by(|a, b| a.x.total_cmp(&b.x));
        let mut next = 100.0;
        for bar in bars.iter_mut().rev() {
            bar.room = hundredths(bar.width.max(next - bar.x));
            next = bar.x;
        }
        Self { name, bars }
    }
}

impl Axis {
    pub fn mark(self, at: SystemTime, label: &str, title: &str) -> Mark {
        Mark { x: self.x(at), label: label.into(), title: title.into() }
    }

    fn bar(self, from: SystemTime, until: Option<SystemTime>, class: &str, label: String, title: String) -> Bar {
        let x = self.x(from);
        let width = hundredths((self.x(until.unwrap_or(self.until)) - x).max(0.0));
        Bar { x, width, room: width, class: class.into(), label, title, call: None, link: None }
    }
}

fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// The gateway's writes, each with the API server's answer. Its reads are only in the list of events.
fn writes(history: &[&Event], axis: Axis) -> Vec<Bar> {
    let bar = |event: &&Event| match &event.what {
        What::Request { verb, status, .. } if !matches!(verb.as_str(), "get" | "list") => {
            let class = if matches!(status, Some(200..300)) { "write" } else { "bad" };
            let label = format!("{verb} {}", status.map_or("lost".into(), |status| status.to_string()));
            Some(axis.bar(event.at, Some(event.at), class, label, event.to_string()))
        }
        _ => None,
    };
    history.iter().filter_map(bar).collect()
}

fn calls(history: &[&Event], axis: Axis) -> Vec<Bar> {
    let returns = returns(history.iter().copied());
    let bar = |event: &&Event| match &event.what {
        What::Called { call, verb, command } if *verb != Verb::Get => {
            let returned = returns.get(call);
            let status = returned.and_then(|returned| returned.status);
            let class = if status == Some(0) { "call" } else { "bad" };
            let label = program(*verb, command).or(command.split(' ').nth(2)).unwrap_or_default();
            let label = label.chars().take(LONGEST_LABEL).collect();
            let source = event.source.as_ref().map(|source| format!("\nat {source}")).unwrap_or_default();
            let title = format!("{}\n{}{source}", event.to_string().replacen("$ ", "", 1), describe_ending(status));
            let bar = axis.bar(event.at, returned.map(|returned| returned.at), class, label, title);
            Some(Bar { call: Some(*call), ..bar })
        }
        _ => None,
    };
    history.iter().filter_map(bar).collect()
}

/// A phase is drawn from when the gateway first reported it until it reported another.
fn phases(history: &[&Event], axis: Axis) -> Vec<Bar> {
    let mut changes: Vec<_> = (history.iter())
        .filter_map(|event| match &event.what {
            What::Phase { phase, .. } => Some((event.at, Some(phase.to_string()))),
            What::Removed { .. } => Some((event.at, None)),
            _ => None,
        })
        .collect();
    changes.dedup_by(|later, earlier| later.1 == earlier.1);
    let bar = |(index, (at, phase)): (usize, &(SystemTime, Option<String>))| {
        let (phase, until) = (phase.clone()?, changes.get(index + 1).map(|(next, _)| *next));
        let class = match phase.as_str() {
            "Ready" => "ready",
            "Error" => "bad",
            "Stopped" | "Completed" | "Suspended" => "idle",
            _ => "busy",
        };
        Some(axis.bar(*at, until, class, phase.clone(), format!("the gateway said {phase}")))
    };
    changes.iter().enumerate().filter_map(bar).collect()
}

/// Each state of the resource and of each Pod, by the Pod's name and the row's. A Pod's label is its UID, which
/// tells restarts apart.
fn objects<'a>(history: &[&'a Event], axis: Axis) -> BTreeMap<(&'a str, &'static str), Vec<Bar>> {
    let (mut rows, mut next_change) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for event in history.iter().rev() {
        let (row, uid, life, (class, label)) = match &event.what {
            What::Resource { uid, life, suspended, ready, .. } => {
                let look = match (life, suspended, ready) {
                    (Life::Terminating, ..) => ("idle", "terminating"),
                    (_, true, _) => ("idle", "suspended"),
                    (.., true) => ("ready", "ready"),
                    _ => ("busy", "not ready"),
                };
                (("", "Sandbox"), uid, life, look)
            }
            What::Pod { name, uid, life, finished, detail } => {
                let class = match life {
                    Life::Terminating => "idle",
                    _ if *finished => "bad",
                    _ if detail.starts_with("Running") => "pod",
                    _ => "busy",
                };
                let row = if name.contains("supervisor") { "supervisor" } else { "Pod" };
                ((name.as_str(), row), uid, life, (class, uid.get(..8).unwrap_or(uid)))
            }
            _ => continue,
        };
        let until = next_change.insert(uid, event.at);
        if *life != Life::Gone {
            rows.entry(row).or_default().push(axis.bar(event.at, until, class, label.into(), event.what.to_string()));
        }
    }
    rows
}
