//! The time axis of the report's charts, and the plot of live sandboxes. Positions are percentages.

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
