//! One test, run again on its own with one fault.

use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sandbox_harness_core::model::faults::exploring::{Instruction, Report, Watched};
use sandbox_harness_core::model::faults::protocol::{Order, SandboxKey};
use sandbox_harness_core::model::faults::{Fault, Point};
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::Deadline;

use super::followed::Followed;
use crate::case::Case;
use crate::passes::Period;
use crate::probe_set::ProbeSet;
use crate::slots::Slot;
use crate::trial::{Outcome, TRAILING, Verdict};

pub struct Rerun<'a> {
    pub probes: &'a ProbeSet,
    pub period: Period,
    pub case: &'a Case,
    /// How long a wrong state has to last.
    pub patience: Duration,
    /// Given up once the test only waits.
    pub slot: Option<Slot<'a>>,
    /// Used once, as soon as there is a verdict. The test may take longer to end.
    pub verdict: Option<&'a Sender<Verdict>>,
    pub sandboxes: Followed,
    /// Whether the test has been told to delete. Telling it again would never end if it could not.
    pub has_deleted: bool,
}

impl Rerun<'_> {
    pub fn answer(&mut self, report: Report) -> Instruction {
        self.follow(report).unwrap_or_else(|error| self.conclude(Err(error)))
    }

    pub fn conclude(&mut self, verdict: Verdict) -> Instruction {
        if let Some(sender) = self.verdict.take() {
            drop(sender.send(verdict));
        }
        Instruction::GoOn
    }

    fn follow(&mut self, report: Report) -> Result<Instruction> {
        let wanted = self.case.test.as_ref().map(|test| test.sandbox).filter(|_| self.verdict.is_some());
        let planned: Vec<_> = self.case.up_to_last_fault().iter().map(|step| step.call).collect();
        let is_ours = |(number, _): &(usize, _)| Some(*number) == wanted;
        match report {
            Report::Disturbing => {}
            Report::Claimed { sandbox, is_generated } => self.sandboxes.claim(sandbox, is_generated),
            Report::Calling { words, flags } => {
                let Some((_, sandbox)) = self.sandboxes.call(&words, flags).filter(is_ours) else {
                    return Ok(Instruction::GoOn);
                };
                let (key, calls) = (sandbox.key.clone(), sandbox.verbs());
                if calls == planned {
                    self.place(&key)?;
                } else if calls.len() > planned.len() && !self.has_struck(&key, Duration::ZERO)? {
                    // It would strike in this call, and the finding would name the wrong one.
                    self.probes.ask::<()>(&Order::Lift(key))?;
                    return Ok(self.conclude(Ok(None)));
                }
            }
            Report::Removing(key) => {
                let Some((_, sandbox)) = self.sandboxes.find(|name| *name == key.name).filter(is_ours) else {
                    return Ok(Instruction::GoOn);
                };
                let calls = sandbox.verbs();
                if planned.strip_prefix(&*calls) == Some(&[Verb::Delete])
                    && !std::mem::replace(&mut self.has_deleted, true)
                {
                    return Ok(Instruction::Delete);
                }
                let has_struck = calls.starts_with(&planned) && self.has_struck(&key, TRAILING)?;
                self.probes.ask::<()>(&Order::Lift(key))?;
                self.slot = None;
                return Ok(if has_struck { Instruction::Watch(self.patience) } else { self.conclude(Ok(None)) });
            }
            Report::Watched(key, watched) => {
                let Watched { settled, history, id } = watched.map_err(|error| anyhow!(error))?;
                let mut outcome = Outcome::new(key.name, settled, history.into_iter().collect())?;
                if !outcome.settled.broken.is_empty() {
                    outcome.log = self.probes.gateway_log(&outcome.sandbox, id);
                }
                self.conclude(Ok(Some(outcome)));
            }
        }
        Ok(Instruction::GoOn)
    }

    fn place(&mut self, sandbox: &SandboxKey) -> Result<()> {
        self.slot.take_if(|_| self.case.mostly_waits());
        self.period.await_window(self.probes, self.case)?;
        for (fault, point) in self.case.placements().filter_map(|placed| Some((placed.fault, placed.at.clone()?))) {
            self.probes.ask::<()>(&Order::Place { sandbox: sandbox.clone(), fault, point, shared: false })?;
        }
        Ok(())
    }

    fn has_struck(&self, sandbox: &SandboxKey, within: Duration) -> Result<bool> {
        for () in Deadline::after(within).ticks() {
            if self.probes.ask::<Vec<(Fault, Point)>>(&Order::Waiting(sandbox.clone()))?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
