//! `explore -- COMMAND`: the user's own tests as workloads.
//!
//! The command runs once, and each test reports its calls. A case then runs one test's binary again, as its
//! test runner did, so that neither a build nor that runner's timeout stands in the way.

mod followed;
mod listen;
mod plan;
mod rerun;
mod trace;

use std::collections::HashMap;
use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::process::shell_line;
use sandbox_harness_core::util::redact::redact_arguments;
use sandbox_harness_core::util::threads::lock;

use self::followed::Followed;
use self::listen::Test;
use self::rerun::Rerun;
use super::case::{Case, InTest};
use super::passes::Period;
use super::probe_set::ProbeSet;
use super::slots::Slot;
use super::trial::Verdict;
use sandbox_e2e_report::rerun::Invocation;

/// How long a rerun may take, besides the watch of its sandbox.
const LONGEST_TEST: Duration = Duration::from_secs(20 * 60);

/// The traced tests, by their [command](InTest::command).
#[derive(Default)]
pub struct UserTests(OnceLock<HashMap<String, Runnable>>);

struct Runnable {
    test: Arc<Test>,
    /// For a test that chooses its sandboxes' names, of which two runs could collide.
    turn: Option<Mutex<()>>,
}

pub struct Suite {
    /// Each sandbox that can be explored.
    pub sandboxes: Vec<InTest>,
    pub cases: Vec<Case>,
    /// What was left out by design, and why.
    pub notes: Vec<String>,
    /// What should have been explored, and could not be.
    pub errors: Vec<String>,
}

impl UserTests {
    /// Runs `command` with no fault, and plans the cases.
    pub fn trace(&self, probes: &ProbeSet, command: &[OsString], hold: Duration) -> Result<Suite> {
        let (status, traced) = trace::run(probes, command)?;
        let line = shell_line(redact_arguments(command.iter()));
        ensure!(
            traced.iter().any(|test| !test.sandboxes.0.is_empty()),
            "`{line}` ended ({status}), and no test in it made a sandbox with sandbox-harness {}",
            env!("CARGO_PKG_VERSION")
        );
        let (mut runnable, mut sandboxes, mut notes) = (HashMap::new(), Vec::new(), Vec::new());
        let failure =
            format!("with no fault, `{line}` fails ({status}), so some of its tests may not have been traced");
        let mut errors = Vec::from_iter((!status.success()).then_some(failure));
        let invocation = Invocation::of_this_process(|_| true);
        for traced in traced.iter().filter(|traced| !traced.test.header.is_retry) {
            let (name, command) = (&traced.test.header.test, invocation.test_command(&line, &traced.test.header));
            if traced.disturbs {
                notes.push(format!("{name} was left out: it has faults of its own"));
                continue;
            }
            for (number, sandbox) in (1..).zip(&traced.sandboxes.0).filter(|(_, sandbox)| !sandbox.calls.is_empty()) {
                match sandbox.is_sound {
                    true => sandboxes
                        .push((InTest { name: name.clone(), sandbox: number, command: command.clone() }, sandbox)),
                    false => {
                        errors.push(format!("sandbox {number} of {name} was left out: it breaks a rule with no fault"))
                    }
                }
            }
            let turn = traced.sandboxes.0.iter().any(|sandbox| !sandbox.is_generated).then(Mutex::default);
            runnable.insert(command, Runnable { test: Arc::clone(&traced.test), turn });
        }
        ensure!(
            !sandboxes.is_empty(),
            "no sandbox of `{line}` can be explored:\n  {}",
            [&*errors, &*notes].concat().join("\n  ")
        );
        self.0.get_or_init(|| runnable);
        let listed = sandboxes.iter().map(|(test, _)| test.clone()).collect();
        Ok(Suite { sandboxes: listed, cases: plan::cases(sandboxes, hold), notes, errors })
    }

    fn find(&self, case: &Case) -> Option<&Runnable> {
        self.0.get()?.get(&case.test.as_ref()?.command)
    }

    /// Waits until the test of `case` may run.
    pub fn await_turn(&self, case: &Case) -> Option<MutexGuard<'_, ()>> {
        self.find(case)?.turn.as_ref().map(lock)
    }

    /// Runs the test of `case`, and sends its verdict. Whether the test passes does not matter.
    pub fn rerun(
        &self,
        probes: &ProbeSet,
        period: Period,
        case: &Case,
        patience: Duration,
        slot: Slot<'_>,
        verdict: &Sender<Verdict>,
    ) {
        let (slot, verdict, sandboxes) = (Some(slot), Some(verdict), Followed::default());
        let rerun = Mutex::new(Rerun { probes, period, case, patience, slot, verdict, sandboxes, has_deleted: false });
        let run = || {
            let Test { header, process } = &*self.find(case).context("its test was not traced")?.test;
            let mut command = Command::new(&process.command[0]);
            command
                .args(&process.command[1..])
                .current_dir(&process.folder)
                .env_clear()
                .envs(process.variables.clone());
            // It is meant to fail, so it must not count among the run's tests.
            command.env_remove("SANDBOX_E2E_ARTIFACTS").stdout(Stdio::null()).stderr(Stdio::null());
            let status = listen::run(command, probes, Deadline::after(LONGEST_TEST + patience * 3), |test, report| {
                if test.header.test == header.test { lock(&rerun).answer(report) } else { Default::default() }
            })?;
            Err(anyhow!("run on its own, the test ended ({status}) without removing that sandbox"))
        };
        let unjudged = run();
        lock(&rerun).conclude(unjudged);
    }
}
