//! Renewing the run's Lease, and stopping the run if that is lost.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sandbox_harness::tooling::{Cluster, Deadline, Environment, Lease, RunId, brief};

use crate::interrupt::{self, Interrupted};
use crate::summary::Summary;
use crate::survey::{LONGEST_LEASE, Surveyor};
use crate::ui;

const RENEWALS_PER_DURATION: u32 = 6;

pub struct Heartbeat {
    cluster: Cluster,
    /// `None` if the run could not create a Lease.
    beating: Option<(Sender<()>, JoinHandle<Lease>)>,
}

pub fn duration(environment: &Environment) -> Result<Duration> {
    let duration = environment.duration("SANDBOX_E2E_LEASE_DURATION", Duration::from_secs(30))?;
    ensure!(
        (Duration::from_secs(1)..=LONGEST_LEASE).contains(&duration),
        "SANDBOX_E2E_LEASE_DURATION: it must be from 1s to 10m"
    );
    Ok(duration)
}

impl Heartbeat {
    pub fn start(surveyor: &Surveyor, run: &RunId) -> Result<Self> {
        let (cluster, settings) = (surveyor.cluster.clone(), &surveyor.site.settings);
        let created = Lease::create(&cluster, &settings.namespace, run, duration(&settings.environment)?).inspect_err(|error| {
            ui::warn(format_args!(
                "this run has no Lease: {error}\n  if this machine vanishes, only `sandbox-e2e sweep --run {run}` removes its sandboxes"
            ));
        });
        let beating = created.ok().map(|mut lease| {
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
        Ok(Self { cluster, beating })
    }

    /// Deletes the Lease if the run leaves nothing. Otherwise it stays, released, to tell the next
    /// sweep what is kept and what to try again.
    pub fn finish(self, leaves_nothing: bool, summary: &mut Summary) {
        let Some((stop, thread)) = self.beating else { return };
        drop(stop);
        let Ok(lease) = thread.join() else { return };
        let ended = match leaves_nothing {
            true => self.cluster.delete(&lease.object),
            false => lease.renew(&self.cluster).and_then(|fresh| fresh.release(&self.cluster)).map(drop),
        };
        summary
            .warnings
            .extend(ended.err().filter(|error| error.http_status() != Some(404)).map(|error| error.to_string()));
    }
}

/// An error is final. A failure that the next renewal may mend is not one.
fn renew(cluster: &Cluster, lease: &mut Lease, renewed: &mut Instant) -> Result<(), String> {
    match lease.renew(&cluster.by(Deadline::after(lease.duration / 2))) {
        Ok(fresh) if fresh.held => (*lease, *renewed) = (fresh, Instant::now()),
        Ok(_) => return Err(format!("a sweep saw no renewal for {}, as when a machine sleeps", brief(lease.duration))),
        Err(error) if error.http_status() == Some(404) => {
            return Err("it was deleted, as by a sweep while this machine slept".into());
        }
        Err(error) if renewed.elapsed() > lease.duration => {
            return Err(format!("for {} it {error}", brief(renewed.elapsed())));
        }
        Err(_) => {}
    }
    Ok(())
}
