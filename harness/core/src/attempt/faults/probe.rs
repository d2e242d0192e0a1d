//! Putting one sandbox through calls and faults.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use crate::attempt::sandbox::{TrackedSandbox, create};
use crate::cleanup::eviction::{evict_pods, pods_of};
use crate::model::claim::Proof;
use crate::model::faults::protocol::{Order, SandboxKey};
use crate::model::faults::{Fault, Point, SESSION_BREAKS};
use crate::model::object::Object;
use crate::model::timeline::{Timeline, Verb, What};
use crate::policy::{Permit, test_command};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::{Error, Result};

pub(super) const LOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the gateway is given to notice that a supervisor has gone.
const TIME_TO_NOTICE_CUT: Duration = Duration::from_secs(2);

/// The file that shows whether a sandbox keeps its data.
pub(super) const MARK: &str = "sandbox-e2e-mark";

/// One sandbox under test. Every method blocks, and none retries or repairs anything.
#[derive(Clone)]
pub struct Probe {
    pub sandbox: Arc<TrackedSandbox>,
    pub cancel: Cancel,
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

    /// Adds to its history what no watch shows: its phase now, and the writes in the audit log.
    pub fn sample(&self) -> Result<()> {
        self.sandbox.context.observer.read_audit_log();
        self.sandbox.find_record(&self.cli(LOOK_TIMEOUT)).map(drop)
    }

    /// Places `fault`. See [`Order::Place`] for `shared`.
    pub fn place(&self, fault: Fault, point: Point, shared: bool) -> Result<()> {
        self.check_present()?;
        point.replica().map(|replica| self.sandbox.context.settings().replicas.endpoint(replica)).transpose()?;
        let lane = &self.sandbox.context.lane;
        if fault == Fault::HangUp {
            lock(&lane.hang_ups).insert(self.key(), point.clone());
        }
        lane.ask(&Order::Place { sandbox: self.key(), fault, point, shared })
    }

    /// The faults that have been placed and have not struck.
    pub fn waiting(&self) -> Result<Vec<(Fault, Point)>> {
        let mut waiting = self.unreached()?;
        // A request that is held with no call to kill is no hang-up.
        waiting.retain(|(fault, _)| *fault != Fault::HangUp);
        let hang_up = lock(&self.sandbox.context.lane.hang_ups).get(&self.key()).cloned();
        waiting.extend(hang_up.map(|point| (Fault::HangUp, point)));
        Ok(waiting)
    }

    /// The faults whose points the gateway has not come to.
    pub(super) fn unreached(&self) -> Result<Vec<(Fault, Point)>> {
        let lane = &self.sandbox.context.lane;
        if lane.has_faults() { lane.ask(&Order::Waiting(self.key())) } else { Ok(Vec::new()) }
    }

    /// Waits until every fault has struck, and says whether that was within `limit`.
    pub fn await_strikes(&self, limit: Duration) -> Result<bool> {
        for () in Deadline::after(limit).ticks().take_while(|()| !self.cancel.is_cancelled()) {
            if self.waiting()?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Ends its faults. What they were holding goes on.
    pub fn lift(&self) -> Result<()> {
        let lane = &self.sandbox.context.lane;
        lock(&lane.hang_ups).remove(&self.key());
        if lane.has_faults() { lane.ask(&Order::Lift(self.key())) } else { Ok(()) }
    }

    /// Puts a fault that the interposer does not see on the timeline.
    pub fn note(&self, fault: Fault, detail: &str) {
        self.record(What::Fault { fault: fault.name().into(), detail: detail.into() });
    }

    pub(super) fn record(&self, what: What) {
        self.sandbox.context.cli.recorder.note(Some(&self.sandbox.name), what);
    }

    /// Makes one lifecycle call. The inner error is the call's own failure or timeout.
    pub fn call(&self, verb: Verb, timeout: Duration) -> Result<Result<()>> {
        self.call_on(None, verb, timeout)
    }

    /// Likewise, on `replica` if one is named.
    pub fn call_on(&self, replica: Option<usize>, verb: Verb, timeout: Duration) -> Result<Result<()>> {
        self.as_caller(timeout, |caller| caller.run_cli(replica, verb, timeout))
    }

    fn run_cli(&self, replica: Option<usize>, verb: Verb, timeout: Duration) -> Result<Result<()>> {
        self.check_present()?;
        // Nobody else takes a generated name, so a gateway that cannot be asked need not stop that call.
        if self.sandbox.claim().proof != Proof::Generated {
            self.sandbox.check_name(Deadline::after(LOOK_TIMEOUT))?;
        }
        let cli = self.cli(timeout).on_replica(replica)?;
        let (name, image) = (self.sandbox.name.as_str(), self.sandbox.context.settings().image.as_deref());
        let main_process = create::main_process(self.sandbox.context.settings(), &[], &[]);
        let mut arguments = vec!["sandbox"];
        match verb {
            Verb::Create => {
                // A second create may make a sandbox with another id. A generated name shows that it is ours too.
                self.sandbox.update(|claim| {
                    if claim.proof == Proof::Generated {
                        (claim.id, claim.resource, claim.creating) = (None, None, true);
                    }
                })?;
                lock(&self.sandbox.context.lane.marked).remove(&self.key());
                arguments.extend(["create", "--detach", "--name", name]);
                arguments.extend(image.into_iter().flat_map(|image| ["--from", image]));
                arguments.extend(main_process.iter().filter_map(|word| word.to_str()));
            }
            Verb::Stop => arguments.extend(["stop", name]),
            Verb::Start => arguments.extend(["start", name]),
            Verb::Delete => {
                let permit = test_command::permit_for_own(&self.sandbox.claim());
                let permit = permit.map_err(|_| Error::NotFound(name.into()))?;
                return Ok(cli.start_permitted(&permit, Stdio::null()).and_then(|call| call.finish()?.check()));
            }
            _ => return Err(Error::Invalid(format!("{verb} is not one of create, stop, start, delete"))),
        }
        let result = cli.run(arguments).map(drop);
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
        if !self.sandbox.context.settings().has_sessions {
            return Err(Error::Invalid("this gateway's sandboxes take no `exec`, so no file can be written".into()));
        }
        self.exec(None, &format!("echo kept > {MARK}"))?;
        lock(&self.sandbox.context.lane.marked).insert(self.key());
        Ok(())
    }

    /// Whether that file has been written.
    pub fn has_file(&self) -> bool {
        lock(&self.sandbox.context.lane.marked).contains(&self.key())
    }

    /// Evicts the sandbox's Pods, and returns them.
    pub fn evict(&self) -> Result<Vec<Object>> {
        self.check_present()?;
        let cluster = self.sandbox.context.cluster()?;
        let pods = self.permit()?.map(|resource| pods_of(cluster, &resource)).transpose()?.unwrap_or_default();
        if !pods.is_empty() {
            // Invariants rely on the cause being on the timeline before its effects.
            self.note(Fault::Evict, "the Pod is evicted");
            evict_pods(cluster, &pods)?;
        }
        Ok(pods.iter().map(|pod| Object::clone(pod)).collect())
    }

    /// Breaks the connections of the sandbox's supervisor to the gateway, and gives the gateway time to notice.
    pub fn cut_session(&self) -> Result<()> {
        self.check_present()?;
        let resource = self.resource()?.ok_or_else(|| Error::NotFound(self.sandbox.name.clone()))?;
        self.note(Fault::CutSession, SESSION_BREAKS);
        self.sandbox.context.lane.ask::<()>(&Order::CutSession(resource.into()))?;
        self.sleep(TIME_TO_NOTICE_CUT)
    }

    /// The permit for the sandbox's resource, if it has one now.
    pub fn permit(&self) -> Result<Option<Permit<Object>>> {
        let Some(resource) = self.resource()? else { return Ok(None) };
        let permit = self.sandbox.context.cleaner().ownership(&self.sandbox.claim()).for_resource(&resource, None);
        permit.map(Some).map_err(|refusal| Error::Invalid(format!("{resource} was left alone, because {refusal}")))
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

    pub(super) fn resource(&self) -> Result<Option<Object>> {
        let mut located = self.sandbox.claim();
        let resource =
            self.sandbox.context.process.backends.resource(&mut located, Deadline::after(LOOK_TIMEOUT)).known()?;
        self.sandbox.update(|claim| claim.resource = located.resource)?;
        Ok(resource)
    }

    pub(super) fn exec(&self, replica: Option<usize>, script: &str) -> Result<String> {
        let arguments = ["sandbox", "exec", "--name", &self.sandbox.name, "--no-tty", "--", "sh", "-c", script];
        Ok(self.cli(LOOK_TIMEOUT).on_replica(replica)?.run(arguments)?.stdout().into())
    }

    pub(super) fn cli(&self, timeout: Duration) -> RecordingCli {
        self.sandbox.cli().by(Deadline::after(timeout)).until(self.cancel.clone())
    }

    /// Once the sandbox has been removed, its name may be somebody else's.
    fn check_present(&self) -> Result<()> {
        if self.sandbox.claim().is_gone() { Err(Error::NotFound(self.sandbox.name.clone())) } else { Ok(()) }
    }
}
