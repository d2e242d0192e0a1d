//! Whether a test may take over a sandbox that it did not create through the harness.

use super::ownership::{Owner, OwnerStatus};
use crate::model::names::RunId;

/// A request to adopt a sandbox, which gives the test the right to delete it.
pub(crate) struct Adoption<'a> {
    pub(crate) name: &'a str,
    pub(crate) own_run: &'a RunId,
    pub(crate) owner: Owner,
    /// The run in the sandbox's claim label, if it has one.
    pub(crate) labelled_by: Option<RunId>,
    /// Whether the sandbox is known not to have existed when the test began.
    pub(crate) is_new: bool,
}

impl Adoption<'_> {
    /// Why the test may not have it, in words that follow "sandbox NAME".
    pub(crate) fn objection(&self) -> Option<String> {
        let Owner { run, claim, run_status, .. } = &self.owner;
        let is_other = |run: &&RunId| *run != self.own_run;
        if let Some(run) = RunId::of(self.name).as_ref().filter(is_other) {
            return Some(format!("belongs to run {run}"));
        }
        if let Some(run) = run.as_ref().filter(is_other).filter(|_| run_status.seems_alive()) {
            let test = claim.as_ref().map(|claim| format!(" (test {})", claim.test)).unwrap_or_default();
            return Some(format!("belongs to run {run}{test}, which is still alive"));
        }
        let owner_has_ended = claim.is_some() && *run_status != OwnerStatus::Unknown;
        if let Some(run) = self.labelled_by.as_ref().filter(is_other).filter(|_| !owner_has_ended) {
            return Some(format!("has the claim label of run {run}, which may be alive on another machine"));
        }
        let is_ours = run.as_ref() == Some(self.own_run);
        (*run_status == OwnerStatus::Unknown && !is_ours && !self.is_new).then(|| {
            "may belong to a live run, and the Leases that would tell are forbidden; apply deploy/role.yaml".into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::ownership::tests::{OLD_NAME, owner};
    use super::*;

    #[test]
    fn only_a_sandbox_that_no_other_live_run_can_own_is_adopted() {
        let [a, b]: [RunId; 2] = ["aaaaaa", "bbbbbb"].map(|run| run.parse().unwrap());
        for (name, facts, expected) in [
            ("db", "", ""),
            ("e2e-upload-symlinks", "", ""),
            (&b.new_name(), "", ""),
            ("db", "b:ledger=alive b:claim=kept", ""),
            ("db", "a:ledger=dead a:claim=kept label", ""),
            ("db", "a:lease=Dead a:claim=id label", ""),
            ("db", "forbidden new", ""),
            (&a.new_name(), "", "belongs to run aaaaaa"),
            (OLD_NAME, "a:lease=Live", "belongs to run aaaaaa, which is still alive"),
            ("db", "a:ledger=alive a:claim=name", "belongs to run aaaaaa (test unknown), which is still alive"),
            ("db", "a:lease=Live a:claim=kept", "belongs to run aaaaaa (test unknown), which is still alive"),
            ("db", "label", "has the claim label of run aaaaaa"),
            ("db", "forbidden new label", "has the claim label of run aaaaaa"),
            ("db", "forbidden", "may belong to a live run"),
        ] {
            let (labelled_by, is_new) = (facts.contains("label").then(|| a.clone()), facts.contains("new"));
            let objection = Adoption { name, own_run: &b, owner: owner(name, facts), labelled_by, is_new }.objection();
            assert_eq!(objection.is_some(), !expected.is_empty(), "{name} with {facts}: {objection:?}");
            assert!(objection.unwrap_or_default().starts_with(expected), "{name} with {facts}");
        }
    }
}
