//! Who is using a lane that is up. Neither `down` nor its idle time takes it from under them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use sandbox_harness_core::cleanup::backends::Backends;
use sandbox_harness_core::cleanup::runs::{Runs, owners};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::store::lease::Lease;
use sandbox_harness_core::store::ledger::LedgerContents;
use sandbox_harness_core::util::deadline::Deadline;

use crate::ClusterSource;
use crate::state::layout::admitted_by;
use crate::state::{LaneFolder, LaneRecord, in_cluster, is_private};
use crate::{GatewaySource, LaneHandle};
use sandbox_e2e_host::{presence, ui};

/// Lets a call that is under way end, or the watchdog of a test that has just ended.
const GRACE: Duration = Duration::from_secs(3);

const LOOK: Duration = Duration::from_secs(5);

/// Fails, and names them, if the lane has users.
pub fn refuse_if_used(record: &LaneRecord, environment: &Environment) -> Result<()> {
    // Without its private folder, nobody can reach it.
    if !is_private(&record.local.scratch) {
        return Ok(());
    }
    let find = || {
        let users = Users::of(&LaneHandle::for_teardown(record.clone(), None, environment.clone())?)?;
        let here = || anyhow::Ok(users.on_this_machine(&users.backends.ledgers.read_open(None)?));
        let is_quiet = Deadline::after(GRACE).ticks().any(|()| here().is_ok_and(|here| here.is_empty()));
        let elsewhere = if is_quiet { users.elsewhere(&BTreeSet::new())? } else { Vec::new() };
        anyhow::Ok([here()?, elsewhere].concat())
    };
    let force = "`sandbox-e2e down --force` takes it down all the same";
    let users = find().with_context(|| format!("could not tell who is using {} ({force})", record.describe()))?;
    ensure!(users.is_empty(), "{} is in use by:\n  {}\n  {force}", record.describe(), users.join("\n  "));
    Ok(())
}

/// The live runs that have attached to the gateway of a lane in a shared cluster. Those on this machine
/// count only if `with_local`: they reach the gateway through the lane's owner, and end with it.
pub fn other_runs(lane: &LaneHandle, with_local: bool) -> Result<Vec<String>> {
    if lane.is_disposable() {
        return Ok(Vec::new());
    }
    let users = Users::of(lane)?;
    let ledgers = &users.backends.ledgers;
    let local = if with_local { Default::default() } else { ledgers.running(&ledgers.read_open(None)?)? };
    users.elsewhere(&local.into_iter().chain([lane.run.clone()]).collect())
}

struct Users {
    record: LaneRecord,
    backends: Backends,
    cluster: Cluster,
}

impl Users {
    fn of(lane: &LaneHandle) -> Result<Self> {
        Ok(Self { record: lane.record(), backends: Backends::new(lane.settings()?)?, cluster: lane.cluster()? })
    }

    /// Runs, open sessions and test processes. One that is paused in a debugger still holds its ledger.
    fn on_this_machine(&self, ledgers: &[LedgerContents]) -> Vec<String> {
        let tests = ledgers.iter().filter(|ledger| ledger.locked).map(|ledger| {
            let claim = ledger.claims.iter().max_by_key(|claim| (claim.is_open(), claim.at));
            claim.map_or(format!("a test process of run {}", ledger.run), |claim| format!("test {}", claim.test))
        });
        presence::list(&self.record.local.users()).into_iter().chain(tests).collect()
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
    fn shared_namespaces(&self) -> impl Iterator<Item = &str> {
        self.record.namespaces().into_iter().filter(|_| self.record.plan.gateway != GatewaySource::Running)
    }

    fn is_other(&self, run: &RunId) -> bool {
        Some(run) != in_cluster::lease_id(&self.record)
    }
}

/// Follows the use of a lane for its holder, including use that begins and ends between two looks.
pub struct Activity {
    users: Users,
    last: Snapshot,
    changed: Instant,
}

#[derive(Default, PartialEq)]
struct Snapshot {
    last_run: Option<SystemTime>,
    last_session: Option<SystemTime>,
    /// The resource version of each Sandbox, and of each other run's Lease.
    versions: BTreeSet<String>,
    /// Changes whenever a test process starts or ends.
    ledgers: usize,
}

impl Activity {
    pub fn new(lane: &LaneHandle) -> Result<Self> {
        Ok(Self { users: Users::of(lane)?, last: Snapshot::default(), changed: Instant::now() })
    }

    /// Whether a sandbox that a test has kept would go with the lane before its time. If the cluster does not
    /// answer, the ledgers' word counts.
    pub fn would_lose_kept(&self) -> bool {
        let Users { record, backends, cluster } = &self.users;
        let look = || {
            let (cluster, ledgers) = (cluster.by(Deadline::after(LOOK)), &backends.ledgers);
            let runs = Runs::read(&cluster, &backends.settings.namespace)?;
            let owners = owners(Noun::Sandbox, ledgers, &ledgers.read_open(None)?, Some(&runs), None)?;
            let sandboxes = cluster.sandboxes(&Select::everywhere())?;
            let mut kept = sandboxes.iter().filter(|sandbox| owners.of(sandbox).status == OwnerStatus::Kept);
            // This machine's ledgers also know of other gateways' sandboxes.
            let is_its_own = |namespace: &str| {
                record.namespaces().contains(namespace)
                    || !matches!(record.plan.cluster, ClusterSource::Context(_))
                    || admitted_by(&cluster, namespace).is_ok_and(|gateway| gateway.as_ref() == Some(&record.namespace))
            };
            anyhow::Ok(kept.any(|sandbox| sandbox.namespace.as_deref().is_some_and(is_its_own)))
        };
        let has_kept = |ledger: &LedgerContents| ledger.claims.iter().any(|claim| claim.is_kept_at(SystemTime::now()));
        record.plan.gateway != GatewaySource::Running
            && look().unwrap_or_else(|_| backends.ledgers.read_open(None).unwrap_or_default().iter().any(has_kept))
    }

    /// Whether anything has used the lane since the last call. What cannot be read does not keep it up.
    pub fn has_happened(&mut self, folder: &LaneFolder) -> bool {
        let (users, cluster) = (&self.users, self.users.cluster.by(Deadline::after(LOOK)));
        let sandboxes = cluster.sandboxes(&Select::within(&users.backends.settings.namespace)).unwrap_or_default();
        let leases =
            users.shared_namespaces().flat_map(|namespace| Lease::list(&cluster, namespace).unwrap_or_default());
        let leases: Vec<_> = leases.filter(|lease| lease.held && users.is_other(&lease.run)).collect();
        let ledgers = users.backends.ledgers.read_all(None).unwrap_or_default();
        let objects = sandboxes.iter().chain(leases.iter().map(|lease| &lease.object));
        let now = Snapshot {
            last_run: folder.last_use(),
            last_session: users.record.local.users().metadata().and_then(|folder| folder.modified()).ok(),
            versions: objects.map(|object| object.resource_version.clone()).collect(),
            ledgers: ledgers.len(),
        };
        let has_changed = std::mem::replace(&mut self.last, now) != self.last;
        if has_changed {
            self.changed = Instant::now();
        }
        // A run is alive until its Lease has been seen unchanged for its whole duration.
        let has_live_run = leases.iter().any(|lease| self.changed.elapsed() < lease.duration.min(Lease::LONGEST));
        has_changed || has_live_run || folder.has_users() || !users.on_this_machine(&ledgers).is_empty()
    }
}
