//! The sweep: removing what dead runs have left, and nothing else.

use std::collections::HashSet;

use anyhow::Result;
use sandbox_harness::Record;
use sandbox_harness::tooling::cleanup::Cleaner;
use sandbox_harness::tooling::kubernetes::Object;
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::{Deadline, parallel};

use crate::run::survey::{Row, Runs, Sighting, Standing, Surveyor};
use crate::sys::ui;

pub const REMOVED: &str = "removed";
pub const FAILED: &str = "failed";
pub const SPARED: &str = "spared";
pub const WOULD_REMOVE: &str = "would remove";

pub struct Sweep<'a> {
    pub surveyor: &'a Surveyor,
    pub dry_run: bool,
    /// The one run to sweep, which then needs no Lease.
    pub only: Option<&'a RunId>,
}

impl Sweep<'_> {
    /// Acts on `runs`, once they have been decided, and says what became of each sandbox.
    pub fn run(&self, mut runs: Runs) -> Result<Vec<Row>> {
        let cluster = &self.surveyor.cluster;
        // Taking a Lease away first means that a run that was only asleep finds out when it wakes.
        for (lease, standing) in
            runs.0.values_mut().filter(|(lease, standing)| self.acts_on(&lease.run, *standing) && lease.held)
        {
            match lease.release(cluster) {
                Ok(released) => *lease = released,
                Err(error) if matches!(error.http_status(), Some(404 | 409)) => *standing = Standing::Live,
                Err(error) => return Err(error.into()),
            }
        }
        let mut resources = self.surveyor.resources()?;
        let bare = self.bare_records(&resources, &runs).inspect_err(|error| {
            ui::warn(format_args!("records without a resource were not swept: {error}"));
        });
        resources.extend(bare.iter().flatten().map(Object::standing_for));
        // Runs that began meanwhile, and claims that live ones have added.
        for (run, (lease, standing)) in self.surveyor.runs()?.0 {
            runs.0
                .entry(run)
                .and_modify(|(known, _)| known.claims.clone_from(&lease.claims))
                .or_insert((lease, standing));
        }
        let rows = parallel(&self.surveyor.attribute(resources, &runs)?, |found| self.handle(found));

        let unfinished: HashSet<_> = rows
            .iter()
            .filter(|row| row.verdict == FAILED || row.standing == Standing::Kept)
            .flat_map(|row| &row.run)
            .collect();
        for (lease, _) in runs.0.values().filter(|(lease, standing)| {
            bare.is_ok() && self.acts_on(&lease.run, *standing) && !unfinished.contains(&lease.run)
        }) {
            cluster.delete(&lease.object)?;
        }
        Ok(rows)
    }

    fn acts_on(&self, run: &RunId, standing: Standing) -> bool {
        !self.dry_run && standing == Standing::Dead && self.only.is_none_or(|only| only == run)
    }

    /// The records that have no resource in sight, as after a create that was cut short.
    fn bare_records(&self, resources: &[Object], runs: &Runs) -> sandbox_harness::Result<Vec<Record>> {
        let claimed = runs.0.values().flat_map(|(lease, _)| &lease.claims).map(|claim| claim.workspace.as_str());
        let mut records =
            self.surveyor.records(claimed.chain([self.surveyor.backends.settings.workspace.as_str()]).collect())?;
        let known: HashSet<_> = resources.iter().filter_map(Object::sandbox_id).collect();
        records.retain(|record| !known.contains(record.id.as_str()));
        Ok(records)
    }

    fn handle(&self, found: &Sighting) -> Row {
        let row = |verdict, why: Option<String>| {
            let row = Row::new(found, verdict);
            Row { why: why.unwrap_or(row.why.clone()), ..row }
        };
        let named = self.only.is_some() && self.only == found.run.as_ref();
        let why = match found.standing {
            Standing::Nobodys | Standing::Kept => return row(SPARED, None),
            _ if self.only.is_some() && !named => return row(SPARED, Some("--run names another run".into())),
            Standing::Dead => None,
            Standing::NoLease | Standing::Abandoned if named => Some("--run names its run".to_owned()),
            Standing::NoLease | Standing::Abandoned => {
                let run = found.run.as_ref().map(RunId::to_string).unwrap_or_default();
                return row(SPARED, Some(format!("its run has no Lease; if that is over, use `sweep --run {run}`")));
            }
            Standing::Live | Standing::Undecided | Standing::UnreadableLease => return row(SPARED, None),
        };
        match self.remove(found) {
            Ok(true) => row(if self.dry_run { WOULD_REMOVE } else { REMOVED }, why),
            Ok(false) => row(SPARED, Some("a run that is over claimed this name, but not this sandbox".into())),
            Err(error) => row(FAILED, Some(error.to_string())),
        }
    }

    /// Says whether the sandbox proved to be its run's.
    fn remove(&self, found: &Sighting) -> sandbox_harness::Result<bool> {
        let Some(mut claim) = found.removable() else { return Ok(false) };
        if claim.id.is_none() && self.surveyor.cli.clone()?.by(self.deadline()).record(&mut claim)?.is_none() {
            return Ok(false);
        }
        if self.dry_run {
            return Ok(true);
        }
        let result = Cleaner::without_ledger(&self.surveyor.backends, &self.surveyor.cli.clone()?)
            .remove(&mut claim, self.deadline());
        if claim.is_gone() { Ok(true) } else { result.map(|()| true) }
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.surveyor.backends.settings.delete_timeout)
    }
}
