//! Which runs are alive, judged by their Leases.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use crate::clients::kubernetes::Cluster;
use crate::model::claim::Claim;
use crate::model::item::Noun;
use crate::model::look::Unchecked;
use crate::model::names::RunId;
use crate::policy::owners::{OwnerStatus, Owners};
use crate::store::lease::Lease;
use crate::store::ledger::{LedgerContents, LedgerFolder};
use crate::util::deadline::Deadline;
use crate::{Error, Result};

/// The runs that have a Lease in one namespace.
pub struct Runs {
    cluster: Cluster,
    namespace: String,
    pub leases: BTreeMap<RunId, (Lease, OwnerStatus)>,
    /// Set if listing Leases is forbidden. Every run's status is then unknown.
    forbidden: Option<Error>,
}

impl Runs {
    /// Reads the Leases. A run that holds one is undecided until [`watch`](Self::watch) has seen more.
    pub fn read(cluster: &Cluster, namespace: &str) -> Result<Self> {
        let mut runs =
            Self { cluster: cluster.clone(), namespace: namespace.into(), leases: BTreeMap::new(), forbidden: None };
        runs.refresh().map(|()| runs)
    }

    /// Takes in new Leases and new claims, and keeps the status of every run that has one already.
    pub fn refresh(&mut self) -> Result<()> {
        for lease in self.list()? {
            match self.leases.get_mut(&lease.run) {
                Some((known, _)) => known.claims = lease.claims,
                None => {
                    let status = match lease.held {
                        _ if !lease.understood || lease.duration > Lease::LONGEST => OwnerStatus::UnreadableLease,
                        true => OwnerStatus::Undecided,
                        false => OwnerStatus::Dead,
                    };
                    self.leases.insert(lease.run.clone(), (lease, status));
                }
            }
        }
        Ok(())
    }

    fn list(&mut self) -> Result<Vec<Lease>> {
        match Lease::list(&self.cluster, &self.namespace) {
            Err(error) if error.is_forbidden() => {
                self.leases.values_mut().for_each(|(_, status)| *status = OwnerStatus::Unknown);
                self.forbidden = Some(error);
                Ok(Vec::new())
            }
            leases => leases,
        }
    }

    /// Notes in `unchecked` if the Leases could not be read.
    pub fn note_if_forbidden(&self, unchecked: &mut Unchecked) {
        self.forbidden.iter().for_each(|error| unchecked.add("the sandboxes' owners", error));
    }

    /// What its Lease says about `run`.
    pub fn status(&self, run: &RunId) -> OwnerStatus {
        let without_lease = if self.forbidden.is_some() { OwnerStatus::Unknown } else { OwnerStatus::NoLease };
        self.leases.get(run).map_or(without_lease, |(_, status)| *status)
    }

    /// Takes the Lease away from `run`, which then counts as dead. A run that was only asleep finds out
    /// when it wakes. If the Lease has changed since it was read, the run is alive and nothing happens.
    pub fn release(&mut self, run: &RunId) -> Result<()> {
        let Some((lease, status)) = self.leases.get_mut(run).filter(|(lease, _)| lease.held && lease.understood) else {
            return Ok(());
        };
        match lease.release(&self.cluster) {
            Ok(released) => (*lease, *status) = (released, OwnerStatus::Dead),
            Err(error) if matches!(error.http_status(), Some(404 | 409)) => *status = OwnerStatus::Live,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The runs that have this status.
    pub fn with_status(&self, wanted: OwnerStatus) -> impl Iterator<Item = &RunId> {
        self.leases.iter().filter(move |(_, (_, status))| *status == wanted).map(|(run, _)| run)
    }

    /// Watches the Leases for as long as any run that is `wanted` is undecided.
    ///
    /// Clocks differ, so no timestamp is read: a run is dead once its Lease has been seen unchanged
    /// for its whole duration.
    pub fn watch(&mut self, wanted: impl Fn(&RunId) -> bool) -> Result<()> {
        let mut since = Instant::now();
        for () in Deadline::after(Lease::LONGEST * 2).ticks() {
            if !self.with_status(OwnerStatus::Undecided).any(&wanted) {
                break;
            }
            let (asked, fresh) = (Instant::now(), self.list()?);
            // A slow answer may mean that the API server was away, and then no run could renew.
            if asked.elapsed() > Duration::from_secs(2) {
                since = Instant::now();
            }
            for (run, (first, status)) in
                self.leases.iter_mut().filter(|(_, (_, status))| *status == OwnerStatus::Undecided)
            {
                match fresh.iter().find(|lease| lease.run == *run) {
                    Some(lease) if lease.object.resource_version != first.object.resource_version => {
                        *status = if lease.held { OwnerStatus::Live } else { OwnerStatus::Dead };
                        first.clone_from(lease);
                    }
                    Some(_) if asked.saturating_duration_since(since) >= first.duration => *status = OwnerStatus::Dead,
                    Some(_) => {}
                    None => *status = OwnerStatus::NoLease,
                }
            }
        }
        Ok(())
    }
}

/// What the `open` ledgers and `runs` together say about who owns each thing of this kind. Without a
/// cluster there are no `runs`.
pub fn owners(
    noun: Noun,
    folder: &LedgerFolder,
    open: &[LedgerContents],
    runs: Option<&Runs>,
    own_run: Option<&RunId>,
) -> Result<Owners> {
    let of_this_kind = |claims: &[Claim]| claims.iter().filter(|claim| claim.noun() == Some(noun)).cloned().collect();
    let mut owners = Owners::at(SystemTime::now());
    owners.own_run = own_run.cloned();
    owners.running = folder.running(open)?;
    owners.leases_are_unreadable = runs.is_some_and(|runs| runs.forbidden.is_some());
    for ledger in open {
        owners.add_ledger(&ledger.run, of_this_kind(&ledger.claims), ledger.locked);
    }
    for (run, (lease, status)) in runs.iter().flat_map(|runs| &runs.leases) {
        owners.add_lease(run, of_this_kind(&lease.claims), *status);
    }
    Ok(owners)
}
