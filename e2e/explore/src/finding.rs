//! Writing a broken rule up as a finding.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result};
use sandbox_e2e_host::ui;
use sandbox_e2e_report::findings::{FOLDER, FORMAT, Finding, Findings};
use sandbox_harness_core::model::faults::rules::{BrokenRule, RETURNS};
use sandbox_harness_core::model::timeline::{Verb, What};
use serde_json::json;

use crate::case::Case;
use crate::trial::Outcome;
use crate::{Explorer, Replay, regression};

/// How many of the gateway's log lines a finding keeps.
const MOST_LOG_LINES: usize = 60;

/// One broken rule, and the trial that shows it.
pub struct Evidence<'a> {
    pub case: &'a Case,
    pub outcome: &'a Outcome,
    pub broken: &'a BrokenRule,
    /// Whether the same calls were sound with no fault.
    pub needs_fault: bool,
}

impl Evidence<'_> {
    /// The case that its id is from.
    fn blamed(&self) -> Case {
        if self.needs_fault { self.case.clone() } else { self.case.control() }
    }

    fn title(&self) -> String {
        let mut faults = Vec::new();
        for (number, step) in (1..).zip(&self.case.steps).filter(|_| self.needs_fault) {
            faults.extend(step.faults.iter().map(|placed| match placed.at {
                Some(_) if self.case.steps.get(number).is_some_and(|next| next.meanwhile) => {
                    format!("{} in a {} that is still under way", placed.describe(step), step.call)
                }
                Some(_) if number < self.case.steps.len() => {
                    format!("{} in an earlier {}", placed.describe(step), step.call)
                }
                _ => placed.describe(step),
            }));
        }
        let cause = if faults.is_empty() { "With no fault".into() } else { format!("When {}", faults.join(" and ")) };
        let (operation, problem) = (self.case.operation(), &self.broken.problem);
        if self.broken.rule == RETURNS {
            return format!("{cause}, {problem}.");
        }
        let last = self.case.steps.last().and_then(|step| step.replica);
        let place = last.map(|replica| format!(" on replica {replica}")).unwrap_or_default();
        if self.needs_fault && self.case.placements().next().is_some_and(|placed| placed.at.is_none()) {
            return format!("{cause} after a {operation}, {problem}.");
        }
        let succeeded = self.outcome.history.events().iter().rev().find_map(|event| match event.what {
            What::Returned { verb, status, .. } if verb == operation => Some(status == Some(0)),
            _ => None,
        });
        let result = if succeeded == Some(true) { "succeeds, but" } else { "fails, and" };
        format!("{cause}, the {operation}{place} {result} {problem}.")
    }
}

impl Explorer {
    /// Lists a finding, which is unconfirmed if it has had no `tries`. Of several with one id and one state, that which
    /// showed most often stays, and then that with the fewest steps.
    pub(crate) fn record(&self, evidence: &Evidence, reproduced: usize, tries: usize) {
        let Evidence { outcome, broken, .. } = *evidence;
        let case = &evidence.case.as_run(&outcome.calls());
        let evidence = Evidence { case, ..*evidence };
        let id = evidence.blamed().id(&broken.rule);
        // The explorer's own looks are no part of the story.
        let is_told = |what: &What| {
            !matches!(what, What::Called { verb: Verb::Exec, .. } | What::Returned { verb: Verb::Exec, .. })
        };
        let mut finding = Finding {
            title: evidence.title(),
            operation: case.operation().to_string(),
            fault: evidence.blamed().fault(),
            rule: broken.rule.clone(),
            state: outcome.settled.state.clone(),
            watched: std::time::Duration::from_secs(outcome.settled.watched.as_secs()),
            mended_by_repeating: outcome.mended,
            reproduced,
            tries,
            known: self.options.known.lists(&id, &outcome.settled.state),
            replay: String::new(),
            steps: case.describe(),
            case: json!(case),
            test: match &case.test {
                Some(test) => test.name.clone(),
                None => {
                    let timeout = self.scheduler.timeouts().doubled().in_case(case.operation(), case);
                    let options = regression::Options {
                        settle: self.options.settle,
                        has_sessions: self.scheduler.probes.settings().has_sessions,
                        timeout: (broken.rule == RETURNS).then_some(timeout),
                    };
                    regression::source(&id, case, options)
                }
            },
            sandbox: outcome.sandbox.clone(),
            timeline: outcome.history.notable().filter(|event| is_told(&event.what)).cloned().collect(),
            log: outcome.log[outcome.log.len().saturating_sub(MOST_LOG_LINES)..].to_vec(),
            id: id.clone(),
        };
        self.update(|findings| {
            let rank = |found: &Finding| (found.tries > 0, found.reproduced, Reverse(found.steps.len()));
            let old = findings.findings.iter().chain(&findings.unconfirmed).find(|old| old.is_like(&finding));
            finding.replay = match old {
                Some(old) if rank(old) >= rank(&finding) => return,
                Some(old) => old.replay.clone(),
                None => unused_path(&self.options.folder, &id, findings),
            };
            findings.errors.extend(save_replay(finding.replay.as_ref(), &id, case).err().as_ref().map(ui::describe));
            findings.unconfirmed.retain(|old| !old.is_like(&finding));
            findings.findings.retain(|old| !old.is_like(&finding));
            let list = if tries > 0 { &mut findings.findings } else { &mut findings.unconfirmed };
            list.push(finding);
            // What is broken with no fault comes first.
            list.sort_by_cached_key(|found| (found.fault != "none", found.id.clone()));
        });
    }
}

/// The path for the replay of a new finding. The second with one id is `ID.2.json`.
fn unused_path(folder: &Path, id: &str, findings: &Findings) -> String {
    let path = |number: usize| {
        let name = if number == 1 { format!("{id}.json") } else { format!("{id}.{number}.json") };
        folder.join(FOLDER).join(name).to_string_lossy().into_owned()
    };
    let is_unused =
        |path: &String| findings.findings.iter().chain(&findings.unconfirmed).all(|old| old.replay != *path);
    (1..).map(path).find(is_unused).unwrap_or_default()
}

fn save_replay(path: &Path, id: &str, case: &Case) -> Result<()> {
    let replay = Replay { format: FORMAT, id: id.into(), case: case.clone(), test: case.test.clone() };
    let text = serde_json::to_string_pretty(&replay)? + "\n";
    let saved = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    saved.with_context(|| format!("could not write {}", path.display()))
}
