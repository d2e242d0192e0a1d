//! Whether a test may take over a sandbox that it did not create through the harness.

use std::time::{Duration, SystemTime};

use super::owners::{Owner, OwnerStatus};
use crate::model::names::RunId;

/// How long after it has stored a record a gateway may log the first line about it.
const LOG_LAG: Duration = Duration::from_millis(250);

/// A request to adopt a sandbox, which gives the test the right to delete it.
pub(crate) struct Adoption<'a> {
    pub(crate) name: &'a str,
    pub(crate) own_run: &'a RunId,
    pub(crate) owner: Owner,
    /// The run in the sandbox's claim label, if it has one.
    pub(crate) labelled_by: Option<RunId>,
    /// Whether the sandbox is known not to have existed when the test began.
    pub(crate) is_new: bool,
    /// Whether the test has said that it means to have an older sandbox.
    pub(crate) takes_over: bool,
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
        match (is_ours || self.is_new, *run_status, self.takes_over) {
(false, OwnerStatus::Unknown, _) => Some("may belong to a live run, and the Leases that would tell are forbidden; apply deploy/role.yaml".into()),
(false, _, false) => Some("was there before the test began, so it was left alone; to make it the test's to delete, call `take_over`".into()),
_ => None,
}
    }
}

/// When a sandbox was created. Its record has only the `second`, and a test can begin and create within one.
///
/// The first line of its log has milliseconds. One that is much later shows only that earlier lines are lost.
pub(crate) fn creation_time(second: SystemTime, first_logged: Option<SystemTime>) -> SystemTime {
    let end = second + Duration::from_secs(1);
    first_logged.filter(|at| (second..end + LOG_LAG).contains(at)).map_or(second, |at| at.min(end))
}

/// Whether a sandbox was `created`, by the cluster's clock, after the test `began`, by this machine's.
///
/// The cluster tells its time only in whole seconds: `cluster_now` was read during `asked`. Clocks
/// that agree that far are taken to agree exactly. Otherwise any doubt counts against the sandbox.
pub(crate) fn was_created_since(
    created: SystemTime,
    began: SystemTime,
    cluster_now: SystemTime,
    asked: std::ops::Range<SystemTime>,
) -> bool {
    let latest_now = cluster_now + Duration::from_secs(1);
    if cluster_now <= asked.end && asked.start < latest_now {
        return created >= began;
    }
    latest_now.duration_since(created).unwrap_or_default() <= asked.start.duration_since(began).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::owners::tests::{OLD_NAME, owner};
    use super::*;

    #[test]
    fn the_log_dates_a_create_at_the_very_end_of_a_second_too() {
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        let logged = [None, Some(6_900), Some(7_400), Some(8_020), Some(9_000)];
        assert_eq!(
            logged.map(|line| creation_time(at(7_000), line.map(at))),
            [7_000, 7_000, 7_400, 8_000, 7_000].map(at)
        );
    }

    #[test]
    fn an_older_sandbox_is_not_taken_for_new_because_clocks_differ() {
        let at = |millis: i64| SystemTime::UNIX_EPOCH + Duration::from_millis((10_000_000 + millis) as u64);
        // The test began at 500 ms, and asks for the time at 10.2 s.
        for (created, ahead, expected) in [
            (600, 0, true),
            (400, 0, false),
            (5_000, 3_600_000, true),
            (400, 3_600_000, false),
            (5_000, -3_600_000, true),
            (400, -3_600_000, false),
        ] {
            let is_new = was_created_since(at(created + ahead), at(500), at(10_000 + ahead), at(10_200)..at(10_210));
            assert_eq!(is_new, expected, "created at {created} ms, with the cluster {ahead} ms ahead");
        }
    }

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
            ("db", "adopt new", ""),
            (&b.new_name(), "adopt", ""),
            ("db", "adopt", "was there before the test began"),
            ("db", "adopt a:ledger=dead a:claim=kept label", "was there before the test began"),
            (&a.new_name(), "", "belongs to run aaaaaa"),
            (OLD_NAME, "a:lease=Live", "belongs to run aaaaaa, which is still alive"),
            ("db", "a:ledger=alive a:claim=name", "belongs to run aaaaaa (test unknown), which is still alive"),
            ("db", "a:lease=Live a:claim=kept", "belongs to run aaaaaa (test unknown), which is still alive"),
            ("db", "label", "has the claim label of run aaaaaa"),
            ("db", "forbidden new label", "has the claim label of run aaaaaa"),
            ("db", "forbidden", "may belong to a live run"),
        ] {
            let (labelled_by, is_new) = (facts.contains("label").then(|| a.clone()), facts.contains("new"));
            let adoption = Adoption {
                name,
                own_run: &b,
                owner: owner(name, facts),
                labelled_by,
                is_new,
                takes_over: !facts.contains("adopt"),
            };
            let objection = adoption.objection();
            assert_eq!(objection.is_some(), !expected.is_empty(), "{name} with {facts}: {objection:?}");
            assert!(objection.unwrap_or_default().starts_with(expected), "{name} with {facts}");
        }
    }
}
