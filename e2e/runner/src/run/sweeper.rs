//! Sweeping dead runs in the background, while this one goes on.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::interrupt;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::cleanup::row::RowVerdict;
use sandbox_harness_core::cleanup::sweep::{Sweep, Swept};
use sandbox_harness_core::policy::owners::OwnerStatus;

const INTERVAL: Duration = Duration::from_secs(60);

pub struct Sweeper {
    /// Dropped when the run is ending.
    running: Sender<()>,
    thread: JoinHandle<Vec<Result<Swept>>>,
}

impl Sweeper {
    pub fn start(inventory: &Inventory) -> Self {
        let (inventory, (running, ending)) = (inventory.clone(), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut passes = vec![pass(&inventory, &ending)];
            while ending.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                passes.push(pass(&inventory, &ending));
            }
            passes
        });
        Self { running, thread }
    }

    /// Waits for the pass that is under way. What a pass could not remove or check is only a warning,
    /// because those sandboxes are other runs'.
    pub fn finish(self, summary: &mut Summary) {
        drop(self.running);
        for pass in self.thread.join().unwrap_or_default() {
            let warnings = match pass {
                Ok(Swept { rows, also_removed, also_left, unchecked }) => {
                    let removed = rows.iter().filter(|row| row.verdict == RowVerdict::Removed);
                    summary.swept.extend(removed.map(|row| row.name.clone()).chain(also_removed));
                    let failed = rows.into_iter().filter(|row| row.verdict == RowVerdict::Failed);
                    failed.map(|row| row.why).chain(also_left).chain(unchecked.lines().cloned()).collect()
                }
                Err(error) => vec![format!("{error:#}")],
            };
            summary.warnings.extend(warnings.into_iter().map(|why| format!("while sweeping dead runs: {why}")));
        }
        summary.there_before.retain(|name| !summary.swept.contains(name));
    }
}

fn pass(inventory: &Inventory, ending: &Receiver<()>) -> Result<Swept> {
    let mut runs = inventory.runs()?;
    // Once this run is ending, it waits only to learn the fate of runs that have sandboxes.
    let owners = inventory.undecided_owners(&mut runs)?;
    runs.watch(|run| {
        interrupt::reason().is_none() && (ending.try_recv() == Err(TryRecvError::Empty) || owners.contains(run))
    })?;
    let has_work = runs.with_status(OwnerStatus::Dead).next().is_some() || inventory.has_abandoned_ledgers()?;
    if interrupt::reason().is_some() || !has_work {
        return Ok(Swept::default());
    }
    Ok(Sweep { inventory, dry_run: false, only: None }.run(runs)?)
}
