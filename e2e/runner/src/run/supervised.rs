//! The part of a run that the lane's supervisor carries out: its gateway proxy, and its queue for room.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::Result;
use sandbox_e2e_host::ui;
use sandbox_e2e_lane::{Config, Ending, RunRequest, StandingLane};
use sandbox_e2e_report::junit_input;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::verdicts::Verdicts;
use sandbox_harness_core::util::deadline::Deadline;

use super::command::TRAILING;
use super::options::{Leftovers, RunOptions};

pub struct Supervised<'a> {
    lane: &'a StandingLane,
    run: RunId,
    options: &'a RunOptions,
    began: SystemTime,
    /// What the command runs in.
    pub environment: Environment,
    /// Whether all that the command creates is known, and other people may be using the gateway too.
    pub has_only_colleagues_strays: bool,
    /// The waits for room that were under way at the last look, and those that have been told.
    seen: HashSet<u64>,
    told: HashSet<String>,
}

impl<'a> Supervised<'a> {
    pub fn begin(
        lane: &'a StandingLane,
        run: &RunId,
        config: &Config,
        options: &'a RunOptions,
        summary: &mut Summary,
    ) -> Result<Self> {
        let owns_gateway = lane.record.idle.is_none() && lane.record.plan.owns_gateway();
        let way = lane.begin_run(RunRequest {
            run: run.clone(),
            process: std::process::id(),
            command: summary.command.clone(),
            variables: config.settings.environment.whole(),
            owns_gateway,
            max_sandboxes: options.max_sandboxes.map(usize::from),
            wants_proxy: !options.is_exploring,
        })?;
        let has_only_colleagues_strays = !owns_gateway && way.as_ref().is_ok_and(|variables| !variables.is_empty());
        let mut environment = config.environment.clone();
        match way {
            Ok(variables) => environment.change(variables.into_iter().map(|(name, value)| (name, Some(value)))),
            Err(why) => {
                let warning = format!(
                    "the gateway proxy cannot stand in front of this gateway: {why}\n  only what tests create through the harness is removed"
                );
                summary.warnings.push(warning);
            }
        }
        let (seen, told) = Default::default();
        Ok(Self {
            lane,
            run: run.clone(),
            options,
            began: SystemTime::now(),
            environment,
            has_only_colleagues_strays,
            seen,
            told,
        })
    }

    /// Fails once the lane is broken, and tells of each test that has been waiting for room since the last call.
    pub fn check(&mut self) -> Result<()> {
        self.lane.check()?;
        let waiting = self.lane.waiting(Some(&self.run))?;
        for (_, sentence) in waiting.iter().filter(|(wait, _)| self.seen.contains(wait)) {
            // The room that is left changes from moment to moment, and one line for a test is enough.
            if self.told.insert(sentence.split(" waits for room").next().unwrap_or_default().into()) {
                ui::say(format_args!("sandbox-e2e: {sentence}"));
            }
        }
        self.seen = waiting.into_iter().map(|(wait, _)| wait).collect();
        Ok(())
    }

    /// Whether any test has had to wait for room.
    pub fn has_waited(&self) -> bool {
        !self.told.is_empty()
    }

    /// Removes what the command has left behind the proxy. If the supervisor has gone, the final audit does.
    pub fn end(self, summary: &mut Summary) {
        // On a terminal the command has no process group of its own, so nothing has waited for a late writer.
        let read =
            |file| Deadline::after(TRAILING).retry("the JUnit file", || junit_input::read(file, self.began).map(Some));
        let cases = self.options.junit.as_deref().map(read).transpose();
        let cases = cases.unwrap_or_else(|error| {
            summary.errors.push(ui::describe(&error));
            None
        });
        let verdicts = Verdicts { command_passed: summary.command_status == Some(0), cases: cases.unwrap_or_default() };
        let leftovers_fail = self.options.leftovers == Leftovers::Fail;
        let Ok(findings) = self.lane.end_run(Ending { verdicts, leftovers_fail }) else { return };
        summary.sandboxes.leaked += findings.doubts.len() + if leftovers_fail { findings.leftovers.len() } else { 0 };
        if leftovers_fail { &mut summary.leaks } else { &mut summary.warnings }.extend(findings.leftovers);
        summary.leaks.extend(findings.doubts);
    }
}
