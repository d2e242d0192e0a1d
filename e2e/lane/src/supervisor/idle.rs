//! Telling when a lane that is up has gone unused for long enough.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::cleanup::runs::owners;
use sandbox_harness_core::clients::kubernetes::Select;
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::policy::owners::OwnerStatus;
use sandbox_harness_core::store::lease::Lease;
use sandbox_harness_core::store::ledger::LedgerContents;
use sandbox_harness_core::util::deadline::Deadline;

use crate::presence::Presence;
use crate::state::layout::admitted_by;
use crate::users::{Users, running_tests};
use crate::{ClusterSource, LaneHandle};

const LOOK: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// Follows the use of a lane, including use that begins and ends between two looks.
pub struct Idleness {
    users: Users,
    presence: Presence,
    last: Snapshot,
    changed: Instant,
    last_use: Instant,
    last_look: Option<Instant>,
}

#[derive(Default, PartialEq)]
struct Snapshot {
    connections: u64,
    /// The resource version of each Sandbox, and of each other run's Lease.
    versions: BTreeSet<String>,
    /// Changes whenever a test process starts or ends.
    ledgers: usize,
}

impl Idleness {
    pub fn of(lane: &LaneHandle) -> Result<Self> {
        let (users, presence, now) = (Users::of(lane)?, lane.presence.clone(), Instant::now());
        Ok(Self { users, presence, last: Snapshot::default(), changed: now, last_use: now, last_look: None })
    }

    /// Whether the lane has gone unused for `idle`, and holds nothing that is kept. Most calls do not look.
    pub fn has_lasted(&mut self, idle: Duration) -> bool {
        if self.last_look.is_some_and(|at| at.elapsed() < (idle / 10).min(LONGEST_INTERVAL)) {
            return false;
        }
        if self.is_in_use() {
            self.last_use = Instant::now();
        }
        let has_lasted = self.last_use.elapsed() >= idle && !self.would_lose_kept();
        self.last_look = Some(Instant::now());
        has_lasted
    }

    /// Whether a sandbox that a test has kept would go with the lane before its time. If the cluster does not
    /// answer, the ledgers' word counts.
    fn would_lose_kept(&self) -> bool {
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
        record.plan.owns_gateway()
            && look().unwrap_or_else(|_| backends.ledgers.read_open(None).unwrap_or_default().iter().any(has_kept))
    }

    /// Whether anything has used the lane since the last call. What cannot be read does not keep it up.
    fn is_in_use(&mut self) -> bool {
        let (users, cluster) = (&self.users, self.users.cluster.by(Deadline::after(LOOK)));
        let sandboxes = cluster.sandboxes(&Select::within(&users.backends.settings.namespace)).unwrap_or_default();
        let leases =
            users.shared_namespaces().flat_map(|namespace| Lease::list(&cluster, namespace).unwrap_or_default());
        let leases: Vec<_> = leases.filter(|lease| lease.held && users.is_other(&lease.run)).collect();
        let ledgers = users.backends.ledgers.read_all(None).unwrap_or_default();
        let objects = sandboxes.iter().chain(leases.iter().map(|lease| &lease.object));
        let now = Snapshot {
            connections: self.presence.changes(),
            versions: objects.map(|object| object.resource_version.clone()).collect(),
            ledgers: ledgers.len(),
        };
        let has_changed = std::mem::replace(&mut self.last, now) != self.last;
        if has_changed {
            self.changed = Instant::now();
        }
        // A run is alive until its Lease has been seen unchanged for its whole duration.
        let has_live_run = leases.iter().any(|lease| self.changed.elapsed() < lease.duration.min(Lease::LONGEST));
        has_changed || has_live_run || !self.presence.list().is_empty() || !running_tests(&ledgers).is_empty()
    }
}
