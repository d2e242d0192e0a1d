//! Faults in ordinary tests: lose one of the gateway's requests, kill its caller, evict a Pod, or restart it.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use sandbox_harness::faults::{Fault, Point};
//! use sandbox_harness::timeline::Verb;
//!
//! # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
//! let (faults, sandbox) = (fixture.faults(), fixture.sandbox().create().await?);
//! faults.place(&sandbox, Fault::Conflict, Point::request("delete", "sandboxes")).await?;
//! faults.call(&sandbox, Verb::Delete).await?;
//! faults.assert_settles(&sandbox, Duration::from_secs(125)).await
//! # }
//! ```
//!
//! Placing a fault needs `sandbox-e2e run --faults`. A restart or a cut session needs any lane but `attach`, a
//! rollout one that installs the chart, and an eviction only a cluster.

use std::sync::Arc;
use std::time::Duration;

use sandbox_harness_core::attempt::context::TestContext;
use sandbox_harness_core::attempt::faults::probe::Probe;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::gateway::Replicas;
use sandbox_harness_core::model::faults::exploring::Report;
use sandbox_harness_core::model::faults::protocol::{
    CONTROL_VARIABLE, INSTALLED_FILE, OWN_GATEWAY_FILE, Order, UPGRADE_FILE,
};
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::warn;

use crate::{Error, Fixture, Result, SandboxGuard};

pub use sandbox_harness_core::model::faults::{Fault, Point};

/// How long after a call a request that the gateway makes in the background may still reach its fault.
const LONGEST_WAIT_FOR_STRIKE: Duration = Duration::from_secs(5);

/// Whether this process runs on a lane that can restart its gateway. It contacts nothing, so it can
/// decide a skip while tests are listed.
pub fn can_restart_gateway() -> bool {
    lane_has(OWN_GATEWAY_FILE)
}

/// Likewise for [`Faults::roll_gateway`].
pub fn can_roll_gateway() -> bool {
    lane_has(INSTALLED_FILE)
}

/// Likewise for [`Faults::upgrade_gateway`].
pub fn can_upgrade_gateway() -> bool {
    lane_has(UPGRADE_FILE)
}

/// How many replicas the lane's gateway has: 1, unless it was started with `--replicas`. This contacts nothing either.
pub fn replicas() -> usize {
    Replicas::read(&Environment::default()).count()
}

fn lane_has(file: &str) -> bool {
    Environment::default().path(CONTROL_VARIABLE).is_some_and(|folder| folder.join(file).exists())
}

/// Disturbs one test's sandboxes. Get it from [`Fixture::faults`].
///
/// A fault ends when it is lifted, when its sandbox's guard is dropped, or when the test or its
/// process ends, whichever comes first.
#[derive(Clone)]
pub struct Faults {
    context: Arc<TestContext>,
}

impl Fixture {
    /// Places faults, evicts Pods and restarts the gateway. See [`faults`](crate::faults).
    pub fn faults(&self) -> Faults {
        self.attempt.context().tell_explorer(&Report::Disturbing);
        Faults { context: Arc::clone(self.attempt.context()) }
    }
}

impl Faults {
    /// Places `fault` at `point` of this sandbox. For a fault in a create, [`Fixture::reserve`] the
    /// sandbox first and create it with [`call`](Self::call).
    ///
    /// A fault that [affects others](Fault::affects_others), or is in a [pass](Point::pass), first waits as a
    /// [restart](Self::restart_gateway) does. No other test then begins until this one ends.
    pub async fn place(&self, sandbox: &SandboxGuard, fault: Fault, point: Point) -> Result<()> {
        fault.check(&point).map_err(Error::Invalid)?;
        self.with_probe(sandbox, move |probe| {
            let context = probe.sandbox.context();
            context.lane().ask::<()>(&Order::CheckInterposer)?;
            if fault.affects_others() || point.is_pass() {
                context.lane().be_alone()?;
            }
            // Otherwise the last events of the previous call could count towards the point.
            probe.await_controller();
            probe.place(fault, point, false)
        })
        .await
    }

    /// Runs `openshell sandbox create`, `stop`, `start` or `delete` once, and says whether it succeeded.
    ///
    /// A call may fail under a fault, so that is no error. Unlike [`SandboxGuard::delete`], this
    /// neither retries nor removes what the gateway leaves.
    pub async fn call(&self, sandbox: &SandboxGuard, verb: Verb) -> Result<bool> {
        let timeout = self.context.settings().operation_timeout;
        self.with_probe(sandbox, move |probe| Ok(probe.call(verb, timeout)?.is_ok())).await
    }

    /// Like [`call`](Self::call), on this replica of the gateway.
    pub async fn call_on(&self, replica: usize, sandbox: &SandboxGuard, verb: Verb) -> Result<bool> {
        let timeout = self.context.settings().operation_timeout;
        self.with_probe(sandbox, move |probe| Ok(probe.call_on(Some(replica), verb, timeout)?.is_ok())).await
    }

    /// Writes a file in the sandbox, which [`assert_settles`](Self::assert_settles) expects to find. It
    /// fails where sandboxes [have no sessions](crate::scenario::has_sessions).
    pub async fn write_file(&self, sandbox: &SandboxGuard) -> Result<()> {
        self.with_probe(sandbox, |probe| probe.write_file()).await
    }

    /// Waits for the gateway's next request about this sandbox, and says whether one came within
    /// `limit`. With no call under way, that is the gateway's periodic pass.
    ///
    /// What a long [delay](Fault::Delay) leaves can depend on whether such a pass falls into it. One
    /// that is placed next has a whole period to itself.
    pub async fn await_resync(&self, sandbox: &SandboxGuard, limit: Duration) -> Result<bool> {
        self.with_probe(sandbox, move |probe| {
            probe.sandbox.context().lane().ask::<()>(&Order::CheckInterposer)?;
            probe.await_controller();
            probe.await_resync(limit)
        })
        .await
    }

    /// Waits until the gateway's next periodic pass has listed the Sandboxes and had two seconds to act. It
    /// fails if none comes within `limit`. While a fault holds a call, that puts a pass in the middle of it.
    pub async fn await_pass(&self, limit: Duration) -> Result<()> {
        let (context, deadline) = (Arc::clone(&self.context), Deadline::after(limit));
        let has_come = self.context.step(move |cancel| context.lane().await_pass(limit, &cancel)).await?;
        if has_come { Ok(()) } else { Err(deadline.missed("the gateway's next pass").into()) }
    }

    /// Waits until each of the sandbox's faults has struck, and fails if one has not within `limit`, unless its
    /// point is [optional](Point::if_reached).
    ///
    /// After a [late reply](Fault::LateReply) in a [pass](Point::pass), the next call makes that reply stale.
    pub async fn await_strike(&self, sandbox: &SandboxGuard, limit: Duration) -> Result<()> {
        self.with_probe(sandbox, move |probe| check_struck(&probe, limit).map(drop)).await
    }

    /// Waits, for half a minute at most, until the cluster has finished with the last call. The gateway
    /// answers before that.
    pub async fn await_cluster(&self, sandbox: &SandboxGuard) -> Result<()> {
        self.with_probe(sandbox, |probe| {
            probe.await_controller();
            Ok(())
        })
        .await
    }

    /// Ends the sandbox's faults. It fails if one never struck, as the test would then prove nothing. At an
    /// [optional](Point::if_reached) point, that is only a warning.
    pub async fn lift(&self, sandbox: &SandboxGuard) -> Result<()> {
        self.with_probe(sandbox, |probe| {
            let struck = check_struck(&probe, LONGEST_WAIT_FOR_STRIKE);
            for point in probe.lift().and(struck)? {
                warn(format_args!("the gateway never came to {point}, so the fault there did not strike"));
            }
            // One of them may have killed the gateway.
            probe.sandbox.context().await_gateway()
        })
        .await
    }

    /// [Lifts](Self::lift) the sandbox's faults, and checks it by the rules of `sandbox-e2e explore`.
    ///
    /// It returns as soon as they hold, and fails once a wrong state has lasted for `patience`.
    pub async fn assert_settles(&self, sandbox: &SandboxGuard, patience: Duration) -> Result<()> {
        self.lift(sandbox).await?;
        self.with_probe(sandbox, move |probe| {
            let settled = probe.settle(patience)?;
            let Some(broken) = settled.broken.first() else { return Ok(()) };
            Err(Error::Failed(format!(
                "sandbox {} breaks the rule {}: {}\n  {}, unchanged for {}\n{}",
                probe.sandbox.name,
                broken.rule,
                broken.problem,
                settled.state,
                brief(settled.watched),
                probe.history().to_string().trim_end()
            )))
        })
        .await
    }

    /// Evicts the sandbox's Pods, as a node drain does, and waits until they are gone.
    pub async fn evict(&self, sandbox: &SandboxGuard) -> Result<()> {
        let deadline = Deadline::after(self.context.settings().operation_timeout);
        self.with_probe(sandbox, move |probe| {
            let pods = probe.evict()?;
            if pods.is_empty() {
                return Err(Error::Invalid(format!("sandbox {} has no Pod to evict", probe.sandbox.name)));
            }
            match probe.sandbox.context().cluster()?.await_gone(pods, deadline)?.first() {
                Some(pod) => Err(deadline.missed(format!("the evicted {pod} to go")).into()),
                None => Ok(()),
            }
        })
        .await
    }

    /// Breaks the connections of the sandbox's supervisor to the gateway, as a load balancer's restart does. The
    /// supervisor connects again by itself.
    ///
    /// On a real gateway this runs `ss --kill` in the sandbox's Pod. It fails if the Pod has no `ss`, or may not
    /// close its own sockets that way.
    pub async fn cut_session(&self, sandbox: &SandboxGuard) -> Result<()> {
        self.with_probe(sandbox, |probe| probe.cut_session()).await
    }

    /// Kills the gateway, and waits until it answers again. Its sandboxes may reconnect later.
    ///
    /// It first waits, for at most `SANDBOX_E2E_OPERATION_TIMEOUT`, until the lane's other tests
    /// have ended or are waiting here too. New tests wait for the restart, and tests that wait for one
    /// at the same time share it.
    pub async fn restart_gateway(&self) -> Result<()> {
        let context = Arc::clone(&self.context);
        self.context.step(move |_| context.restart_gateway_alone(None)).await
    }

    /// Like [`restart_gateway`](Self::restart_gateway), for one replica. The Pod that takes its place gets its number.
    pub async fn kill_replica(&self, replica: usize) -> Result<()> {
        let context = Arc::clone(&self.context);
        self.context.step(move |_| context.restart_gateway_alone(Some(replica))).await
    }

    /// Runs `helm upgrade` with these `values`, as YAML, on top of the lane's, and waits until every Pod of the
    /// gateway has been replaced.
    ///
    /// It first waits as a [restart](Self::restart_gateway) does. However the test ends, the release is rolled
    /// back before another test begins. Values that would move the sandboxes, the database or the client's
    /// certificate are refused, and so are those that replace no Pod.
    pub async fn roll_gateway(&self, values: impl Into<String>) -> Result<()> {
        let (context, order) = (Arc::clone(&self.context), Order::Roll(values.into()));
        self.context.step(move |_| context.roll_gateway(&order)).await
    }

    /// Like [`roll_gateway`](Self::roll_gateway), to the chart in `SANDBOX_E2E_UPGRADE_CHART` and the images
    /// tagged `SANDBOX_E2E_UPGRADE_IMAGE_TAG`. The CLI stays the lane's.
    pub async fn upgrade_gateway(&self) -> Result<()> {
        let context = Arc::clone(&self.context);
        self.context.step(move |_| context.roll_gateway(&Order::Upgrade)).await
    }

    async fn with_probe<T: Send + 'static>(
        &self,
        guard: &SandboxGuard,
        job: impl FnOnce(Probe) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let sandbox = Arc::clone(&guard.sandbox);
        if !Arc::ptr_eq(sandbox.context(), &self.context) {
            return Err(Error::Invalid(format!("sandbox {} belongs to another fixture", sandbox.name)));
        }
        let deadline = Deadline::after(self.context.settings().step_timeout());
        self.context
            .step(move |cancel| {
                // Under a fault the gateway may not answer, and the job then finds that out for itself.
                match sandbox.check_name(deadline) {
                    Err(reused @ Error::NameReused(_)) => Err(reused),
                    _ => job(Probe { sandbox, cancel }),
                }
            })
            .await
    }
}

/// Fails if a fault that has to strike does not within `limit`. Returns the optional points that were not reached.
fn check_struck(probe: &Probe, limit: Duration) -> Result<Vec<Point>> {
    probe.await_strikes(limit)?;
    let (optional, missed): (Vec<_>, Vec<_>) = probe.waiting()?.into_iter().partition(|(_, point)| point.is_optional());
    if missed.is_empty() {
        return Ok(optional.into_iter().map(|(_, point)| point).collect());
    }
    let describe = |(fault, point): &(Fault, Point)| match fault {
        Fault::HangUp => format!("hang-up at {point}, which needs a call that is made with `faults.call`"),
        _ => format!("{} at {point}", fault.name()),
    };
    let (missed, history) = (Vec::from_iter(missed.iter().map(describe)).join(", "), probe.history().to_string());
    let name = &probe.sandbox.name;
    Err(Error::Failed(format!("a fault on sandbox {name} never struck: {missed}\n{}", history.trim_end())))
}

impl std::fmt::Debug for Faults {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Faults").finish_non_exhaustive()
    }
}
