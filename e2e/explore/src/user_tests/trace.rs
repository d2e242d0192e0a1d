//! The one run of the user's command, with no fault, which shows what its tests do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use sandbox_harness_core::model::faults::Point;
use sandbox_harness_core::model::faults::exploring::{Instruction, Report};
use sandbox_harness_core::model::faults::protocol::Order;
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;

use super::followed::{Followed, Sandbox};
use super::listen::{self, Test};
use crate::probe_set::ProbeSet;

const LONGEST_RUN: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a sandbox that its test has finished with may take to look sound.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Traced {
    pub test: Arc<Test>,
    pub sandboxes: Followed,
    /// Whether it has faults of its own, which would reach the explorer's.
    pub disturbs: bool,
}

pub fn run(probes: &ProbeSet, words: &[OsString]) -> Result<(ExitStatus, Vec<Traced>)> {
    let mut command = Command::new(&words[0]);
    // Our own output is the result.
    command.args(&words[1..]).stdout(std::io::stderr());
    let tests = Mutex::new(BTreeMap::new());
    let status = listen::run(command, probes, Deadline::after(LONGEST_RUN), |test, report| {
        let new = || Traced { test: Arc::clone(test), sandboxes: Followed::default(), disturbs: false };
        let (mut tests, key) = (lock(&tests), (test.header.test.clone(), test.header.process));
        tests.entry(key).or_insert_with(new).answer(probes, report).unwrap_or_default()
    })?;
    Ok((status, std::mem::take(&mut *lock(&tests)).into_values().collect()))
}

impl Traced {
    /// Each sandbox is watched once its test has finished with it, and is then deleted as a rerun would do that.
    fn answer(&mut self, probes: &ProbeSet, report: Report) -> Option<Instruction> {
        let collect = |sandbox: &mut Sandbox, for_call: Option<usize>| {
            let points: Vec<Point> = probes.ask(&Order::Trace(sandbox.key.clone())).ok()?;
            sandbox.calls.get_mut(for_call?).map(|call| call.trace.extend(points))
        };
        match report {
            Report::Disturbing => self.disturbs = true,
            Report::Claimed { sandbox, is_generated } => self.sandboxes.claim(sandbox, is_generated),
            Report::Calling { words, flags } => {
                let (_, sandbox) = self.sandboxes.call(&words, flags)?;
                collect(sandbox, sandbox.calls.len().checked_sub(2));
            }
            Report::Removing(key) => {
                let (_, sandbox) = self.sandboxes.find(|name| *name == key.name)?;
                collect(sandbox, sandbox.calls.len().checked_sub(1));
                sandbox.is_done = sandbox.is_sound || sandbox.calls.is_empty() || self.disturbs;
                return (!sandbox.is_done).then_some(Instruction::Watch(PATIENCE));
            }
            Report::Watched(key, watched) => {
                let (_, sandbox) = self.sandboxes.find(|name| *name == key.name)?;
                sandbox.is_sound = watched.is_ok_and(|watched| watched.settled.broken.is_empty());
                sandbox.is_done = !sandbox.is_sound || sandbox.verbs().last() == Some(&Verb::Delete);
                return (!sandbox.is_done).then_some(Instruction::Delete);
            }
        }
        None
    }
}
