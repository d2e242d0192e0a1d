//! What keeps a sandbox from coming up, by what Kubernetes and the gateway say of it now.

use std::time::Duration;

use crate::attempt::context::TestContext;
use crate::clients::explorer::Explorer;
use crate::clients::kubernetes::{Cause, Outlook};
use crate::model::claim::{Claim, Proof};
use crate::model::timeline::{Event, What};
use crate::util::deadline::Deadline;
use crate::util::process::quote;
use crate::{Phase, Record};

/// One reason why a sandbox is not up.
pub(super) struct Obstacle {
    pub(super) outlook: Outlook,
    /// Without secrets.
    pub(super) text: String,
}

impl From<Cause> for Obstacle {
    fn from(cause: Cause) -> Self {
        Self { outlook: cause.outlook, text: cause.to_string() }
    }
}

/// Looks at one sandbox, again and again. A call of the CLI costs far more than a request to Kubernetes, so the gateway
/// is asked only now and then, unless there is reason to.
pub(super) struct Lookout {
    gateway_is_due: Deadline,
}

impl Lookout {
    /// One that first asks the gateway after `pause`.
    pub(super) fn after(pause: Duration) -> Self {
        Self { gateway_is_due: Deadline::after(pause) }
    }

    /// Whichever of the two cannot be asked just now adds nothing.
    pub(super) fn look(&mut self, context: &TestContext, claim: &mut Claim) -> Vec<Obstacle> {
        let history = context.cli.recorder.history(&claim.name);
        // Only the gateway's id ties a chosen name to its resource.
        let needs_id = claim.id.is_none() && claim.proof != Proof::Generated;
        let asks = needs_id || self.gateway_is_due.passed() || is_ready_in_cluster(history.events());
        let record = if asks { ask_gateway(context, claim) } else { None };

        let mut obstacles = in_cluster(context, claim);
        let mut of_gateway = record.as_ref().and_then(of_configuration);
        if asks {
            *self = Self::after(if of_gateway.is_some() { Duration::ZERO } else { pause(context) });
        }
        if of_gateway.is_none() && obstacles.is_empty() {
            of_gateway = record.and_then(|record| of_supervisor(&record.phase, history.events()));
        }
        obstacles.splice(..0, of_gateway);
        obstacles
    }
}

/// The usual time between two questions to the gateway.
pub(super) fn pause(context: &TestContext) -> Duration {
    context.settings().stuck_timeout / 3
}

fn deadline(context: &TestContext) -> Deadline {
    Deadline::after(context.settings().step_timeout() / 2)
}

/// The call is not the test's own, so neither the timeline nor the explorer hears of it.
fn ask_gateway(context: &TestContext, claim: &mut Claim) -> Option<Record> {
    let mut cli = context.cli.unrecorded().by(deadline(context));
    cli.client.explorer = Explorer::default();
    cli.record(claim).ok().flatten()
}

fn in_cluster(context: &TestContext, claim: &mut Claim) -> Vec<Obstacle> {
    let backends = context.backends();
    let Some(cluster) = &backends.cluster else { return Vec::new() };
    let Some(resource) = backends.resource(claim, deadline(context)).known().ok().flatten() else { return Vec::new() };
    cluster.why_sandbox_is_not_up(&resource).into_iter().map(Obstacle::from).collect()
}

/// A test may be about to mend the configuration, so this does not end a wait at once.
fn of_configuration(record: &Record) -> Option<Obstacle> {
    let error = record.configuration_error.as_ref().filter(|_| is_coming_up(&record.phase))?;
    let text = format!("its policy or a provider was rejected (ConfigurationInvalid): {}", quote(error));
    Some(Obstacle { outlook: Outlook::RarelyMends, text })
}

/// Once Kubernetes calls a sandbox ready, the gateway waits only for its supervisor. The CLI of 0.0.111 does not
/// print that condition, so it is worked out from the sandbox's `history`.
fn of_supervisor(phase: &Phase, history: &[Event]) -> Option<Obstacle> {
    if !is_coming_up(phase) || !is_ready_in_cluster(history) {
        return None;
    }
    // A supervisor that has lost its gateway pauses for up to 30 s between its tries.
    let was_ready = history.iter().any(|event| matches!(event.what, What::Phase { phase: Phase::Ready, .. }));
    let outlook = if was_ready && *phase == Phase::Provisioning { Outlook::MayMend } else { Outlook::RarelyMends };
    let text = format!(
        "its Pod is running, but the gateway still says {phase}: the supervisor has not connected \
         (SupervisorNotConnected)"
    );
    Some(Obstacle { outlook, text })
}

fn is_ready_in_cluster(history: &[Event]) -> bool {
    let last = history.iter().rfind(|event| matches!(event.what, What::Resource { .. }));
    last.is_some_and(|event| matches!(event.what, What::Resource { ready: true, suspended: false, .. }))
}

fn is_coming_up(phase: &Phase) -> bool {
    matches!(phase, Phase::Provisioning | Phase::Starting)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::model::timeline::Life;

    #[test]
    fn only_a_supervisor_that_never_connected_is_unlikely_to() {
        let event = |what| Event { at: SystemTime::UNIX_EPOCH, sandbox: None, replica: None, source: None, what };
        let resource = |ready| {
            let (uid, detail) = (String::new(), String::new());
            event(What::Resource { uid, life: Life::Present, suspended: false, ready, detail })
        };
        let was_ready = || event(What::Phase { phase: Phase::Ready, asked: SystemTime::UNIX_EPOCH });
        for (phase, history, expected) in [
            (Phase::Provisioning, vec![resource(true)], Some(Outlook::RarelyMends)),
            (Phase::Starting, vec![was_ready(), resource(true)], Some(Outlook::RarelyMends)),
            (Phase::Provisioning, vec![was_ready(), resource(true)], Some(Outlook::MayMend)),
            (Phase::Provisioning, vec![resource(true), resource(false)], None),
            (Phase::Provisioning, vec![], None),
            (Phase::Ready, vec![resource(true)], None),
        ] {
            assert_eq!(of_supervisor(&phase, &history).map(|found| found.outlook), expected, "{phase} {history:?}");
        }
    }
}
