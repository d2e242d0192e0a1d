//! Gathers, from a run's folder, the facts on which each attempt is judged.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandbox_harness_core::model::timeline::{Outcome, Timeline, What};
use sandbox_harness_core::store::run_folder::{Header, read_timeline};

use crate::libtest::Binary;
use crate::summary::Summary;
use crate::verdict::{Facts, Process};

/// One attempt's folder, as it was stored.
pub struct Stored {
    pub folder: PathBuf,
    pub header: Header,
    pub timeline: Timeline,
}

/// What tells the process of one attempt from those of the others.
pub fn process(header: &Header) -> (u32, String) {
    (header.process, header.process_mark.clone())
}

/// Every attempt of the run with its facts, latest first. A folder that cannot be read becomes a warning.
pub fn gather(run: &Path, summary: &mut Summary) -> Vec<(Stored, Facts)> {
    let folders = std::fs::read_dir(run.join("tests")).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut all = Vec::new();
    for folder in folders.filter(|path| path.is_dir()) {
        match read_timeline(&folder) {
            Ok((header, timeline)) => all.push(Stored { folder, header, timeline }),
            Err(error) => summary.warnings.push(error.to_string()),
        }
    }
    // Within a run, the order does not depend on the wall clock.
    all.sort_by_key(|Stored { header, .. }| {
        let clocks = summary.clock.zip(header.clock);
        std::cmp::Reverse(clocks.map_or(header.began, |(runs, own)| runs.at(own.moment(header.began))))
    });

    let lists = failure_lists(&all, summary);
    let mut later = HashMap::<String, (Header, bool)>::new();
    let with_facts = |stored: Stored| {
        let header = &stored.header;
        let was_retried = later.get(&header.rerun).is_some_and(|(next, was_retried)| {
            let is_same_attempt = process(next) == process(header) && next.is_retry == header.is_retry;
            if is_same_attempt { *was_retried } else { next.is_retry }
        });
        later.insert(header.rerun.clone(), (header.clone(), was_retried));
        let list = lists.get(&process(header));
        let facts = Facts {
            has_leaked: !stored.unreported_leaks().is_empty(),
            recorded: stored.ending().map(|(_, outcome, _)| outcome),
            was_retried,
            process: stored.process(summary),
            is_alone: header.is_alone,
            is_listed_as_failed: list.zip(header.listed_as.as_ref()).map(|(list, name)| list.contains(name)),
            command_passed: summary.command_status == Some(0),
        };
        (stored, facts)
    };
    all.into_iter().map(with_facts).collect()
}

/// By process, the tests that libtest listed as failed. `all` is latest first.
fn failure_lists(all: &[Stored], summary: &Summary) -> HashMap<(u32, String), BTreeSet<String>> {
    let mut binaries = HashMap::new();
    for stored @ Stored { header, .. } in all.iter().filter(|stored| !stored.header.is_alone) {
        let status = match stored.process(summary) {
            Process::Exited(status) if status != Some(0) => status,
            _ => continue,
        };
        let last_seen = header.clock.map(|clock| clock.moment(stored.ended())).unwrap_or_default();
        let new = Binary { last_seen, has_failed: status.is_some(), failures: Vec::new() };
        let binary = binaries.entry(process(header)).or_insert(new);
        binary.last_seen = binary.last_seen.max(last_seen);
        binary.failures.extend(header.listed_as.as_deref().filter(|_| stored.has_failed()));
    }
    // An earlier release stored one list for all the binaries of a run.
    if !summary.listed_as_failed.is_empty() {
        return binaries.into_keys().map(|process| (process, summary.listed_as_failed.clone())).collect();
    }
    let (mut binaries, mut lists) = (Vec::from_iter(binaries), summary.failure_lists.clone());
    binaries.sort_by_key(|(_, binary)| binary.last_seen);
    binaries.into_iter().filter_map(|(process, binary)| Some((process, binary.take_list(&mut lists)?.names))).collect()
}

impl Stored {
    /// When and how the test's own process recorded its end, with any message.
    pub fn ending(&self) -> Option<(SystemTime, Outcome, Option<&String>)> {
        self.timeline.events().iter().find_map(|event| match &event.what {
            What::Ended { outcome, message } if *outcome != Outcome::Killed => {
                Some((event.at, *outcome, message.as_ref()))
            }
            _ => None,
        })
    }

    fn has_failed(&self) -> bool {
        matches!(self.ending(), Some((_, Outcome::Failed, _)))
    }

    /// When the test ended. Its process may have gone on to other tests, and its watchdog to the cleanup.
    pub fn ended(&self) -> SystemTime {
        let mut last_seen = self.header.began;
        for event in self.timeline.events() {
            match event.what {
                What::Exited { .. } => break,
                What::Ended { .. } | What::ExitedEarly => return event.at,
                _ => last_seen = event.at,
            }
        }
        last_seen
    }

    fn process(&self, summary: &Summary) -> Process {
        let exit = self.timeline.events().iter().find_map(|event| match event.what {
            What::Exited { status } => Some(Process::Exited(status)),
            What::ExitedEarly | What::Ended { outcome: Outcome::Killed, .. } => Some(Process::Died),
            _ => None,
        });
        match exit {
            Some(exit) => exit,
            None if self.header.is_alive() => Process::Running,
            None if summary.lost_evidence => Process::Unrecorded,
            None => Process::Died,
        }
    }

    /// The leaks that the attempt's own message lacks: those of a guard with no fixture, and those that the
    /// watchdog or the final audit found and did not mend. A test that failed has its own in its message.
    pub fn unreported_leaks(&self) -> BTreeSet<String> {
        if self.has_failed() {
            return BTreeSet::new();
        }
        let (mut leaks, mut at_its_end) = (Vec::new(), Vec::new());
        for event in self.timeline.events() {
            match &event.what {
                What::Leaked { why } => leaks.push((&event.sandbox, why)),
                What::Removed { .. } => leaks.retain(|(sandbox, _)| **sandbox != event.sandbox),
                What::Ended { .. } => at_its_end.append(&mut leaks),
                _ => {}
            }
        }
        at_its_end.into_iter().chain(leaks).map(|(_, why)| why.clone()).collect()
    }
}
