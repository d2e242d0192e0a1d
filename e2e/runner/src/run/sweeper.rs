//! Sweeping dead runs in the background, while this one goes on.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use crate::report::summary::Summary;
use crate::run::survey::{Row, Standing, Surveyor};
use crate::run::sweep::{FAILED, REMOVED, Sweep};
use crate::sys::interrupt;

const INTERVAL: Duration = Duration::from_secs(60);

pub struct Sweeper {
    /// Dropped when the run is ending.
    running: Sender<()>,
    thread: JoinHandle<Vec<Result<Vec<Row>>>>,
}

impl Sweeper {
    pub fn start(surveyor: &Surveyor) -> Self {
        let (surveyor, (running, ending)) = (surveyor.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut passes = vec![pass(&surveyor, &ending)];
            while ending.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                passes.push(pass(&surveyor, &ending));
            }
            passes
        });
        Self { running, thread }
    }

    /// Completes the pass that is under way. Another run's trouble never fails this one.
    pub fn finish(self, summary: &mut Summary) {
        drop(self.running);
        for pass in self.thread.join().unwrap_or_default() {
            let warnings = match pass {
                Ok(rows) => {
                    summary.swept.extend(rows.iter().filter(|row| row.verdict == REMOVED).map(|row| row.name.clone()));
                    rows.into_iter().filter(|row| row.verdict == FAILED).map(|row| row.why).collect()
                }
                Err(error) => vec![format!("{error:#}")],
            };
            summary.warnings.extend(warnings.into_iter().map(|why| format!("while sweeping dead runs: {why}")));
        }
        summary.there_before.retain(|name| !summary.swept.contains(name));
    }
}

fn pass(surveyor: &Surveyor, ending: &Receiver<()>) -> Result<Vec<Row>> {
    let mut runs = surveyor.runs()?;
    if runs.0.keys().all(|run| Some(run) == surveyor.backends.settings.leased_run.as_ref()) {
        return Ok(Vec::new());
    }
    // Once this run is ending, it waits only to learn the fate of runs that have sandboxes.
    let sightings = surveyor.attribute(surveyor.resources()?, &runs)?;
    let owners: HashSet<_> = sightings
        .into_iter()
        .filter(|found| found.standing == Standing::Undecided)
        .flat_map(|found| found.run)
        .collect();
    surveyor.decide(&mut runs, |run| {
        interrupt::reason().is_none() && (ending.try_recv() == Err(TryRecvError::Empty) || owners.contains(run))
    })?;
    if interrupt::reason().is_some() || runs.0.values().all(|(_, standing)| *standing != Standing::Dead) {
        return Ok(Vec::new());
    }
    Sweep { surveyor, dry_run: false, only: None }.run(runs)
}
