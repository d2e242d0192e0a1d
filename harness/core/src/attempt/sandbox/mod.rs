//! One sandbox of a running test, from its claim to its removal. A guard is a handle to this.

pub mod attachment;
pub mod clues;
pub mod create;
pub mod main_process;
pub mod objects;
mod obstacles;
pub mod shared_ledger;
pub mod startup;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use self::attachment::Attachment;
use self::clues::Clues;
use self::shared_ledger::SharedLedger;
use super::context::TestContext;
use super::jobs::Job;
use crate::cleanup::cleaner::Cleaner;
use crate::model::claim::{Claim, Proof, State, commands_for_kept, until};
use crate::model::error::Complaint;
use crate::model::faults::protocol::SandboxKey;
use crate::model::look::Look;
use crate::model::object::Object;
use crate::model::room::RoomWish;
use crate::policy::plan::Step;
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::util::deadline::Deadline;
use crate::util::threads::{Cancel, lock};
use crate::util::warn;
use crate::{Error, Phase, Record, Result};

pub struct TrackedSandbox {
    pub(crate) context: Arc<TestContext>,
    pub name: String,
    pub workspace: String,
    /// Raised after removal, to end calls that still run in the background, such as a `connect`.
    background: Cancel,
    attachment: Attachment,
    pub(crate) clues: Clues,
    /// The test that has the guard.
    test: String,
    /// Set for a shared sandbox, whose claim is in a ledger of its own.
    share: Option<Arc<SharedLedger>>,
    /// Whether the end of that test has taken the sandbox from its guard.
    is_outlived: AtomicBool,
    /// Whether the guard leaves the removal to the fixture or the watchdog.
    outlives_guard: AtomicBool,
    has_asked_for_room: AtomicBool,
    /// Whether a fixture will collect this sandbox's failure when the test ends.
    has_fixture: bool,
    /// Runs before each try at removal.
    before_removal: fn(&Arc<Self>),
    /// Locked for the whole of a removal, so that a second one waits and then finds nothing to do.
    inner: Mutex<Inner>,
}

struct Inner {
    claim: Claim,
    /// Whether the guard or the fixture has had its one try at removal.
    released: bool,
    /// Why the guard's removal failed, until the fixture collects it.
    failure: Option<Error>,
}

impl TrackedSandbox {
    pub(crate) fn new(
        context: Arc<TestContext>,
        test: &str,
        claim: Claim,
        share: Option<Arc<SharedLedger>>,
        has_fixture: bool,
        before_removal: fn(&Arc<Self>),
    ) -> Self {
        Self {
            context,
            name: claim.name.clone(),
            workspace: claim.workspace.clone(),
            background: Cancel::default(),
            attachment: Attachment::default(),
            clues: Clues::new(share.is_some()),
            test: test.into(),
            share,
            is_outlived: AtomicBool::new(false),
            outlives_guard: AtomicBool::new(false),
            has_asked_for_room: AtomicBool::new(false),
            has_fixture,
            before_removal,
            inner: Mutex::new(Inner { claim, released: false, failure: None }),
        }
    }

    pub fn context(&self) -> &Arc<TestContext> {
        &self.context
    }

    pub fn background(&self) -> &Cancel {
        &self.background
    }

    pub fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    pub fn clues(&self) -> &Clues {
        &self.clues
    }

    pub fn claim(&self) -> Claim {
        lock(&self.inner).claim.clone()
    }

    /// Whether it is a shared sandbox that has been set up. The run then owns it, and the test does not.
    fn is_borrowed(&self) -> bool {
        self.share.as_ref().is_some_and(|share| share.is_ready())
    }

    fn cleaner(&self) -> Cleaner<'_> {
        let own = self.context.cleaner();
        Cleaner { ledger: self.share.as_ref().map(|share| &share.ledger).or(own.ledger), ..own }
    }

    /// Runs `step`, unless the guard has outlived its test. If that happens meanwhile, the error says so too.
    pub fn during_its_test<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let check = || {
            if !self.is_outlived.load(Ordering::Relaxed) {
                return Ok(());
            }
            let fate = if self.is_borrowed() { "was lent to" } else { "went with" };
            Err(Error::Invalid(format!(
                "sandbox {} {fate} test {}, and its guard was used after that test had ended\n  \
                 for one sandbox in several tests, call `fixture.sandbox().context(key)` in each",
                self.name, self.test
            )))
        };
        check()?;
        step().or_else(|error| check().and(Err(error)))
    }

    pub(crate) fn key(&self) -> SandboxKey {
        SandboxKey { workspace: self.workspace.clone(), name: self.name.clone() }
    }

    /// The label that the create must set, if the name alone does not show whose the sandbox is.
    pub fn ownership_label(&self) -> Option<(String, String)> {
        let claim = self.claim();
        (claim.proof == Proof::Labelled).then(|| (Object::CLAIM_LABEL.to_owned(), claim.token))
    }

    /// The CLI, set to this sandbox's workspace.
    pub fn cli(&self) -> RecordingCli {
        self.context.cli.in_workspace(&self.workspace)
    }

    /// Has `paths` copied out of the sandbox if its test fails or is killed.
    pub fn collect_on_failure(&self, paths: Vec<String>) -> Result<()> {
        self.update(|claim| claim.collect = paths)
    }

    /// Attaches to the main process, unless an attachment is open.
    pub fn attach(&self) -> Result<Arc<Job>> {
        self.attachment.open(&self.cli(), &self.context.jobs, &self.name)
    }

    /// The gateway's record of this sandbox. A successor with the same name does not count.
    pub fn find_record(&self, cli: &RecordingCli) -> Result<Option<Record>> {
        let record = cli.record(&mut self.claim())?;
        if let Some(record) = &record {
            self.update(|claim| {
                claim.id = Some(record.id.clone());
                self.context.observer.place(claim);
            })?;
        }
        Ok(record.map(Record::without_claim_label))
    }

    /// Like [`find_record`](Self::find_record), but a missing record is an error.
    pub fn record(&self, cli: &RecordingCli) -> Result<Record> {
        self.find_record(cli)?.ok_or_else(|| Error::NotFound(self.name.clone()))
    }

    /// Fails if a call by name could reach another sandbox. Every call that the CLI makes is by name.
    pub fn check_name(&self, deadline: Deadline) -> Result<()> {
        self.update(|claim| self.context.observer.place(claim))?;
        let claim = self.claim();
        if claim.is_gone() {
            return Err(Error::NotFound(self.name.clone()));
        }
        let is_reserved = claim.id.is_none() && claim.proof == Proof::Generated;
        let first_look = deadline.step(self.context.settings().step_timeout() / 4);
        if is_reserved || self.context.backends().has_live_resource(&claim, first_look) {
            return Ok(());
        }
        match self.cli().unrecorded().by(deadline).get(&self.name) {
            Ok(Some(record)) if claim.owns(&record) => self.update(|claim| claim.id = Some(record.id)),
            Ok(Some(_)) => Err(Error::NameReused(self.name.clone())),
            Err(error) if !error.is(Complaint::NoWorkspace) => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs `start`, unless the sandbox's removal has begun. No removal can begin meanwhile.
    pub(crate) fn unless_removed<T>(&self, start: impl FnOnce(&Claim) -> Result<T>) -> Result<T> {
        let inner = lock(&self.inner);
        if inner.released || inner.claim.is_gone() {
            return Err(Error::Invalid(format!("the test ended before sandbox {} could be created", self.name)));
        }
        start(&inner.claim)
    }

    /// Changes the claim and saves it, unless the sandbox has gone meanwhile.
    pub(crate) fn update(&self, change: impl FnOnce(&mut Claim)) -> Result<()> {
        let claim = &mut lock(&self.inner).claim;
        let before = claim.clone();
        if !claim.is_gone() {
            change(claim);
        }
        if *claim == before || self.is_borrowed() { Ok(()) } else { self.cleaner().save(claim) }
    }

    /// Finds the Sandbox resource that has the gateway's `id`, and notes both in the claim.
    ///
    /// A missing resource is an error: the context names another cluster, and every audit would pass.
    pub(crate) fn locate(&self, id: &str) -> Result<()> {
        let TestContext { process, observer, auditor, .. } = &*self.context;
        let mut located = Claim { id: Some(id.into()), ..self.claim() };
        let found = process.backends.resource(&mut located, Deadline::after(self.context.settings().delete_timeout));
        self.update(|claim| (claim.id, claim.resource) = (located.id, located.resource))?;
        match found {
            Look::There(resource) => {
                observer.found(&resource);
                auditor.enter(resource.namespace.as_deref().unwrap_or_default())
            }
            Look::CouldNotTell(error) if !error.is_forbidden() => Err(error),
            // The test has deleted it meanwhile.
            _ if self.claim().state != State::Open => Ok(()),
            _ => self.mismatch().map_or(Ok(()), Err),
        }
    }

    /// Notes that the gateway has the sandbox and the cluster, if there is one, does not.
    fn mismatch(&self) -> Option<Error> {
        Some(self.context.auditor.distrust(Error::Mismatch {
            sandbox: self.name.clone(),
            context: self.context.backends().cluster.as_ref()?.context().into(),
            searched: format!("in namespace {}, or in any other that it may list", self.context.settings().namespace),
        }))
    }

    /// Removes the sandbox because the test asks for it. After a failure, `Drop` will try again.
    pub fn delete(self: &Arc<Self>) -> Result<()> {
        let claim = &mut self.lock_for_removal().claim;
        if claim.is_gone() { Ok(()) } else { self.remove(claim, false) }
    }

    /// Leaves the sandbox in place for good, or where nothing may be kept until the test ends.
    pub fn keep(&self) {
        if self.context.settings().may_keep {
            self.keep_claim(&mut lock(&self.inner).claim, None);
        } else {
            self.outlives_guard.store(true, Ordering::Relaxed);
        }
    }

    /// Removes the sandbox because its guard was dropped. A failure waits for the fixture, and is
    /// returned only if there is none.
    pub fn guard_dropped(self: &Arc<Self>) -> Result<()> {
        if self.outlives_guard.load(Ordering::Relaxed) {
            return Ok(());
        }
        if !self.has_fixture || !self.context.settings().keep_failed {
            return self.release_for_guard();
        }
        // `Drop` cannot see an error on its way out through `?`. The test's next step shows that there
        // was none, and otherwise the fixture keeps the sandbox.
        let sandbox = Arc::downgrade(self);
        let remove = move || sandbox.upgrade().into_iter().for_each(|sandbox| drop(sandbox.release_for_guard()));
        lock(&self.context.put_off).push(Box::new(remove));
        Ok(())
    }

    fn lock_for_removal(self: &Arc<Self>) -> MutexGuard<'_, Inner> {
        (self.before_removal)(self);
        lock(&self.inner)
    }

    fn release_for_guard(self: &Arc<Self>) -> Result<()> {
        let mut inner = self.lock_for_removal();
        match self.release(&mut inner, false, std::thread::panicking()) {
            Err(error) if self.has_fixture => {
                inner.failure = Some(error);
                Ok(())
            }
            result => result.inspect_err(|leak| self.context.note_leak(&inner.claim.attempt, leak)),
        }
    }

    /// Removes the sandbox if its guard has not, and returns whichever of them failed.
    pub(crate) fn test_ended(self: &Arc<Self>, passed: bool) -> Result<()> {
        let mut inner = self.lock_for_removal();
        self.is_outlived.store(inner.claim.is_open() && !self.is_borrowed(), Ordering::Relaxed);
        inner.failure.take().map_or_else(|| self.release(&mut inner, passed, !passed), Err)
    }

    /// A shared sandbox is still there for the test's deferred cleanups, so its guard lasts until now.
    pub(crate) fn cleanups_ended(&self) {
        self.is_outlived.fetch_or(self.is_borrowed(), Ordering::Relaxed);
    }

    /// `passed` and `failed` say what is known of the test's outcome.
    fn release(&self, inner: &mut Inner, passed: bool, failed: bool) -> Result<()> {
        let stays = self.is_borrowed();
        if failed {
            self.clues.test_failed();
            // The test has kept it, so no removal comes to save its evidence.
            if inner.claim.state == State::Kept {
                self.preserve(&inner.claim);
            }
        }
        if stays && !failed || !inner.claim.is_open() || std::mem::replace(&mut inner.released, true) {
            return Ok(());
        }
        self.context.lane.lift_for_removal(self.key());
        match self.context.plan(&inner.claim, &[], failed) {
            Step::Keep(expires) => {
                self.preserve(&inner.claim);
                self.keep_claim(&mut inner.claim, expires);
            }
            _ if stays => self.preserve(&inner.claim),
            _ => return self.remove(&mut inner.claim, passed),
        }
        Ok(())
    }

    fn preserve(&self, claim: &Claim) {
        self.clues.collect(&self.context, &self.attachment, claim);
    }

    fn keep_claim(&self, claim: &mut Claim, expires: Option<SystemTime>) {
        if claim.is_open() {
            self.cleaner().carry_out(claim, &Step::Keep(expires)).unwrap_or_else(warn);
            let (commands, by_hand) = (commands_for_kept(&claim.name), claim.by_hand());
            warn(format_args!(
                "kept sandbox {} (test {}){}\n{commands}\n  by hand:  {by_hand}",
                claim.name,
                claim.test,
                until(expires)
            ));
        }
    }

    fn remove(&self, claim: &mut Claim, passed: bool) -> Result<()> {
        let (cleaner, settings) = (self.cleaner(), self.context.settings());
        self.context.observer.place(claim);
        if !passed {
            self.preserve(claim);
        }
        if self.has_fixture && claim.resource.is_none() {
            self.check_for_mismatch(claim, Deadline::after(settings.step_timeout() / 2));
        }
        let result = cleaner.carry_out(claim, &Step::Remove);
        self.background.cancel();
        if passed && claim.is_open() {
            self.preserve(claim);
        }
        if claim.is_gone() {
            self.attachment.close();
        }
        self.give_room_back();
        result
    }

    /// If the lane has gone, so has its queue.
    fn give_room_back(&self) {
        if self.has_asked_for_room.swap(false, Ordering::Relaxed) {
            let wish = RoomWish::Give(self.name.clone());
            let _ = self.context.lane.room::<()>(self.context.settings(), &self.test, wish, &Cancel::default());
        }
    }

    /// For a sandbox made by other means, this is the last chance to see that the cluster has it.
    fn check_for_mismatch(&self, claim: &mut Claim, deadline: Deadline) {
        let backends = self.context.backends();
        if backends.cluster.is_some()
            && matches!(self.context.cli.by(deadline).record(claim), Ok(Some(Record { phase: Phase::Ready, .. })))
            && matches!(backends.resource(claim, deadline), Look::Gone)
        {
            self.mismatch();
        }
    }
}
