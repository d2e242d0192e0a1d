//! Who is using a lane that is up. Neither `down` nor its idle time takes it from under them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandbox_e2e_host::ui;
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::store::ledger::LedgerContents;
use sandbox_harness_core::util::deadline::Deadline;

use crate::orders::LaneOrder;
use crate::state::{LaneFolder, LaneRecord, in_cluster, is_private};
use crate::{Config, LaneHandle};

/// Lets a call that is under way end, or the watchdog of a test that has just ended.
const GRACE: Duration = Duration::from_secs(3);

/// Marks the lane as going down, or else fails and names its users.
pub fn stop_if_unused(folder: &LaneFolder, record: &LaneRecord, config: &Config) -> Result<()> {
    let find = || {
        // Without its private folder, nobody can reach it.
        if !is_private(&record.local.scratch) {
            return Ok(Vec::new());
        }
        let users = Users::of(&LaneHandle::for_teardown(record.clone(), None, config)?)?;
        let supervisor = record.connect().ok();
        let ask = |order| supervisor.as_ref().map_or(Ok(Vec::new()), |supervisor| supervisor.ask(&order));
        let here =
            || anyhow::Ok([ask(LaneOrder::Users)?, running_tests(&users.backends.ledgers.read_open(None)?)].concat());
        if !Deadline::after(GRACE).ticks().any(|()| here().is_ok_and(|here| here.is_empty())) {
            return here();
        }
        let elsewhere = users.elsewhere(&BTreeSet::new())?;
        if elsewhere.is_empty() { Ok(ask(LaneOrder::StopIfUnused)?) } else { Ok(elsewhere) }
    };
    let force = "`sandbox-e2e down --force` takes it down all the same";
    let users = find().with_context(|| format!("could not tell who is using {} ({force})", record.describe()))?;
    ensure!(users.is_empty(), "{} is in use by:\n  {}\n  {force}", record.describe(), users.join("\n  "));
    folder.mark_stopping()
}

/// The test processes that are alive on this machine. One that is paused in a debugger still holds its ledger.
pub fn running_tests(ledgers: &[LedgerContents]) -> Vec<String> {
    let describe = |ledger: &LedgerContents| {
        let claim = ledger.claims.iter().max_by_key(|claim| (claim.is_open(), claim.at));
        claim.map_or(format!("a test process of run {}", ledger.run), |claim| format!("test {}", claim.test))
    };
    ledgers.iter().filter(|ledger| ledger.locked).map(describe).collect()
}

/// The live runs that have attached to the gateway of a lane in a shared cluster. Those on this machine
/// count only if `with_local`: they reach the gateway through the lane's supervisor, and end with it.
pub fn other_runs(lane: &LaneHandle, with_local: bool) -> Result<Vec<String>> {
    if lane.is_disposable() {
        return Ok(Vec::new());
    }
    let users = Users::of(lane)?;
    let ledgers = &users.backends.ledgers;
    let local = if with_local { Default::default() } else { ledgers.running(&ledgers.read_open(None)?)? };
    users.elsewhere(&local.into_iter().chain([lane.run.clone()]).collect())
}

pub struct Users {
    pub record: LaneRecord,
    pub backends: Backends,
    pub cluster: Cluster,
}

impl Users {
    pub fn of(lane: &LaneHandle) -> Result<Self> {
        Ok(Self { record: lane.record(), backends: Backends::new(lane.settings())?, cluster: lane.cluster()? })
    }

    /// The runs that renew a Lease beside the gateway. On a cluster that does not answer, none can.
    fn elsewhere(&self, except: &BTreeSet<RunId>) -> Result<Vec<String>> {
        let (mut users, counts) = (Vec::new(), |run: &RunId| self.is_other(run) && !except.contains(run));
        for namespace in self.shared_namespaces().filter(|_| self.cluster.is_ready()) {
            let mut runs = Runs::read(&self.cluster, namespace)?;
            if runs.with_status(OwnerStatus::Undecided).any(counts) {
                ui::step("see whether other runs are alive", || Ok(runs.watch(counts)?))?;
            }
            let live = runs.with_status(OwnerStatus::Live).filter(|run| counts(run));
            users.extend(live.map(|run| format!("run {run}, which renews its Lease in namespace {namespace}")));
        }
        Ok(users)
    }

    /// Where other runs would lose their gateway with the lane. That of `attach` stays.
    pub fn shared_namespaces(&self) -> impl Iterator<Item = &str> {
        self.record.namespaces().into_iter().filter(|_| self.record.plan.owns_gateway())
    }

    pub fn is_other(&self, run: &RunId) -> bool {
        Some(run) != in_cluster::lease_id(&self.record)
    }
}
