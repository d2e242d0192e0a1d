//! The run's Lease, from its creation to its end.

use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::ui;
use sandbox_e2e_lane::renewal::Renewal;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::store::lease::Lease;

use crate::audit::FinalAudit;

/// `None` if the run could not create a Lease.
pub struct RunLease(Option<Renewal>);

impl RunLease {
    pub fn start(inventory: &Inventory, run: &RunId, duration: Duration) -> Result<Self> {
        let created = create(inventory.cluster(), &inventory.settings().namespace, run, duration)?;
        Ok(Self(created.map(|lease| Renewal::of_run(inventory.cluster().clone(), lease))))
    }

    /// Stops renewing, and leaves the Lease as `audit` sees fit.
    pub fn finish(self, audit: &FinalAudit<'_>, summary: &mut Summary) {
        let Some(lease) = self.0.and_then(|mut renewal| renewal.stop()) else { return };
        let failure = audit.close_lease(&lease).err().filter(|error| error.http_status() != Some(404));
        summary.warnings.extend(failure.map(|error| error.to_string()));
    }
}

/// `None` if the API server refuses. No answer is an error, because a Lease that was stored and is
/// never renewed would get the run swept.
fn create(cluster: &Cluster, namespace: &str, run: &RunId, duration: Duration) -> Result<Option<Lease>> {
    match Lease::create(cluster, namespace, run, duration) {
        Ok(lease) => Ok(Some(lease)),
        // The answer may have been lost. A Lease with this run's id can only be this run's.
        Err(error) if matches!(error.http_status(), None | Some(408 | 409 | 429 | 500..)) => {
            let stored =
                Lease::list(cluster, namespace).unwrap_or_default().into_iter().find(|lease| lease.run == *run);
            Ok(Some(stored.ok_or(error)?))
        }
        Err(error) => {
            ui::warn(format_args!(
                "this run has no Lease: {error}\n  if this machine vanishes, only `sandbox-e2e sweep --run {run}` \
                 removes its sandboxes"
            ));
            Ok(None)
        }
    }
}
