//! Renewing the run's Lease, and stopping the run if that is lost.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_e2e_host::ui;
use sandbox_e2e_report::summary::Summary;
use sandbox_harness_core::cleanup::inventory::Inventory;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::store::lease::Lease;
use sandbox_harness_core::util::deadline::{Deadline, brief};

use crate::audit::FinalAudit;

const RENEWALS_PER_DURATION: u32 = 6;

/// The run stops after so many durations without a renewal. It may go on past the first: a sweep
/// releases the Lease before it removes anything, and the next renewal shows that.
const MOST_MISSED_DURATIONS: u32 = 3;

pub struct Heartbeat {
    /// `None` if the run could not create a Lease.
    beating: Option<(Sender<()>, JoinHandle<Lease>)>,
}

impl Heartbeat {
    pub fn start(inventory: &Inventory, run: &RunId) -> Result<Self> {
        let (cluster, settings) = (inventory.cluster(), inventory.settings());
        let created = create(cluster, &settings.namespace, run, Lease::configured_duration(&settings.environment)?)?;
        let beating = created.map(|mut lease| {
            let (cluster, (stop, stopped)) = (cluster.clone(), mpsc::channel());
            let beat = move || {
                let mut renewed = Instant::now();
                while stopped.recv_timeout(lease.duration / RENEWALS_PER_DURATION) == Err(RecvTimeoutError::Timeout) {
                    if let Err(why) = renew(&cluster, &mut lease, &mut renewed) {
                        let why = format!(
                            "it lost its Lease {}, so other runs may remove its sandboxes: {why}",
                            lease.object.name
                        );
                        interrupt::stop(Interrupted::Because(why));
                        break;
                    }
                }
                lease
            };
            (stop, thread::spawn(beat))
        });
        Ok(Self { beating })
    }

    /// Stops renewing, and leaves the Lease as `audit` sees fit.
    pub fn finish(self, audit: &FinalAudit<'_>, summary: &mut Summary) {
        let Some((stop, thread)) = self.beating else { return };
        drop(stop);
        let Ok(lease) = thread.join() else { return };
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

/// Fails only if the run must stop, and not for a failure that the next renewal may mend.
fn renew(cluster: &Cluster, lease: &mut Lease, renewed: &mut Instant) -> Result<(), String> {
    match lease.renew(&cluster.by(Deadline::after(lease.duration / 2))) {
        Ok(fresh) if fresh.held => (*lease, *renewed) = (fresh, Instant::now()),
        Ok(_) => return Err(format!("a sweep saw no renewal for {}, as when a machine sleeps", brief(lease.duration))),
        Err(error) if error.http_status() == Some(404) => {
            return Err("it was deleted, as by a sweep while this machine slept".into());
        }
        Err(error) if renewed.elapsed() > lease.duration * MOST_MISSED_DURATIONS => {
            return Err(format!("for {} it {error}", brief(renewed.elapsed())));
        }
        Err(_) => {}
    }
    Ok(())
}
