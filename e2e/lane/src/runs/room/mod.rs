//! Room is how many sandboxes a run may have at once: what the namespace's quotas and `--max-sandboxes` leave. Every
//! create of the run waits here for its turn.

mod queue;
mod quota;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sandbox_harness_core::attempt::proxied::TestScope;
use sandbox_harness_core::clients::cli::Cli;
use sandbox_harness_core::clients::kubernetes::Cluster;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::room::Wait;
use sandbox_harness_core::util::deadline::Deadline;
use sandbox_harness_core::util::threads::lock;

use self::queue::{Queue, Ticket};
use self::quota::{Limit, Quotas};

pub use self::queue::{Ask, Holder, Need};

/// How often the quotas are read while somebody waits, and how long it is believed that there are none.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const NO_QUOTA_HOLDS: Duration = Duration::from_secs(2);
/// How long a deadlock must last. The sandboxes of a test that has just been killed are about to go.
const DEADLOCK_GRACE: Duration = Duration::from_secs(1);

impl Holder {
    pub fn of_scope(scope: &Arc<TestScope>) -> Self {
        Self::Scope(Arc::as_ptr(scope).addr())
    }
}

pub struct Room {
    pub namespace: String,
    quotas: Option<Quotas>,
    max_sandboxes: Option<usize>,
    queue: Mutex<Queue>,
    changed: Condvar,
    /// The quotas' limits, and until when they count.
    reading: Mutex<(Vec<Limit>, Instant)>,
}

impl Room {
    pub fn new(settings: &Settings, max_sandboxes: Option<usize>) -> Result<Self> {
        let cli = Cli::new(settings)?;
        let quotas = Cluster::new(settings)?.map(|cluster| Quotas::new(cluster, &settings.namespace, cli));
        let (namespace, reading) = (settings.namespace.clone(), Mutex::new((Vec::new(), Instant::now())));
        Ok(Self { namespace, quotas, max_sandboxes, queue: Mutex::default(), changed: Condvar::new(), reading })
    }

    /// A user who may not read the quotas is limited by `--max-sandboxes` alone.
    fn limits(&self) -> Vec<Limit> {
        let mut reading = lock(&self.reading);
        if let Some(quotas) = self.quotas.as_ref().filter(|_| reading.1 <= Instant::now()) {
            let ours = lock(&self.queue).sandboxes();
            reading.0 = quotas.limits(&ours).unwrap_or_else(|_| reading.0.clone());
            reading.1 = Instant::now() + if reading.0.is_empty() { NO_QUOTA_HOLDS } else { LOOK_INTERVAL };
        }
        let by_flag =
            |most| Limit { now: most, ever: most, is_easing: false, description: format!("--max-sandboxes {most}") };
        reading.0.iter().cloned().chain(self.max_sandboxes.map(by_flag)).collect()
    }

    fn tightest(&self) -> Option<Limit> {
        self.limits().into_iter().min_by_key(|limit| limit.now)
    }

    /// `None` if nothing limits it.
    pub fn size(&self) -> Option<usize> {
        self.tightest().map(|limit| limit.now)
    }

    /// Waits for its turn, unless it `is_abandoned`. `must_wait` is called first if it has none at once and holds no room.
    pub fn take(
        &self,
        ask: Ask,
        patience: Duration,
        is_abandoned: impl Fn() -> bool,
        must_wait: impl FnOnce(),
    ) -> Result<Option<Wait>> {
        let (began, deadline, mut must_wait) = (Instant::now(), Deadline::after(patience), Some(must_wait));
        let ticket = scopeguard::guard(lock(&self.queue).enter(ask.clone()), |ticket| {
            self.change(|queue| queue.withdraw(ticket))
        });
        let (mut why, mut stuck_since) = (None, None);
        loop {
            let (limits, mut queue) = (self.limits(), lock(&self.queue));
            let tightest = limits.iter().min_by_key(|limit| limit.now);
            if !queue.waiting().contains_key(&ticket) || is_abandoned() {
                bail!("the test has stopped waiting for room");
            }
            if queue.grant(*ticket, tightest.map_or(usize::MAX, |limit| limit.now)) {
                drop(queue);
                return Ok(why.map(|why| Wait { waited: began.elapsed(), why }));
            }
            if let Some(tightest) = tightest {
                check_can_be_met(&queue, &ask, &limits)?;
                let is_stuck = !tightest.is_easing && queue.deadlocked(tightest.now) == Some(*ticket);
                stuck_since = stuck_since.or(Some(Instant::now())).filter(|_| is_stuck);
                if stuck_since.is_some_and(|since| since.elapsed() >= DEADLOCK_GRACE) {
                    bail!(deadlock(&queue, &ask, tightest));
                }
                if deadline.passed() {
                    bail!(deadline.missed(format!("room under {}", tightest.description)));
                }
                why = Some(tightest.description.clone());
                must_wait.take().filter(|_| queue.held_by(ask.holder) == 0).into_iter().for_each(|tell| tell());
            }
            drop(self.wait(queue));
        }
    }

    fn wait<'a>(&self, queue: MutexGuard<'a, Queue>) -> MutexGuard<'a, Queue> {
        self.changed.wait_timeout(queue, LOOK_INTERVAL).unwrap_or_else(PoisonError::into_inner).0
    }

    fn change(&self, change: impl FnOnce(&mut Queue)) {
        change(&mut lock(&self.queue));
        self.changed.notify_all();
    }

    /// The last reading took what is given back for the run's own, so no grant may rest on it.
    fn release(&self, change: impl FnOnce(&mut Queue)) {
        let mut reading = lock(&self.reading);
        if !reading.0.is_empty() {
            reading.1 = Instant::now();
        }
        self.change(change);
    }

    pub fn give(&self, holder: Option<Holder>, name: &str) {
        self.release(|queue| queue.give(holder, name));
    }

    pub fn leave(&self, holder: Holder) {
        self.release(|queue| queue.leave(holder));
    }

    pub fn rename(&self, holder: Holder, from: &str, to: &str) {
        self.change(|queue| queue.rename(holder, from, to));
    }

    /// Each test that is waiting, with a sentence that says for what.
    pub fn waiting(&self) -> Vec<(Ticket, String)> {
        let waiting = lock(&self.queue).waiting().clone();
        let Some(limit) = waiting.keys().next().and_then(|_| self.tightest()) else { return Vec::new() };
        let sentence = |ask: Ask| {
            format!("{} waits for room: {} leaves this run {}", ask.test, limit.description, sandboxes(limit.now))
        };
        waiting.into_iter().map(|(ticket, ask)| (ticket, sentence(ask))).collect()
    }
}

fn check_can_be_met(queue: &Queue, ask: &Ask, limits: &[Limit]) -> Result<()> {
    let needed = if ask.is_sequential { queue.total_for(ask) } else { 1 };
    match limits.iter().find(|limit| limit.ever < needed) {
        Some(Limit { ever, description, .. }) => {
            bail!(
                "{} needs {} at once, and {description} never has room for more than {ever}",
                ask.test,
                sandboxes(needed)
            )
        }
        None => Ok(()),
    }
}

fn deadlock(queue: &Queue, ask: &Ask, limit: &Limit) -> String {
    let needed = queue.total_for(ask);
    let remedy = match ask.holder {
        Holder::Session(_) => format!("take its room at once, with #[sandbox_harness::test(sandboxes = {needed})]"),
        Holder::Scope(_) => "run fewer tests at once".into(),
    };
    format!(
        "no room for another sandbox: {} leaves this run {}, and every test that has one is waiting for more\n  \
         {} fails so that the others can go on; {remedy}",
        limit.description,
        sandboxes(limit.now),
        ask.test
    )
}

fn sandboxes(count: usize) -> String {
    format!("{count} {}", if count == 1 { "sandbox" } else { "sandboxes" })
}
