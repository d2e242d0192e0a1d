//! Writing a broken rule up as a finding.

use anyhow::{Context, Result};
use sandbox_e2e_host::ui;
use sandbox_e2e_report::findings::{FORMAT, Finding};
use sandbox_harness_core::model::faults::rules::BrokenRule;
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
    fn fault(&self) -> String {
        if self.needs_fault { self.case.fault() } else { self.case.control().fault() }
    }

    fn title(&self) -> String {
        let mut faults = Vec::new();
        for (number, step) in (1..).zip(&self.case.steps).filter(|_| self.needs_fault) {
            faults.extend(step.faults.iter().map(|placed| match placed.at {
                Some(_) if number < self.case.steps.len() => {
                    format!("{} in an earlier {}", placed.describe(step), step.call)
                }
                _ => placed.describe(step),
            }));
        }
        let cause = if faults.is_empty() { "With no fault".into() } else { format!("When {}", faults.join(" and ")) };
        let (operation, problem) = (self.case.operation(), &self.broken.problem);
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
    /// Lists a finding, or an unconfirmed one. Of several with one id, that with the fewest steps stays.
    pub(crate) fn record(&self, evidence: &Evidence, reproduced: usize, tries: usize, is_finding: bool) {
        let Evidence { case, outcome, broken, .. } = *evidence;
        let id = format!("{}.{}.{}", case.operation(), evidence.fault(), broken.rule);
        let replay = self.options.folder.join("findings").join(format!("{id}.json"));
        // The explorer's own looks are no part of the story.
        let is_told = |what: &What| {
            !matches!(what, What::Called { verb: Verb::Exec, .. } | What::Returned { verb: Verb::Exec, .. })
        };
        let finding = Finding {
            title: evidence.title(),
            operation: case.operation().to_string(),
            fault: evidence.fault(),
            rule: broken.rule.clone(),
            state: outcome.settled.state.clone(),
            watched: std::time::Duration::from_secs(outcome.settled.watched.as_secs()),
            mended_by_repeating: outcome.mended,
            reproduced,
            tries,
            known: self.options.known.iter().any(|known| known.id == id),
            replay: replay.to_string_lossy().into(),
            steps: case.describe(),
            case: json!(case),
            test: match &case.test {
                Some(test) => test.name.clone(),
                None => {
                    regression::source(&id, case, self.options.settle, self.scheduler.probes.settings().has_sessions)
                }
            },
            sandbox: outcome.sandbox.clone(),
            timeline: outcome.history.notable().filter(|event| is_told(&event.what)).cloned().collect(),
            log: outcome.log[outcome.log.len().saturating_sub(MOST_LOG_LINES)..].to_vec(),
            id: id.clone(),
        };
        self.update(|findings| {
            let is_better = |old: &Finding| {
                (old.tries > 0, old.reproduced, finding.steps.len()) < (tries > 0, reproduced, old.steps.len())
            };
            let outranked = !is_finding && findings.findings.iter().any(|old| old.id == id);
            let list = if is_finding { &findings.findings } else { &findings.unconfirmed };
            if outranked || list.iter().any(|old| old.id == id && !is_better(old)) {
                return;
            }
            findings.errors.extend(save_replay(&replay, &id, case).err().as_ref().map(ui::describe));
            findings.unconfirmed.retain(|old| old.id != id);
            findings.findings.retain(|old| old.id != id);
            let list = if is_finding { &mut findings.findings } else { &mut findings.unconfirmed };
            list.insert(list.partition_point(|old| old.id < id), finding);
        });
    }
}

fn save_replay(path: &std::path::Path, id: &str, case: &Case) -> Result<()> {
    let replay = Replay { format: FORMAT, id: id.into(), case: case.clone(), test: case.test.clone() };
    let text = serde_json::to_string_pretty(&replay)? + "\n";
    let saved = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    saved.with_context(|| format!("could not write {}", path.display()))
}
