//! What an attempt shares with each of its sandboxes.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::audit::Auditor;
use super::evidence::observer::Observer;
use super::exit;
use super::jobs::Jobs;
use super::lane_session::LaneSession;
use super::process_state::{self, ProcessState};
use crate::cleanup::backends::Backends;
use crate::cleanup::cleaner::Cleaner;
use crate::clients::kubernetes::Cluster;
use crate::clients::settings::Settings;
use crate::model::claim::Claim;
use crate::model::faults::exploring::{Instruction, Report};
use crate::model::faults::killed;
use crate::model::faults::protocol::Order;
use crate::model::item::Item;
use crate::model::room::{RoomWish, Wait};
use crate::model::share::Share;
use crate::model::timeline::What;
use crate::policy::ownership::Provenance;
use crate::policy::plan::{self, Asker, Entry, Step};
use crate::store::ledger::{LedgerContents, Line};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::redact::redact;
use crate::util::threads::{Cancel, lock, off_thread};
use crate::util::warn;
use crate::{Error, Result};

pub struct TestContext {
    pub(crate) process: Arc<ProcessState>,
    /// The CLI, recording to this attempt's timeline.
    pub(crate) cli: RecordingCli,
    pub(crate) observer: Observer,
    pub(crate) lane: LaneSession,
    pub(crate) auditor: Auditor,
    /// The attempt's id.
    pub(crate) attempt: String,
    /// When the test began, as far as that is known: a guard without a fixture may come long after.
    pub(crate) began: SystemTime,
    pub(crate) jobs: Jobs,
    /// The test's claims to anything but a sandbox, oldest first. Each is locked while its thing is being created or removed.
    pub(crate) others: Mutex<Vec<Arc<Mutex<Claim>>>>,
    /// The providers and workspaces that the test has made with no claim.
    pub(crate) unguarded: Mutex<Vec<Item>>,
    /// The removals of dropped guards that wait to see whether the test goes on.
    pub(crate) put_off: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

impl TestContext {
    pub(crate) fn backends(&self) -> &Backends {
        &self.process.backends
    }

    pub fn settings(&self) -> &Settings {
        &self.process.backends.settings
    }

    pub fn lane(&self) -> &LaneSession {
        &self.lane
    }

    /// The cluster, for a call that cannot do without one.
    pub fn cluster(&self) -> Result<&Cluster> {
        self.process.backends.cluster.as_ref().ok_or_else(|| Error::Setting {
            name: "OPENSHELL_E2E_KUBE_CONTEXT",
            problem: "not set, and this call needs Kubernetes; set it to the context of the gateway's cluster".into(),
        })
    }

    /// Runs one step of the test on another thread.
    pub async fn step<T: Send + 'static>(&self, job: impl FnOnce(Cancel) -> T + Send + 'static) -> T {
        self.catch_up();
        off_thread(job).await
    }

    /// Carries out the removals that were put off, now that the test is seen to go on.
    pub fn catch_up(&self) {
        let removals = std::mem::take(&mut *lock(&self.put_off));
        removals.into_iter().for_each(|remove| remove());
    }

    /// Waits until the run has room for `wish`, and puts the wait on the timeline.
    pub fn await_room(&self, test: &str, wish: RoomWish, cancel: &Cancel) -> Result<()> {
        if let Some(Wait { waited, why }) = self.lane.room(self.settings(), test, wish, cancel)? {
            self.cli.recorder.note(None, What::WaitedForRoom { waited, why });
        }
        Ok(())
    }

    /// Tells the explorer, if this test runs under one.
    pub fn tell_explorer(&self, report: &Report) -> Instruction {
        self.cli.client.explorer.tell(report)
    }

    /// Restarts the gateway, or one replica, while no other test is running.
    pub fn restart_gateway_alone(&self, replica: Option<usize>) -> Result<()> {
        replica.map(|replica| self.settings().replicas.endpoint(replica)).transpose()?;
        self.note_step("kill", killed(replica));
        self.lane.restart_alone(replica)?;
        self.await_gateway()
    }

    /// Kills the gateway, or one replica, and waits until it answers again.
    pub fn restart_gateway(&self, replica: Option<usize>) -> Result<()> {
        replica.map(|replica| self.settings().replicas.endpoint(replica)).transpose()?;
        self.lane.ask::<()>(&Order::RestartGateway(replica))?;
        self.await_gateway()
    }

    /// Changes the gateway's release until the test ends, and waits until it answers again.
    pub fn roll_gateway(&self, order: &Order) -> Result<()> {
        self.lane.be_alone()?;
        let (name, done) = if matches!(order, Order::Upgrade) { ("upgrade", "upgraded") } else { ("roll", "rolled") };
        self.note_step(name, format!("the gateway is {done}"));
        self.lane.roll(order)?;
        self.await_gateway()
    }

    fn note_step(&self, name: &str, detail: String) {
        self.cli.recorder.note(None, What::Fault { fault: name.into(), detail });
    }

    pub fn await_gateway(&self) -> Result<()> {
        let deadline = Deadline::after(self.settings().operation_timeout);
        let cli = self.cli.client.by(deadline);
        deadline.retry("the gateway to answer again", || cli.run(["sandbox", "list"]).map(|_| Some(())))
    }

    /// Adds the gateway's latest requests about this test's sandboxes, or about none, to the timeline.
    pub(crate) fn read_requests(&self) {
        let Some(mut reader) = self.lane.requests.as_ref().map(lock) else { return };
        for (sandbox, event) in reader.read() {
            if sandbox.is_none_or(|sandbox| self.observer.follows(sandbox.workspace, sandbox.name)) {
                self.cli.recorder.add(event);
            }
        }
    }

    /// Makes sure that `leak` fails this process and any retry, whatever the test does with its error.
    pub(crate) fn note_leak(&self, attempt: &str, leak: &Error) {
        let why = redact(&leak.to_string());
        self.process.ledger.append(&Line::Leaked { attempt: attempt.into(), why: why.clone() }).unwrap_or_else(warn);
        exit::note_leak(why);
    }

    /// The ledgers of shared sandboxes, of any run.
    pub(crate) fn shares(&self) -> Result<impl Iterator<Item = (Share, LedgerContents)>> {
        let ledgers = self.backends().ledgers.read_open(Some(&self.process.ledger.path))?;
        Ok(ledgers.into_iter().filter_map(|ledger| Some((ledger.share.clone()?, ledger))))
    }

    /// Fails if a shared sandbox that still serves its run `is_meant`. `deed` completes "a test cannot".
    pub(crate) fn spare_shared(&self, deed: &str, is_meant: impl Fn(&Claim) -> bool) -> Result<()> {
        for (Share { key, .. }, ledger) in self.shares()?.filter(|(share, _)| !share.until.has_come()) {
            if let Some(Claim { name, .. }) = ledger.claims.iter().find(|claim| !claim.is_gone() && is_meant(claim)) {
                return Err(Error::Invalid(format!(
                    "sandbox {name} is shared as {key:?} until run {} ends, so a test cannot {deed} it",
                    ledger.run
                )));
            }
        }
        Ok(())
    }

    /// The step for one of the test's claims. `all` are the test's claims, as far as they have had their turn.
    pub(crate) fn plan(&self, claim: &Claim, all: &[Claim], has_failed: bool) -> Step {
        let asker = Asker::Test { keep_until: self.settings().keep_until(has_failed) };
        let entry = |claim: &Claim| Entry::new(claim.clone(), process_state::run(), asker.clone());
        plan::step(&entry(claim), &Vec::from_iter(all.iter().map(entry)), SystemTime::now())
    }

    pub(crate) fn cleaner(&self) -> Cleaner<'_> {
        let ProcessState { backends, ledger, .. } = &*self.process;
        Cleaner {
            backends,
            cli: self.cli.clone(),
            ledger: Some(ledger),
            run: process_state::run().clone(),
            source: Provenance::Run,
        }
    }
}
