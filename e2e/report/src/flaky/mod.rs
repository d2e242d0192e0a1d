//! The attempts at one test as one entry: how often it failed, for which causes, and what sets the failures apart.

mod aligned;
mod chance;
mod compare;
mod facts;
mod output;
mod stages;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::hash::Hash;

use sandbox_harness_core::store::run_folder::printed;
use serde::Serialize;

use self::compare::{Baseline, Comparison};
use super::attempt::Attempt;
use super::facts::process;
use super::verdict::Verdict;
use sandbox_e2e_host::ui;

/// The rarer causes are only counted, and compared all together.
const MOST_CAUSES: usize = 8;
const MOST_EXAMPLES: usize = 3;

/// One test on one lane.
#[derive(Serialize)]
pub struct Test {
    pub name: String,
    pub attempts: usize,
    pub failed: usize,
    pub passed: usize,
    /// Such as "failed 3 of 32 attempts".
    pub rate: String,
    /// The most frequent first.
    pub causes: Vec<Cause>,
    pub rerun: String,
    /// The folders that stand for it, worst first, as indices of all the attempts.
    #[serde(skip)]
    pub examples: Vec<usize>,
}

#[derive(Serialize)]
pub struct Cause {
    /// Such as "3 failures".
    pub heading: String,
    /// It is empty for several causes that are taken together.
    pub message: String,
    pub evidence: Vec<String>,
    #[serde(flatten)]
    pub comparison: Comparison,
}

/// The folders of one attempt, with the one that counts first, each with its index.
type Parts<'a> = Vec<(usize, &'a Attempt)>;

impl Test {
    /// One for each test among the `attempts` of a run, in their order.
    pub fn all(attempts: &[Attempt]) -> Vec<Self> {
        let tests = group(attempts.iter().enumerate(), |(_, attempt)| (&attempt.header.test, &attempt.header.rerun));
        let tests = tests.into_iter().flat_map(|folders| {
            // Fixtures that no test runner named bear their program's name, but need not be the same test.
            let first = &folders[0].1.header;
            let is_unnamed = first.listed_as.is_none() && first.process != 0;
            if is_unnamed && folders.iter().all(|(_, attempt)| process(&attempt.header) == process(first)) {
                return folders.into_iter().map(|folder| vec![folder]).collect();
            }
            vec![folders]
        });
        tests.map(Self::new).collect()
    }

    /// `folders` are all of one test, and there is at least one.
    pub fn new(folders: Parts) -> Self {
        let mut attempts = group(folders, |(_, attempt)| &attempt.last_part);
        attempts.iter_mut().for_each(|parts| parts.sort_by_key(|(_, part)| !part.counts));
        let (failing, others): (Vec<_>, Vec<_>) = attempts.iter().partition(|parts| parts[0].1.verdict.is_failure());
        let passing = Vec::from_iter(others.iter().copied().filter(|parts| parts[0].1.verdict == Verdict::Passed));
        let mut by_cause = group(failing.iter().copied(), |parts| &parts[0].1.cause);
        by_cause.sort_by_key(|attempts| std::cmp::Reverse(attempts.len()));

        let shown = by_cause.iter().take(MOST_CAUSES).chain([&others]).flat_map(|some| some.iter().take(MOST_EXAMPLES));
        let (all, failed, passed, first) = (attempts.len(), failing.len(), passing.len(), attempts[0][0].1);
        let (outcome, count) = if failed == 0 { ("passed", passed) } else { ("failed", failed) };
        Self {
            name: first.title.clone(),
            attempts: all,
            failed,
            passed,
            rate: format!("{outcome} {count} of {}", ui::count(all, "attempt")),
            causes: causes(&by_cause, &passing),
            rerun: first.rerun.clone(),
            examples: shown.flat_map(|parts| parts.iter().map(|(index, _)| *index)).collect(),
        }
    }

    pub fn is_flaky(&self) -> bool {
        self.failed > 0 && self.passed > 0
    }
}

fn causes(by_cause: &[Vec<&Parts>], passing: &[&Parts]) -> Vec<Cause> {
    let is_flaky = !by_cause.is_empty() && !passing.is_empty();
    // An earlier release kept no output of passing attempts, beside which any line at all would stand out.
    let has_output = |parts: &&Parts| parts.iter().all(|(_, part)| printed::excerpt(&part.folder).is_some());
    let with_output = is_flaky && passing.iter().all(has_output);
    let stages_of = |attempts| if is_flaky { stages_of_each(attempts, with_output) } else { Vec::new() };
    let (passing, failing) = (stages_of(passing), Vec::from_iter(by_cause.iter().map(|attempts| stages_of(attempts))));
    let baseline = is_flaky.then(|| Baseline::new(&passing));
    let compare = |causes: &[usize]| {
        let attempts = Vec::from_iter(causes.iter().flat_map(|cause| &failing[*cause]).map(Vec::as_slice));
        baseline.as_ref().map(|baseline| baseline.compare(&attempts)).unwrap_or_default()
    };

    let cause = |(index, attempts): (usize, &Vec<&Parts>)| Cause {
        heading: ui::count(attempts.len(), "failure"),
        message: match attempts.as_slice() {
            [only] => only[0].1.message.clone().unwrap_or_default(),
            _ => attempts[0][0].1.cause.clone(),
        },
        evidence: attempts.iter().take(MOST_EXAMPLES).map(|parts| parts[0].1.folder.display().to_string()).collect(),
        comparison: compare(&[index]),
    };
    let mut causes = Vec::from_iter(by_cause.iter().take(MOST_CAUSES).enumerate().map(cause));

    // One race can have several symptoms, each too rare to compare by itself.
    let is_open = |index: &usize| causes.get(*index).is_none_or(|cause| cause.comparison.otherwise.is_some());
    let open = Vec::from_iter((0..by_cause.len()).filter(is_open));
    let unlisted = by_cause.len() - causes.len();
    if open.len() > 1 || unlisted > 0 {
        let failures = ui::count(open.iter().map(|cause| by_cause[*cause].len()).sum(), "failure");
        let unlisted = if unlisted > 0 { format!(", {unlisted} of them not listed") } else { String::new() };
        let heading = format!("{failures} of {} together{unlisted}", ui::count(open.len(), "unexplained cause"));
        causes.push(Cause { heading, message: String::new(), evidence: Vec::new(), comparison: compare(&open) });
    }
    causes
}

fn stages_of_each<'a>(attempts: &[&Parts<'a>], with_output: bool) -> Vec<Vec<stages::Stage<'a>>> {
    let of_part = |part: &'a Attempt| {
        let excerpt = with_output.then(|| printed::excerpt(&part.folder)).flatten();
        stages::of(part, &excerpt.unwrap_or_default())
    };
    attempts.iter().map(|parts| parts.iter().flat_map(|(_, part)| of_part(part)).collect()).collect()
}

/// The items that have the same key, in the order of each group's first.
pub fn group<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}
