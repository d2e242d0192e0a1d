//! The time axis of the report's charts, and the plot of live sandboxes. Positions are percentages.

use std::time::SystemTime;

use sandbox_harness_core::model::timeline::{Event, Life, Verb, What};
use sandbox_harness_core::util::deadline::brief;
use serde::Serialize;

use crate::attempt::Attempt;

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
}

/// How many sandboxes were alive, over the whole run.
#[derive(Serialize)]
pub struct Plot {
    points: String,
    peak: usize,
    ticks: Vec<String>,
}

impl Plot {
    pub fn new(attempts: &[Attempt]) -> Option<Self> {
        let axis = Axis {
            from: attempts.iter().map(|attempt| attempt.header.began).min()?,
            until: attempts.iter().map(Attempt::last_event).max()?,
        };
        let steps = alive_over_time(attempts);
        let peak = steps.iter().map(|(_, alive)| *alive).max()?;

        let (mut points, mut y) = ("0,100".to_owned(), 100);
        for (at, alive) in steps {
            let (x, before) = (axis.x(at), std::mem::replace(&mut y, 100 - 100 * alive / peak));
            points.push_str(&format!(" {x},{before} {x},{y}"));
        }
        Some(Self { points: format!("{points} 100,{y} 100,100"), peak, ticks: axis.ticks() })
    }
}

/// The most sandboxes that were alive at once.
pub fn peak(attempts: &[Attempt]) -> usize {
    alive_over_time(attempts).into_iter().map(|(_, alive)| alive).max().unwrap_or_default()
}

/// How many sandboxes are alive after each beginning and each end.
fn alive_over_time(attempts: &[Attempt]) -> Vec<(SystemTime, usize)> {
    let histories: Vec<_> = attempts.iter().flat_map(|attempt| attempt.timeline.by_sandbox().into_values()).collect();
    let lives = histories.iter().flat_map(|history| history.split_inclusive(is_removal)).filter_map(span_of);
    let mut changes: Vec<_> =
        lives.flat_map(|(from, until)| [Some((from, 1)), until.map(|at| (at, -1))]).flatten().collect();
    changes.sort_by_key(|(at, change)| (*at, -change));
    let count = |alive: &mut usize, (at, change)| {
        *alive = alive.saturating_add_signed(change);
        Some((at, *alive))
    };
    changes.into_iter().scan(0, count).collect()
}

/// A sandbox counts from its create to its confirmed removal, once it is known to exist.
fn span_of(life: &[&Event]) -> Option<(SystemTime, Option<SystemTime>)> {
    let has = |wanted: fn(&What) -> bool| life.iter().find(|event| wanted(&event.what));
    let create = has(|what| matches!(what, What::Called { verb: Verb::Create, .. }));
    create.or(has(|what| matches!(what, What::Removed { .. } | What::Kept | What::Leaked { .. })))?;
    has(|what| matches!(what, What::Phase { .. } | What::Resource { life: Life::Present, .. }))?;
    Some((create.or(life.first())?.at, life.last().filter(|event| is_removal(event)).map(|event| event.at)))
}

fn is_removal(event: &&Event) -> bool {
    matches!(event.what, What::Removed { .. })
}
