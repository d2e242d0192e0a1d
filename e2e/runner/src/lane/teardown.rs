//! What a lane has made outside this process, and how to undo it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use sandbox_harness::tooling::util::lock;

use crate::sys::{interrupt, ui};

type Undo = Box<dyn FnOnce() -> Result<()> + Send>;

struct Step {
    /// Completes "could not".
    what: String,
    by_hand: String,
    undo: Option<Undo>,
}

/// A stack of steps. A step is pushed before the thing is made, and stays until it has succeeded.
#[derive(Clone, Default)]
pub struct Teardown(Arc<Mutex<Vec<Step>>>);

impl Teardown {
    pub fn push(&self, what: String, by_hand: String, undo: impl FnOnce() -> Result<()> + Send + 'static) {
        lock(&self.0).push(Step { what, by_hand, undo: Some(Box::new(undo)) });
    }

    /// Runs every step, latest first. One failure never stops the next.
    pub fn unwind(&self) -> Vec<anyhow::Error> {
        interrupt::shield();
        let mut failures = Vec::new();
        let steps = lock(&self.0).len();
        for index in (0..steps).rev() {
            let (what, undo) = {
                let step = &mut lock(&self.0)[index];
                (step.what.clone(), step.undo.take())
            };
            match undo.map(|undo| ui::step(&what, undo)) {
                Some(Ok(())) => drop(lock(&self.0).remove(index)),
                Some(Err(error)) => failures.push(error),
                None => {}
            }
        }
        failures
    }

    /// Leaves everything standing.
    pub fn abandon(&self) {
        lock(&self.0).iter_mut().for_each(|step| step.undo = None);
    }

    /// What is left, as commands in the order in which to run them.
    pub fn by_hand(&self) -> Vec<String> {
        lock(&self.0).iter().rev().map(|step| format!("{}  # {}", step.by_hand, step.what)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_undone_in_reverse_and_a_failed_one_remains() {
        let (teardown, order) = (Teardown::default(), Arc::new(Mutex::new(Vec::new())));
        for name in ["cluster", "release", "grant"] {
            let order = Arc::clone(&order);
            teardown.push(format!("remove the {name}"), format!("rm {name}"), move || {
                lock(&order).push(name);
                anyhow::ensure!(name != "release", "it is stuck");
                Ok(())
            });
        }
        let failures: Vec<_> = teardown.unwind().iter().map(|error| format!("{error:#}")).collect();
        assert_eq!(*lock(&order), ["grant", "release", "cluster"]);
        assert_eq!(failures, ["could not remove the release: it is stuck"]);
        assert_eq!(teardown.by_hand(), ["rm release  # remove the release"]);
    }
}
