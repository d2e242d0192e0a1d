//! Ends the wait for a sandbox that cannot start, and adds the reasons to a failed call.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::TrackedSandbox;
use super::obstacles::{self, Lookout, Obstacle};
use crate::attempt::context::TestContext;
use crate::clients::kubernetes::Outlook;
use crate::model::claim::Claim;
use crate::model::timeline::What;
use crate::util::clock;
use crate::util::deadline::brief;
use crate::util::threads::Cancel;
use crate::{Error, Result};

/// Most sandboxes are up before the first look, and so cost no request.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Trouble may be out of sight for this long, as between two crashes, and still count as lasting.
const LONGEST_LULL: Duration = Duration::from_secs(7);

const MOST_EVENTS: usize = 4;

/// Runs `wait`, which waits for this sandbox to come up and must end when `give_up` is raised.
/// That happens if the sandbox is stuck. Whatever the error, it says what Kubernetes and the gateway report.
pub fn coming_up<T>(sandbox: &TrackedSandbox, give_up: &Cancel, wait: impl FnOnce() -> Result<T>) -> Result<T> {
    let ((waiting, wait_ended), (report, stuck)) = (mpsc::channel(), mpsc::channel());
    let (context, claim, cancel) = (Arc::clone(&sandbox.context), sandbox.claim(), give_up.clone());
    thread::spawn(move || {
        if watch(&context, claim, &wait_ended).is_some_and(|causes| report.send(causes).is_ok()) {
            cancel.cancel();
        }
    });
    let result = wait();
    drop(waiting);
    result.map_err(|error| match stuck.try_recv() {
        Ok(causes) => Error::Stuck { sandbox: sandbox.name.clone(), causes: note(sandbox, &causes) },
        Err(_) if give_up.is_cancelled() => error,
        Err(_) => with_causes(sandbox, error),
    })
}

/// Adds to `error` what Kubernetes and the gateway say is wrong with the sandbox.
pub fn with_causes(sandbox: &TrackedSandbox, error: Error) -> Error {
    let mut claim = sandbox.claim();
    if claim.is_gone() || !matches!(error, Error::Timeout { .. } | Error::Command { .. } | Error::Phase { .. }) {
        return error;
    }
    error.explained(&note(sandbox, &Lookout::after(Duration::ZERO).look(&sandbox.context, &mut claim)))
}

/// Adds to `error` the last changes of the sandbox's phase, resource and Pods.
pub fn with_last_events(sandbox: &TrackedSandbox, error: Error) -> Error {
    let timeline = sandbox.context.cli.recorder.timeline();
    let ours = timeline.notable().filter(|event| event.sandbox.as_ref() == Some(&sandbox.name));
    let states =
        ours.filter(|event| matches!(event.what, What::Resource { .. } | What::Pod { .. } | What::Phase { .. }));
    let lines: Vec<_> = states.map(|event| format!("{} ago: {}", brief(clock::since(event.at)), event.what)).collect();
    error.explained(&lines[lines.len().saturating_sub(MOST_EVENTS)..])
}

/// Puts `causes` on the timeline, so that the report has them however the test ends.
fn note(sandbox: &TrackedSandbox, causes: &[Obstacle]) -> Vec<String> {
    let lines: Vec<_> = causes.iter().map(|cause| cause.text.clone()).collect();
    for why in lines.iter().cloned() {
        sandbox.context.cli.recorder.note(Some(&sandbox.name), What::Stuck { why });
    }
    lines
}

/// Looks at the sandbox until `wait_ended` is closed, or returns why it is stuck.
fn watch(context: &TestContext, mut claim: Claim, wait_ended: &Receiver<()>) -> Option<Vec<Obstacle>> {
    let mut trouble = Trouble::default();
    let mut lookout = Lookout::after(obstacles::pause(context));
    while wait_ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
        let causes = lookout.look(context, &mut claim);
        let worst = causes.iter().map(|cause| cause.outlook).max();
        if trouble.is_stuck(worst, Instant::now(), context.settings().stuck_timeout) {
            return Some(causes);
        }
    }
    None
}

/// When trouble that rarely mends was first and last seen.
#[derive(Default)]
struct Trouble(Option<(Instant, Instant)>);

impl Trouble {
    fn is_stuck(&mut self, worst: Option<Outlook>, now: Instant, limit: Duration) -> bool {
        match worst {
            Some(Outlook::NeverMends) => true,
            Some(Outlook::RarelyMends) => {
                let since = self.0.map_or(now, |(since, _)| since);
                self.0 = Some((since, now));
                now - since >= limit
            }
            Some(Outlook::MayMend) | None => {
                self.0.take_if(|(_, last)| now - *last > LONGEST_LULL);
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which it gives up, with a limit of 10 s. Each letter is a look, 2 s after the last.
    fn gives_up_at(looks: &str) -> Option<usize> {
        let (mut trouble, began) = (Trouble::default(), Instant::now());
        looks.chars().zip((0..).step_by(2)).find_map(|(look, second)| {
            let worst = match look {
                'N' => Some(Outlook::NeverMends),
                'R' => Some(Outlook::RarelyMends),
                'm' => Some(Outlook::MayMend),
                _ => None,
            };
            trouble
                .is_stuck(worst, began + Duration::from_secs(second as u64), Duration::from_secs(10))
                .then_some(second)
        })
    }

    #[test]
    fn only_trouble_that_lasts_ends_the_wait() {
        for (looks, expected) in [
            (".N", Some(2)),
            ("mmmmmmmmmmmm", None),
            ("RRRRR", None),
            ("RRRRRR", Some(10)),
            ("RR..RR", Some(10)),
            ("RR....RRRRR", None),
            ("RRRRR...", None),
        ] {
            assert_eq!(gives_up_at(looks), expected, "{looks}");
        }
    }
}
