//! Reading a sandbox's state, and watching it until it settles.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::api::core::v1::Pod;

use super::probe::{LOOK_TIMEOUT, MARK, Probe};
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::faults::rules::{SandboxState, Settled};
use crate::model::pod::{is_going, is_ready, phase};
use crate::model::sandbox::Sandbox;
use crate::model::timeline::{Event, Life, Timeline, Verb, What};
use crate::util::clock;
use crate::util::deadline::Deadline;
use crate::{Phase, Result};

/// How long nothing must have happened to a sandbox before its state counts.
const QUIET: Duration = Duration::from_millis(700);
const LONGEST_WAIT_FOR_CONTROLLER: Duration = Duration::from_secs(30);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(10);

impl Probe {
    /// Waits, for a limited time, until the controller has finished with the last call. The gateway
    /// answers before that, and the controller's last writes would conflict with the next call.
    pub fn await_controller(&self) {
        let mut ticks = Deadline::after(LONGEST_WAIT_FOR_CONTROLLER).ticks();
        ticks.find(|()| self.cancel.is_cancelled() || has_converged(&self.history()));
        self.await_quiet();
    }

    /// Waits for the gateway's next request about the sandbox, and says whether one came within `limit`.
    pub fn await_resync(&self, limit: Duration) -> Result<bool> {
        let requests =
            || self.history().events().iter().filter(|event| matches!(event.what, What::Request { .. })).count();
        let before = requests();
        let mut ticks = Deadline::after(limit).ticks().take_while(|()| !self.cancel.is_cancelled());
        let has_asked = ticks.any(|()| requests() > before);
        // The gateway has yet to act on the answer.
        self.sleep(QUIET).map(|()| has_asked)
    }

    /// Waits, for a few seconds at most, until the cluster has stopped changing the sandbox.
    pub fn await_quiet(&self) {
        let deadline = Deadline::after(LONGEST_WAIT_FOR_QUIET);
        while let Some(rest) = QUIET.checked_sub(quiet_for(&self.history())).filter(|_| !deadline.passed()) {
            std::thread::sleep(rest);
        }
    }

    /// Watches until the sandbox is at rest and its state breaks no rule, or until that state has
    /// not changed for `patience`. It gives up on one that keeps changing after three times that.
    pub fn settle(&self, patience: Duration) -> Result<Settled> {
        let (deadline, mut pause) = (Deadline::after(patience * 3), QUIET);
        let (mut last, mut since) = (None, Instant::now());
        std::thread::sleep(QUIET);
        loop {
            self.await_quiet();
            let (asked, looked) = (Instant::now(), self.look());
            match looked {
                Ok(state) => {
                    if last.replace(state.clone()).is_none_or(|before| before != state) {
                        since = asked;
                    }
                    let history = self.history();
                    let (broken, watched) = (state.broken_rules(&history), asked - since);
                    let at_rest = quiet_for(&history) > asked.elapsed() && !state.may_change();
                    let is_sound = state.broken_rule(&history).is_none();
                    if at_rest && is_sound {
                        self.record(What::Settled { phase: state.phase.clone() });
                    }
                    if at_rest && is_sound || watched >= patience || deadline.passed() {
                        return Ok(Settled { state, is_sound, broken, watched });
                    }
                }
                Err(error) if deadline.passed() || self.cancel.is_cancelled() => return Err(error),
                Err(_) => {}
            }
            self.sleep(pause.min(patience.saturating_sub(since.elapsed())).max(QUIET / 4))?;
            pause = (pause * 3).min(patience / 4);
        }
    }

    /// The sandbox's state now. If any part cannot be read, that is an error and not an absence.
    pub fn look(&self) -> Result<SandboxState> {
        let cluster = self.sandbox.context.cluster()?;
        let record = self.sandbox.find_record(&self.cli(LOOK_TIMEOUT))?;
        let operation_pending = record.as_ref().is_some_and(|record| record.operation_pending);
        let mut state =
            SandboxState { phase: record.map(|record| record.phase), operation_pending, ..SandboxState::default() };
        let resource = self.resource()?;
        if let Some(resource) = &resource {
            let typed = cluster.read_typed::<Sandbox>(resource)?;
            (state.resource, state.suspended) = (true, typed.iter().any(Sandbox::asks_to_suspend));
        }
        let pods = self.pods(cluster)?;
        let worst = pods.iter().min_by_key(|pod| is_ready(pod));
        state.pod_ready = worst.is_some_and(is_ready);
        state.pod = worst.map(|pod| if is_going(pod) { "Terminating" } else { phase(pod) }.into());
        if state.phase == Some(Phase::Ready) && state.pod_ready && self.sandbox.context.settings().has_sessions {
            let read = |replica| self.exec(Some(replica), &format!("cat {MARK} 2>/dev/null; true")).ok();
            let reads = Vec::from_iter((1..=self.sandbox.context.settings().replicas.count()).map(read));
            let any = reads.iter().flatten().next();
            state.exec = Some(any.is_some());
            state.cut_off_replica = any.and(reads.iter().position(Option::is_none)).map(|index| index + 1);
            state.file = any.filter(|_| self.has_file()).map(|text| text.contains("kept"));
        }
        Ok(state)
    }

    /// The Pods that the timeline says exist, read afresh. Listing a whole namespace would cost far more.
    fn pods(&self, cluster: &Cluster) -> Result<Vec<Pod>> {
        let Some(place) = self.sandbox.claim().resource else { return Ok(Vec::new()) };
        let mut names = BTreeSet::from([place.name]);
        names.extend(self.history().events().iter().filter_map(|event| match &event.what {
            What::Pod { name, life: Life::Present, .. } => Some(name.clone()),
            _ => None,
        }));
        let read = |name: &String| cluster.list_typed::<Pod>(&Select::within(&place.namespace).named(name));
        Ok(names.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// Whether the Sandbox resource is ready, suspended or gone, with its Pod gone in the last two cases.
fn has_converged(history: &Timeline) -> bool {
    let (mut wants_pod, mut is_ready, mut has_pod) = (false, false, false);
    for event in history.events() {
        match event.what {
            What::Resource { life, suspended, ready, .. } => {
                (wants_pod, is_ready) = (life != Life::Gone && !suspended, ready)
            }
            What::Pod { life, .. } => has_pod = life != Life::Gone,
            _ => {}
        }
    }
    if wants_pod { is_ready } else { !has_pod }
}

/// How long ago a call returned, a fault struck, or the cluster last changed the sandbox.
fn quiet_for(history: &Timeline) -> Duration {
    let is_activity = |event: &&Event| match &event.what {
        What::Returned { verb, .. } => !matches!(verb, Verb::Get | Verb::Exec),
        what => matches!(what, What::Resource { .. } | What::Pod { .. } | What::Fault { .. }),
    };
    let last = history.events().iter().rfind(is_activity).map_or(SystemTime::UNIX_EPOCH, |event| event.at);
    clock::since(last)
}
