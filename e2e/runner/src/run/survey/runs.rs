//! Which runs are alive, by their Leases.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use sandbox_harness::tooling::store::{Lease, RunId};
use sandbox_harness::tooling::util::Deadline;

use super::{Standing, Surveyor};

/// The other runs, as far as their Leases tell.
#[derive(Default)]
pub struct Runs(pub BTreeMap<RunId, (Lease, Standing)>);

impl Surveyor {
    /// The Leases, with no judgement yet of those that are held.
    pub fn runs(&self) -> Result<Runs> {
        let leases = Lease::visible(&self.cluster, &self.backends.settings.namespace)?;
        let judge = |lease: Lease| {
            let standing = match lease.held {
                _ if !lease.understood || lease.duration > Lease::LONGEST => Standing::UnreadableLease,
                true => Standing::Undecided,
                false => Standing::Dead,
            };
            (lease.run.clone(), (lease, standing))
        };
        Ok(Runs(leases.into_iter().map(judge).collect()))
    }

    /// Watches the Leases of undecided runs for as long as `wanted` says so of any.
    ///
    /// Clocks differ, so no timestamp is read: a run is dead once its Lease has been seen unchanged
    /// for its whole duration.
    pub fn decide(&self, runs: &mut Runs, wanted: impl Fn(&RunId) -> bool) -> Result<()> {
        let since = Instant::now();
        for () in Deadline::after(Lease::LONGEST * 2).ticks() {
            let mut undecided: Vec<_> =
                runs.0.iter_mut().filter(|(_, (_, standing))| *standing == Standing::Undecided).collect();
            undecided.retain(|(run, _)| Some(*run) != self.backends.settings.leased_run.as_ref());
            if !undecided.iter().any(|(run, _)| wanted(run)) {
                break;
            }
            let (watched, mut now) = (since.elapsed(), self.runs()?.0);
            for (run, (first, standing)) in undecided {
                match now.remove(run) {
                    Some((lease, _)) if lease.object.resource_version != first.object.resource_version => {
                        *standing = if lease.held { Standing::Live } else { Standing::Dead };
                        *first = lease;
                    }
                    Some(_) if watched >= first.duration => *standing = Standing::Dead,
                    Some(_) => {}
                    None => *standing = Standing::NoLease,
                }
            }
        }
        Ok(())
    }
}
