//! A failing and a passing attempt on one scale, with the last step that they share in the middle of both.

use std::time::{Duration, SystemTime};

use sandbox_harness_core::model::timeline::Timeline;
use sandbox_harness_core::util::deadline::brief;
use sandbox_harness_core::util::text::shorten;
use serde::Serialize;

use super::facts::{Sighting, between};
use super::stages::{Kind, Stage, Step};
use crate::chart::Axis;
use crate::swimlane::Swimlane;

const LEAST_REACH: Duration = Duration::from_millis(40);
const MOST_FOR_EVENTS: usize = 4 << 10;

#[derive(Serialize)]
pub struct Aligned {
    /// The step in the middle.
    step: String,
    ticks: [String; 3],
    failing: Side,
    passing: Side,
}

#[derive(Serialize)]
struct Side {
    folder: String,
    swimlane: Swimlane,
    events: String,
}

impl Aligned {
    /// `passing` has the stages of the attempts that lack the fact. A difference in output has nothing to draw.
    pub fn new<'a>(seen: &Sighting<'a>, passing: impl Iterator<Item = &'a Stage<'a>>) -> Option<Self> {
        if matches!(seen.fact.step, Some((Kind::Output, _))) {
            return None;
        }
        let find = |stage: &'a Stage, text: &str| stage.steps.iter().find(|step| step.text == text);
        let marked = [seen.fact.step.map(|(_, text)| text), seen.fact.pending];
        let alike = passing.filter(|stage| stage.call == seen.stage.call && stage.sandbox.is_some());
        let other =
            alike.min_by_key(|stage| marked.iter().flatten().filter(|text| find(stage, text).is_none()).count())?;
        let shared = |step: &'a Step| Some((find(seen.stage, &step.text)?, find(other, &step.text)?));
        let is_before = |step: &&Step| step.at < seen.at || Some(step.text.as_str()) == marked[0];
        let (ours, theirs) =
            seen.stage.steps.iter().filter(is_before).filter_map(shared).max_by_key(|(ours, _)| ours.at)?;

        let sides = [(seen.stage, ours.at), (other, theirs.at)];
        let sides = sides.map(|(stage, middle)| (stage, middle, marked.map(|text| find(stage, text?))));
        let distances = sides.iter().flat_map(|(_, middle, marks)| {
            marks.iter().flatten().map(|step| between(step.at, *middle).max(between(*middle, step.at)))
        });
        let reach = (2 * distances.max().unwrap_or_default()).max(LEAST_REACH);
        let [failing, passing] = sides.map(|(stage, middle, marks)| Side::new(stage, middle, reach, marks));
        let ticks = [format!("−{}", brief(reach)), "0".into(), format!("+{}", brief(reach))];
        Some(Self { step: ours.text.clone(), ticks, failing, passing })
    }
}

impl Side {
    fn new(stage: &Stage, middle: SystemTime, reach: Duration, marks: [Option<&Step>; 2]) -> Self {
        let axis = Axis { from: middle - reach, until: middle + reach };
        let history = stage.part.timeline.events().iter().filter(|event| event.sandbox.as_deref() == stage.sandbox);
        let [above, below] = marks.map(|step| step.map(|step| axis.mark(step.at, &step.text.replace('`', ""), "")));
        Self {
            folder: stage.part.folder.display().to_string(),
            swimlane: Swimlane::excerpt(&Vec::from_iter(history.clone()), axis, above, below),
            events: shorten(&history.cloned().collect::<Timeline>().to_string(), MOST_FOR_EVENTS).into(),
        }
    }
}
