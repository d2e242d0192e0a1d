//! Putting one sandbox through calls and faults, and seeing what state that leaves.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use super::sandbox::TrackedSandbox;
use crate::cleanup::eviction::{evict_pods, pods_of};
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::faults::protocol::{Order, SandboxKey};
use crate::model::faults::rules::{BrokenRule, SandboxState};
use crate::model::faults::{Fault, Point};
use crate::model::object::{Kind, Object};
use crate::model::timeline::describe::asks_to_suspend;
use crate::model::timeline::{Event, Life, Timeline, Verb, What};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Phase, Result};

/// How long nothing must have happened to a sandbox before its state counts.
const QUIET: Duration = Duration::from_millis(700);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(10);
const LOOK_TIMEOUT: Duration = Duration::from_secs(30);
const MARK: &str = "sandbox-e2e-mark";

/// One sandbox under test. Every method blocks, and none retries or repairs anything.
#[derive(Clone)]
pub struct Probe {
    pub(crate) sandbox: Arc<TrackedSandbox>,
    pub(crate) cancel: Cancel,
}

/// How a sandbox was left.
#[derive(Clone, Debug)]
pub struct Settled {
    /// Its last state.
    pub state: SandboxState,
    /// Whether that state breaks no rule. An invariant may have been violated on the way to it.
    pub is_sound: bool,
    /// The rules that it breaks, and the invariants.
    pub broken: Vec<BrokenRule>,
    /// How long it had been in that state.
    pub watched: Duration,
}

impl TrackedSandbox {
    pub(crate) fn key(&self) -> SandboxKey {
        SandboxKey { workspace: self.workspace.clone(), name: self.name.clone() }
    }
}

impl Probe {
    /// The sandbox's workspace and name.
    pub fn key(&self) -> SandboxKey {
        self.sandbox.key()
    }

    /// The gateway's id of the sandbox, once a record has been seen.
    pub fn id(&self) -> Option<String> {
        self.sandbox.claim().id
    }

    /// The sandbox's own events so far.
    pub fn history(&self) -> Timeline {
        self.sandbox.context.read_requests();
        self.sandbox.context.cli.recorder.history(&self.sandbox.name)
    }

    /// Places `fault`. See [`Order::Place`] for `shared`.
    pub fn place(&self, fault: Fault, point: Point, shared: bool) -> Result<()> {
        self.check_present()?;
        self.sandbox.context.lane.ask(&Order::Place { sandbox: self.key(), fault, point, shared })
    }

    /// The faults that have been placed and have not struck.
    pub fn waiting(&self) -> Result<Vec<String>> {
        let lane = &self.sandbox.context.lane;
        if lane.is_connected() { lane.ask(&Order::Waiting(self.key())) } else { Ok(Vec::new()) }
    }

    /// Waits until every fault has struck, for at most `limit`. The gateway makes some requests
    /// after the call has returned.
    pub fn await_strikes(&self, limit: Duration) -> Result<()> {
        for () in Deadline::after(limit).ticks() {
            if self.waiting()?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Ends its faults. What they were holding goes on.
    pub fn lift(&self) -> Result<()> {
        let lane = &self.sandbox.context.lane;
        if lane.is_connected() { lane.ask(&Order::Lift(self.key())) } else { Ok(()) }
    }

    /// Puts a fault that the interposer does not see on the timeline.
    pub fn note(&self, fault: Fault, detail: &str) {
        let what = What::Fault { fault: fault.name().into(), detail: detail.into() };
        self.sandbox.context.cli.recorder.note(Some(&self.sandbox.name), what);
    }

    /// Makes one lifecycle call. The inner error is the call's own failure or timeout.
    pub fn call(&self, verb: Verb, timeout: Duration) -> Result<Result<()>> {
        self.check_present()?;
        let (name, image) = (self.sandbox.name.as_str(), self.sandbox.context.settings().image.as_deref());
        let mut arguments = vec!["sandbox"];
        match verb {
            Verb::Create => {
                arguments.extend(["create", "--detach", "--name", name]);
                arguments.extend(image.into_iter().flat_map(|image| ["--from", image]));
            }
            Verb::Stop => arguments.extend(["stop", name]),
            Verb::Start => arguments.extend(["start", name]),
            Verb::Delete => arguments.extend(["delete", name]),
            _ => return Err(Error::Invalid(format!("{verb} is not one of create, stop, start, delete"))),
        }
        let result = self.cli(timeout).run(arguments).map(drop);
        if verb == Verb::Create && result.is_ok() {
            let resource = self.resource()?;
            let id = resource.as_ref().and_then(Object::sandbox_id).map(String::from);
            self.sandbox.update(|claim| (claim.id, claim.creating) = (claim.id.take().or(id), false))?;
            resource.iter().for_each(|resource| self.sandbox.context.observer.found(resource));
        }
        Ok(result)
    }

    /// Writes a file in the sandbox's working folder, which every later look expects to find.
    pub fn write_file(&self) -> Result<()> {
        self.exec(&format!("echo kept > {MARK}"))?;
        lock(&self.sandbox.context.lane.marked).insert(self.key());
        Ok(())
    }

    /// Evicts the sandbox's Pods, and returns them.
    pub fn evict(&self) -> Result<Vec<Object>> {
        self.check_present()?;
        let cluster = self.sandbox.context.cluster()?;
        let pods = self.resource()?.map(|resource| pods_of(cluster, &resource)).transpose()?.unwrap_or_default();
        if !pods.is_empty() {
            // Invariants rely on the cause being on the timeline before its effects.
            self.note(Fault::Evict, "the Pod is evicted");
            evict_pods(cluster, &pods)?;
        }
        Ok(pods)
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
                    if at_rest && is_sound || watched >= patience || deadline.passed() {
                        return Ok(Settled { state, is_sound, broken, watched });
                    }
                }
                Err(error) if deadline.passed() || self.cancel.is_cancelled() => return Err(error),
                Err(_) => {}
            }
            self.sleep(pause.min(patience.saturating_sub(since.elapsed())).max(QUIET / 4))?;
            pause = (pause * 2).min(patience / 4);
        }
    }

    /// The sandbox's state now. If any part cannot be read, that is an error and not an absence.
    pub fn look(&self) -> Result<SandboxState> {
        let cluster = self.sandbox.context.cluster()?;
        let record = self.sandbox.find_record(&self.cli(LOOK_TIMEOUT))?;
        let mut state = SandboxState { phase: record.map(|record| record.phase), ..SandboxState::default() };
        let resource = self.resource()?;
        if let Some(resource) = &resource {
            let whole = cluster.list_whole(resource.kind, &Select::beside(resource).named(&resource.name))?;
            (state.resource, state.suspended) = (true, whole.iter().any(asks_to_suspend));
        }
        let pods = self.pods(cluster)?;
        let worst = pods.iter().min_by_key(|pod| is_ready(pod));
        state.pod_ready = worst.is_some_and(is_ready);
        state.pod = worst.map(|pod| match pod["metadata"]["deletionTimestamp"] {
            Value::Null => pod["status"]["phase"].as_str().unwrap_or("Pending").into(),
            _ => "Terminating".into(),
        });
        if state.phase == Some(Phase::Ready) && state.pod_ready {
            let read = self.exec(&format!("cat {MARK} 2>/dev/null; true")).ok();
            let marked = lock(&self.sandbox.context.lane.marked).contains(&self.key());
            state.exec = Some(read.is_some());
            state.file = read.filter(|_| marked).map(|text| text.contains("kept"));
        }
        Ok(state)
    }

    /// Removes the sandbox as the end of a passed test does. After a failure it may be called again.
    pub fn remove(&self) -> Result<()> {
        self.sandbox.test_ended(true).and_then(|()| self.sandbox.delete())
    }

    /// Sleeps, unless cancelled.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        match Deadline::after(time).ticks().any(|()| self.cancel.is_cancelled()) {
            true => Err(Error::Failed("interrupted".into())),
            false => Ok(()),
        }
    }

    /// The Pods that the timeline says exist, read afresh. Listing a whole namespace would cost far more.
    fn pods(&self, cluster: &Cluster) -> Result<Vec<Value>> {
        let Some(place) = self.sandbox.claim().resource else { return Ok(Vec::new()) };
        let mut names = std::collections::BTreeSet::from([place.name]);
        names.extend(self.history().events().iter().filter_map(|event| match &event.what {
            What::Pod { name, life: Life::Present, .. } => Some(name.clone()),
            _ => None,
        }));
        let read = |name: &String| cluster.list_whole(Kind::POD, &Select::within(&place.namespace).named(name));
        Ok(names.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
    }

    fn resource(&self) -> Result<Option<Object>> {
        let mut located = self.sandbox.claim();
        let resource = self.sandbox.context.process.backends.resource(&mut located, Deadline::after(LOOK_TIMEOUT))?;
        self.sandbox.update(|claim| claim.resource = located.resource)?;
        Ok(resource)
    }

    fn exec(&self, script: &str) -> Result<String> {
        let arguments = ["sandbox", "exec", "--name", &self.sandbox.name, "--no-tty", "--", "sh", "-c", script];
        Ok(self.cli(LOOK_TIMEOUT).run(arguments)?.stdout().into())
    }

    fn cli(&self, timeout: Duration) -> RecordingCli {
        self.sandbox.cli().by(Deadline::after(timeout)).until(self.cancel.clone())
    }

    /// Once the sandbox has been removed, its name may be somebody else's.
    fn check_present(&self) -> Result<()> {
        if self.sandbox.claim().is_gone() { Err(Error::NotFound(self.sandbox.name.clone())) } else { Ok(()) }
    }
}

/// How long ago a call returned, a fault struck, or the cluster last changed the sandbox.
fn quiet_for(history: &Timeline) -> Duration {
    let is_activity = |event: &&Event| match &event.what {
        What::Returned { verb, .. } => !matches!(verb, Verb::Get | Verb::Exec),
        what => matches!(what, What::Resource { .. } | What::Pod { .. } | What::Fault { .. }),
    };
    let last = history.events().iter().rfind(is_activity).map_or(SystemTime::UNIX_EPOCH, |event| event.at);
    last.elapsed().unwrap_or_default()
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
