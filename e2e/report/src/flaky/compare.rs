//! Finding the facts that tell some failing attempts from the passing ones.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::aligned::Aligned;
use super::chance::{Judge, Split};
use super::facts::{Fact, Norms, Sighting};
use super::stages::Stage;

const MOST_DIFFERENCES: usize = 3;

/// For each fact, the attempts that have it.
type Holders<'a> = HashMap<Fact<'a>, Vec<usize>>;

#[derive(Default, Serialize)]
pub struct Comparison {
    /// The earliest, and each later one that separates the attempts better.
    pub differences: Vec<Difference>,
    /// Why there is none.
    pub otherwise: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Difference {
    pub fact: String,
    /// How many of each side have it.
    pub counts: String,
    aligned: Option<Aligned>,
}

/// The passing attempts of one test.
pub struct Baseline<'a> {
    passing: &'a [Vec<Stage<'a>>],
    norms: Norms<'a>,
    holders: Holders<'a>,
}

impl<'a> Baseline<'a> {
    pub fn new(passing: &'a [Vec<Stage<'a>>]) -> Self {
        let norms = Norms::of(passing);
        let holders = holders(passing.iter().map(|stages| norms.facts(stages, false)));
        Self { passing, norms, holders }
    }

    pub fn compare(&self, failing: &[&'a [Stage<'a>]]) -> Comparison {
        let sightings = Vec::from_iter(failing.iter().map(|stages| self.norms.facts(stages, true)));
        let sides = [&holders(sightings.iter().cloned()), &self.holders];
        let having = |fact: &Fact<'a>| sides.map(|side| side.get(fact).map_or(&[][..], Vec::as_slice));
        let split = |[failing, passing]: [&[usize]; 2]| Split { failing: failing.len(), passing: passing.len() };
        let distinct = HashSet::<_>::from_iter(sides.into_iter().flat_map(HashMap::keys).map(having));
        let all = Split { failing: failing.len(), passing: self.passing.len() };
        let judge = Judge::new(all, distinct.into_iter().map(split));
        let telling: HashMap<_, _> =
            sides[0].keys().filter_map(|fact| Some((fact, judge.surprise(split(having(fact)))?))).collect();

        // One attempt puts the facts in order: the one that shows the most of them.
        let mut weights = vec![0.0; failing.len()];
        for (fact, surprise) in &telling {
            having(fact)[0].iter().for_each(|attempt| weights[*attempt] += surprise.round());
        }
        let example = sightings.iter().zip(weights).rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(found, _)| found);
        let mut best = 0.0;
        let is_better =
            |seen: &&Sighting| telling.get(&seen.fact).filter(|new| **new > best).map(|new| best = *new).is_some();
        let shown = Vec::from_iter(example.into_iter().flatten().filter(is_better));

        let difference = |seen: &&Sighting<'a>| {
            let [failing, passing] = having(&seen.fact);
            let others = self.passing.iter().enumerate().filter(|(index, _)| passing.binary_search(index).is_err());
            let (failing, passing) = (failing.len(), passing.len());
            Difference {
                fact: seen.fact.to_string(),
                counts: format!("{failing} of {} failing, {passing} of {} passing", all.failing, all.passing),
                aligned: Aligned::new(seen, others.flat_map(|(_, stages)| stages)),
            }
        };
        let differences = Vec::from_iter(shown[shown.len().saturating_sub(MOST_DIFFERENCES)..].iter().map(difference));
        let otherwise = differences.is_empty().then_some(if judge.has_enough() {
            "nothing in the timelines separates these from the passing attempts"
        } else {
            "too few attempts to tell what separates these from the passing ones"
        });
        Comparison { differences, otherwise }
    }
}

fn holders<'a>(attempts: impl Iterator<Item = Vec<Sighting<'a>>>) -> Holders<'a> {
    let mut holders = Holders::new();
    for (index, sightings) in attempts.enumerate() {
        for sighting in sightings {
            let attempts = holders.entry(sighting.fact).or_default();
            attempts.extend((attempts.last() != Some(&index)).then_some(index));
        }
    }
    holders
}
