//! `--known`: the findings of an earlier search, which fail nothing.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_report::findings::{Finding, read_versioned};
use sandbox_harness_core::model::faults::rules::SandboxState;
use serde::Deserialize;
use serde_json::Value;

use crate::case::Case;

#[derive(Clone, Default)]
pub struct KnownFindings(Vec<Known>);

#[derive(Clone)]
pub struct Known {
    pub id: String,
    /// `None` if the file gives none. Any state is then known.
    state: Option<SandboxState>,
    pub case: Option<Case>,
    pub is_of_users_test: bool,
    /// Whether it showed in some reruns only, so that a search may well miss it.
    pub is_race: bool,
}

impl KnownFindings {
    /// The findings in an earlier `findings.json`.
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            findings: Vec<Value>,
        }
        let File { findings } = read_versioned(path)?;
        let known = findings.iter().map(Known::read).collect::<Result<_>>();
        known.map(Self).with_context(|| format!("could not read {}", path.display()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Known> {
        self.0.iter()
    }

    /// Whether a finding with this id that has left `state` is known.
    pub(crate) fn lists(&self, id: &str, state: &SandboxState) -> bool {
        self.iter().any(|known| known.is(id, state))
    }

    /// The known id which says that `case` breaks `rule` and leaves `state`, or that its calls do with no fault.
    pub(crate) fn explaining(&self, case: &Case, rule: &str, state: &SandboxState) -> Option<String> {
        [case.id(rule), case.control().id(rule)].into_iter().find(|id| self.lists(id, state))
    }

    /// Whether any known id is one that `case` could yield.
    pub(crate) fn knows_of(&self, case: &Case) -> bool {
        self.iter().any(|known| known.id.starts_with(&case.id_prefix()))
    }
}

impl Known {
    fn read(entry: &Value) -> Result<Self> {
        let finding = Finding::deserialize(entry)?;
        ensure!(!finding.id.is_empty(), "a finding has no id");
        let case = Case::deserialize(&finding.case).ok();
        // An earlier release named a finding after its last call, which is not always the faulted one.
        let faulted = case.as_ref().filter(|case| case.fault() == finding.fault && !finding.rule.is_empty());
        Ok(Self {
            id: faulted.map_or(finding.id.clone(), |case| case.id(&finding.rule)),
            state: entry.get("state").map(|_| finding.state.clone()),
            is_of_users_test: finding.is_of_users_test(),
            is_race: finding.is_race(),
            case,
        })
    }

    pub fn is(&self, id: &str, state: &SandboxState) -> bool {
        let rule = id.rsplit('.').next().unwrap_or_default();
        self.id == id && self.state.as_ref().is_none_or(|known| known.essence(rule) == state.essence(rule))
    }
}

#[cfg(test)]
mod tests {
    use sandbox_harness_core::Phase;
    use serde_json::json;

    use super::*;

    fn left(phase: Phase, pod: &str) -> SandboxState {
        SandboxState { phase: Some(phase), resource: true, pod: Some(pod.into()), ..SandboxState::default() }
    }

    #[test]
    fn another_state_under_a_known_id_is_another_defect() {
        let (id, stopped) = ("start.late-watch.agrees", left(Phase::Stopped, "Running"));
        let known = Known::read(&json!({ "id": id, "state": stopped })).unwrap();
        assert!(known.is(id, &stopped) && known.is(id, &left(Phase::Stopped, "Pending")));
        assert!(!known.is(id, &left(Phase::Error, "Running")) && !known.is("stop.late-watch.agrees", &stopped));
    }

    #[test]
    fn any_state_is_known_if_the_file_gives_none_or_the_rule_is_about_events() {
        let entries = [json!({ "id": "a.b.agrees" }), json!({ "id": "a.b.no-fall-back", "state": {} })];
        for entry in entries {
            assert!(Known::read(&entry).unwrap().is(entry["id"].as_str().unwrap(), &left(Phase::Error, "Running")));
        }
    }

    #[test]
    fn a_finding_that_is_named_after_its_last_call_gets_the_id_of_its_faulted_one() {
        let fault = json!({ "fault": { "delay": "15s" }, "at": { "verb": "patch", "resource": "a", "nth": 1 } });
        let case = json!([{ "call": "create" }, { "call": "stop", "faults": [fault] }, { "call": "start" }]);
        let id = |fault| {
            let entry =
                json!({ "id": format!("start.{fault}.agrees"), "fault": fault, "rule": "agrees", "case": case });
            Known::read(&entry).unwrap().id
        };
        assert_eq!([id("delay"), id("none")], ["stop.delay.agrees", "start.none.agrees"]);
    }
}
