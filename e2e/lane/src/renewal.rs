//! Renewing the Lease of a run or of a lane, and stopping this process's work if that is lost.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use sandbox_e2e_host::interrupt::{self, Interrupted};
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::store::lease::Lease;
use sandbox_harness_core::util::deadline::{Deadline, brief};

const RENEWALS_PER_DURATION: u32 = 6;
/// A run stops after so many durations without a renewal. It may go on past the first: a sweep
/// releases the Lease before it removes anything, and the next renewal shows that.
const MOST_MISSED_DURATIONS: u32 = 3;

/// Renews until it is dropped.
pub struct Renewal(Option<(Sender<()>, JoinHandle<Lease>)>);

impl Renewal {
    pub fn of_run(cluster: Cluster, lease: Lease) -> Self {
        let lost = format!("it lost its Lease {}, so other runs may remove its sandboxes", lease.object.name);
        let longest_outage = lease.duration * MOST_MISSED_DURATIONS;
        Self::start(cluster, lease, longest_outage, lost)
    }

    /// An outage does not end a lane, because no sweep can judge the Lease meanwhile either.
    pub(crate) fn of_lane(cluster: Cluster, lease: Lease) -> Self {
        let lost = format!("the lane lost its Lease {}", lease.object.name);
        Self::start(cluster, lease, Duration::MAX, lost)
    }

    fn start(cluster: Cluster, mut lease: Lease, longest_outage: Duration, lost: String) -> Self {
        let (stop, stopped) = mpsc::channel();
        let keep_renewing = move || {
            let mut renewed = Instant::now();
            while stopped.recv_timeout(lease.duration / RENEWALS_PER_DURATION) == Err(RecvTimeoutError::Timeout) {
                let why = match lease.renew(&cluster.by(Deadline::after(lease.duration / 2))) {
                    Ok(fresh) if fresh.held => {
                        (lease, renewed) = (fresh, Instant::now());
                        continue;
                    }
                    Ok(_) => format!("a sweep saw no renewal for {}, as when a machine sleeps", brief(lease.duration)),
                    Err(error) if error.http_status() == Some(404) => {
                        "it was deleted, as by a sweep while this machine slept".into()
                    }
                    Err(error) if renewed.elapsed() > longest_outage => {
                        format!("for {} it {error}", brief(renewed.elapsed()))
                    }
                    Err(_) => continue,
                };
                interrupt::stop(Interrupted::Because(format!("{lost}: {why}")));
                break;
            }
            lease
        };
        Self(Some((stop, thread::spawn(keep_renewing))))
    }

    /// Stops, and returns the Lease as it was last seen. It waits for a renewal in flight, which would take the Lease's
    /// deletion for its loss.
    pub fn stop(&mut self) -> Option<Lease> {
        let (stop, thread) = self.0.take()?;
        drop(stop);
        thread.join().ok()
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        self.stop();
    }
}
