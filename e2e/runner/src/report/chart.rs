//! Timelines as shapes. Every position is a percentage of a chart's width or height.

use std::collections::BTreeMap;
use std::time::SystemTime;

use sandbox_harness::timeline::{Event, Life, Verb, What};
use sandbox_harness::tooling::util::brief;
use serde::Serialize;

use super::attempt::Attempt;
use crate::report::summary::alive_over_time;

/// A stretch of time, laid across a chart.
#[derive(Clone, Copy)]
pub struct Axis {
    pub from: SystemTime,
    pub until: SystemTime,
}

impl Axis {
    pub fn x(self, at: SystemTime) -> f64 {
        let seconds = |at: SystemTime| at.duration_since(self.from).unwrap_or_default().as_secs_f64();
        ((seconds(at) / seconds(self.until).max(0.001)).min(1.0) * 10_000.0).round() / 100.0
    }

    /// The labels of five evenly spaced points.
    pub fn ticks(self) -> Vec<String> {
        let length = self.until.duration_since(self.from).unwrap_or_default();
        (0..=4).map(|quarter| if quarter == 0 { "0".into() } else { brief(length * quarter / 4) }).collect()
    }

    fn bar(self, from: SystemTime, until: Option<SystemTime>, class: String, label: String, title: String) -> Bar {
        let x = self.x(from);
        Bar {
            x,
            width: ((self.x(until.unwrap_or(self.until)) - x).max(0.0) * 100.0).round() / 100.0,
            class,
            label,
            title,
        }
    }
}

/// How many sandboxes were alive, over the whole run.
#[derive(Serialize)]
pub struct Plot {
    points: String,
    peak: usize,
    ticks: Vec<String>,
}

impl Plot {
    /// A sandbox counts from its first event to its confirmed removal, once it is known to exist.
    pub fn new(attempts: &[Attempt]) -> Option<Self> {
        let axis = Axis {
            from: attempts.iter().map(|attempt| attempt.header.began).min()?,
            until: attempts.iter().map(Attempt::ended).max()?,
        };
        let histories: Vec<_> =
            attempts.iter().flat_map(|attempt| attempt.timeline.by_sandbox().into_values()).collect();
        let is_removal = |event: &&Event| matches!(event.what, What::Removed { .. });
        let lives = histories.iter().flat_map(|history| history.split_inclusive(is_removal)).filter_map(|life| {
            let made = life.iter().any(|event| {
                matches!(
                    event.what,
                    What::Called { verb: Verb::Create, .. } | What::Removed { .. } | What::Kept | What::Leaked { .. }
                )
            });
            let seen = life
                .iter()
                .any(|event| matches!(event.what, What::Phase { .. } | What::Resource { life: Life::Present, .. }));
            let begun = life
                .iter()
                .find(|event| matches!(event.what, What::Called { verb: Verb::Create, .. }))
                .or(life.first())?;
            (made && seen).then(|| (begun.at, life.last().filter(|event| is_removal(event)).map(|event| event.at)))
        });
        let steps = alive_over_time(lives);
        let peak = steps.iter().map(|(_, alive)| *alive).max()?;

        let (mut points, mut y) = ("0,100".to_owned(), 100);
        for (at, alive) in steps {
            let (x, before) = (axis.x(at), std::mem::replace(&mut y, 100 - 100 * alive / peak));
            points.push_str(&format!(" {x},{before} {x},{y}"));
        }
        Some(Self { points: format!("{points} 100,{y} 100,100"), peak, ticks: axis.ticks() })
    }
}

#[derive(Serialize)]
pub struct Bar {
    x: f64,
    width: f64,
    class: String,
    label: String,
    title: String,
}

/// One row of a swimlane.
#[derive(Serialize)]
pub struct Track {
    name: String,
    bars: Vec<Bar>,
}

/// The rows of one sandbox's swimlane: its calls, its phases, and each of its Pods' names.
pub fn tracks(history: &[&Event], axis: Axis) -> Vec<Track> {
    let track = |name: &str, bars| Track { name: name.into(), bars };
    let mut tracks = vec![track("calls", calls(history, axis)), track("phase", phases(history, axis))];
    tracks.extend(
        pods(history, axis)
            .into_iter()
            .map(|(name, bars)| track(if name.contains("supervisor") { "supervisor" } else { "Pod" }, bars)),
    );
    tracks
}

fn calls(history: &[&Event], axis: Axis) -> Vec<Bar> {
    let returns: BTreeMap<_, _> = (history.iter())
        .filter_map(|event| {
            if let What::Returned { call, status, .. } = &event.what { Some((call, (event.at, *status))) } else { None }
        })
        .collect();
    let bar = |event: &&Event| match &event.what {
        What::Called { call, verb, command } if *verb != Verb::Get => {
            let (until, status) = returns.get(call).copied().unzip();
            let (class, ending) = match status.flatten() {
                Some(0) => ("call", "succeeded".into()),
                Some(status) => ("call bad", format!("exited with status {status}")),
                None => ("call bad", "never returned".into()),
            };
            let label = command.split(' ').nth(2).unwrap_or_default();
            Some(axis.bar(event.at, until, class.into(), label.into(), format!("{command}\n{ending}")))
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
        Some(axis.bar(*at, until, class.into(), phase.clone(), format!("the gateway said {phase}")))
    };
    changes.iter().enumerate().filter_map(bar).collect()
}

/// Each state of each Pod, by the Pod's name. The label is its UID, which tells restarts apart.
fn pods<'a>(history: &[&'a Event], axis: Axis) -> BTreeMap<&'a str, Vec<Bar>> {
    let (mut rows, mut next_change) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for event in history.iter().rev() {
        let What::Pod { name, uid, life, finished, detail } = &event.what else { continue };
        let until = next_change.insert(uid, event.at);
        let class = match life {
            Life::Gone => continue,
            Life::Terminating => "idle",
            _ if *finished => "bad",
            _ if detail.starts_with("Running") => "pod",
            _ => "busy",
        };
        rows.entry(name.as_str()).or_default().push(axis.bar(
            event.at,
            until,
            class.into(),
            uid.chars().take(8).collect(),
            event.what.to_string(),
        ));
    }
    rows
}
