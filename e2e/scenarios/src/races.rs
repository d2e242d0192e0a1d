//! Provoking lifecycle races: overlapping creates, and many sandboxes looping stop and start.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::try_join_all;
use sandbox_harness::invariants::{self, Verdict};
use sandbox_harness::{Error, Fixture, Result, SandboxGuard};
use tokio::time::sleep;

/// After this many restarts a sandbox is replaced by a new one, so that creates keep overlapping.
const RESTARTS_PER_SANDBOX: usize = 3;
const LONGEST_PAUSE_MS: u64 = 400;
const LONGEST_OPERATION: Duration = Duration::from_secs(180);
const SHORTEST_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// How long a hunt runs, and with how many sandboxes.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Fixes every pause. The cluster's own timing is not repeatable.
    pub seed: u64,
    /// How many sandboxes loop at once.
    pub sandboxes: usize,
    /// Stops after this many rounds. A round is one stop and start of one sandbox.
    pub rounds: Option<u64>,
    /// Stops after this long.
    pub duration: Option<Duration>,
}

/// The result of a hunt.
#[derive(Debug)]
pub struct Hunt {
    /// The rounds that were completed.
    pub rounds: u64,
    /// What the timeline says about the built-in invariants.
    pub verdict: Verdict,
    /// Whether rejected attempts to suspend could be seen, through the interposer or an audit log.
    pub attempts_checked: bool,
}

impl fmt::Display for Hunt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds = format!("{} round{}", self.rounds, if self.rounds == 1 { "" } else { "s" });
        match &self.verdict {
            Verdict::Holds => write!(f, "not observed in {rounds}")?,
            Verdict::Violated(_) => write!(f, "found after {rounds}: {}", self.verdict)?,
            other => write!(f, "after {rounds}, {other}")?,
        }
        if !self.attempts_checked {
            write!(f, "\nrejected attempts to suspend were not checked: no audit log showed the sandboxes' requests")?;
            write!(f, " (SANDBOX_E2E_AUDIT_LOG, or --faults)")?;
        }
        Ok(())
    }
}

/// Hunts until the plan is done or an invariant is violated.
///
/// An operation that fails without violating any is an error, as it ends the hunt early.
pub async fn hunt(plan: Plan) -> Result<Hunt> {
    let fixture = Fixture::named(format!("races with seed {}", plan.seed)).await?;
    let budget = Budget { plan, began: Instant::now(), begun: Cell::new(0), completed: Cell::new(0) };
    let mut seeds = Rng::with_seed(plan.seed);
    let loops = try_join_all((0..plan.sandboxes).map(|_| churn(&fixture, &budget, seeds.fork())));
    let result = tokio::select! {
        result = loops => result.map(drop),
        () = await_violation(&fixture) => Ok(()),
    };

    let attempts_checked = fixture.timeline().has_attempts();
    let verdict = match fixture.assert(invariants::ALL) {
        Err(Error::Invariant(verdict)) => verdict,
        other => other.map(|()| Verdict::Holds)?,
    };
    let outcome = match (&verdict, result) {
        (Verdict::Violated(_), _) | (Verdict::Inconclusive(_), Ok(())) => Err(Error::Invariant(verdict.clone())),
        (_, result) => result,
    };
    match fixture.finish_with(outcome).await {
        Ok(()) | Err(Error::Invariant(_)) => Ok(Hunt { rounds: budget.completed.get(), verdict, attempts_checked }),
        Err(error) => Err(error),
    }
}

struct Budget {
    plan: Plan,
    began: Instant,
    begun: Cell<u64>,
    completed: Cell<u64>,
}

impl Budget {
    fn is_left(&self) -> bool {
        self.plan.rounds.is_none_or(|rounds| self.begun.get() < rounds)
            && self.plan.duration.is_none_or(|duration| self.began.elapsed() < duration)
    }
}

async fn churn(fixture: &Fixture, budget: &Budget, mut rng: Rng) -> Result<()> {
    let mut pause = || Duration::from_millis(rng.u64(..LONGEST_PAUSE_MS));
    while budget.is_left() {
        sleep(pause()).await;
        let sandbox = fixture.sandbox().timeout(LONGEST_OPERATION).create().await?;
        for _ in (0..RESTARTS_PER_SANDBOX).take_while(|_| budget.is_left()) {
            budget.begun.update(|rounds| rounds + 1);
            restart(&sandbox, pause(), pause()).await?;
            budget.completed.update(|rounds| rounds + 1);
        }
        sandbox.delete().await?;
    }
    Ok(())
}

/// Random pauses make each step meet the gateway's periodic reconciler at a different moment.
async fn restart(sandbox: &SandboxGuard, stopped_for: Duration, running_for: Duration) -> Result<()> {
    sandbox.stop().await?;
    sleep(stopped_for).await;
    sandbox.start().await?;
    sleep(running_for).await;
    sandbox.get().await.map(drop)
}

async fn await_violation(fixture: &Fixture) {
    loop {
        let began = Instant::now();
        if matches!(fixture.timeline().check(invariants::ALL), Verdict::Violated(_)) {
            return;
        }
        // The timeline grows, so the pause grows too: checking takes at most a twentieth of the time.
        sleep(SHORTEST_CHECK_INTERVAL.max(began.elapsed() * 20)).await;
    }
}
