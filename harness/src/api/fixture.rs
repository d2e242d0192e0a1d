//! The fixture: it owns a test's sandboxes, and audits what the test leaves.

use std::ffi::OsStr;
use std::fmt;
use std::net::IpAddr;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use sandbox_harness_core::attempt::Attempt;
use sandbox_harness_core::attempt::commands::request::{Recipient, Request};
use sandbox_harness_core::attempt::ownership::deferred::Deferred;
use sandbox_harness_core::clients::cli::words;
use sandbox_harness_core::clients::settings::Overrides;
use sandbox_harness_core::model::invariants::{Invariant, Verdict};
use sandbox_harness_core::model::names;
use sandbox_harness_core::model::room::RoomWish;
use sandbox_harness_core::model::timeline::describe::last_call;
use sandbox_harness_core::model::timeline::{Outcome, Timeline, What};
use sandbox_harness_core::store::run_folder::Header;
use sandbox_harness_core::store::run_folder::recording_cli::RecordingCli;
use sandbox_harness_core::util::threads::off_thread;

use super::builder::SandboxBuilder;
use super::command::Command;
use super::fixture_builder::FixtureBuilder;
use super::guard::{self, SandboxGuard};
use super::panics::mask_panics;
use crate::{Error, Record, Result};

/// One test's sandboxes, and the audit that follows it.
///
/// [`#[sandbox_harness::test]`](macro@crate::test) starts and finishes it for you. Otherwise end the
/// test with [`finish`](Self::finish). A fixture that is dropped instead cleans up and
/// audits too, and panics on a leak, but it cannot tell whether the test passed: it saves evidence,
/// and under `SANDBOX_E2E_KEEP=failed` it keeps the sandboxes.
#[must_use = "dropping the fixture ends the test"]
pub struct Fixture {
    pub(super) attempt: Arc<Attempt>,
    /// Whether `finish` has ended the test, which leaves `Drop` nothing to do.
    finished: bool,
}

impl Fixture {
    /// Checks the settings, and notes which Sandboxes are there already.
    ///
    /// The test's name is that of its thread, as `cargo test` and nextest set it.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Describes a fixture with settings of its own.
    pub fn builder() -> FixtureBuilder {
        FixtureBuilder::default()
    }

    pub(crate) async fn start_as(header: Header, overrides: Overrides) -> Result<Self> {
        mask_panics();
        let attempt = off_thread(move |_| Attempt::begin_with(&header, true, &overrides)).await?;
        Ok(Self { attempt, finished: false })
    }

    pub(crate) async fn with_room_for(self, sandboxes: Option<usize>) -> Result<Self> {
        let (Some(count), attempt) = (sandboxes, Arc::clone(&self.attempt)) else { return Ok(self) };
        let reserve = move |cancel| attempt.context().await_room(attempt.test(), RoomWish::Reserve(count), &cancel);
        match off_thread(reserve).await {
            Ok(()) => Ok(self),
            Err(error) => self.finish_with(Err(error.clone())).await.and(Err(error)),
        }
    }

    /// Describes a new sandbox.
    #[track_caller]
    pub fn sandbox(&self) -> SandboxBuilder {
        SandboxBuilder::new(Arc::clone(&self.attempt))
    }

    /// Returns a guard with a new name, for a sandbox that the test then creates by other means.
    ///
    /// ```no_run
    /// # async fn example(fixture: &sandbox_harness::Fixture) -> sandbox_harness::Result<()> {
    /// let sandbox = fixture.reserve().await?;
    /// fixture.openshell(["sandbox", "create", "--name", sandbox.name()]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn reserve(&self) -> Result<SandboxGuard> {
        let claim = |attempt: &Attempt| attempt.claim_new(None, &attempt.settings().workspace);
        SandboxGuard::arm(Arc::clone(&self.attempt), self.attempt.settings().operation_timeout, claim).await
    }

    /// Guards a sandbox that the test has created by other means.
    ///
    /// Nothing guards it before this call, so prefer [`reserve`](Self::reserve). A sandbox that was
    /// there before the fixture started is refused, and so is one that another live run owns.
    pub async fn adopt(&self, name: &str) -> Result<SandboxGuard> {
        self.guard_existing(name, false).await
    }

    /// Like [`adopt`](Self::adopt), for a sandbox that may be older than the test. **It is deleted**
    /// when its guard is dropped, whoever made it, unless another live run owns it.
    pub async fn take_over(&self, name: &str) -> Result<SandboxGuard> {
        self.guard_existing(name, true).await
    }

    async fn guard_existing(&self, name: &str, takes_over: bool) -> Result<SandboxGuard> {
        let (name, timeout) = (name.to_owned(), self.attempt.settings().operation_timeout);
        SandboxGuard::arm(Arc::clone(&self.attempt), timeout, move |attempt| attempt.adopt(&name, takes_over)).await
    }

    /// The record of any sandbox, or `None` if the gateway has none by that name.
    pub async fn get(&self, name: &str) -> Result<Option<Record>> {
        names::check(name)?;
        let name = name.to_owned();
        Ok(self.with_cli(move |cli| cli.get(&name)).await?.map(Record::without_claim_label))
    }

    /// Every sandbox that has all of `labels`, whoever's it is.
    pub async fn list(&self, labels: &[(&str, &str)]) -> Result<Vec<Record>> {
        self.list_in(&self.attempt.settings().workspace, labels).await
    }

    /// Like [`list`](Self::list), in another workspace.
    pub async fn list_in(&self, workspace: &str, labels: &[(&str, &str)]) -> Result<Vec<Record>> {
        let workspace = workspace.to_owned();
        let labels: Vec<_> = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let records = self.with_cli(move |cli| {
            cli.in_workspace(&workspace).list(&labels.iter().map(|(key, value)| (&**key, &**value)).collect::<Vec<_>>())
        });
        Ok(records.await?.into_iter().map(Record::without_claim_label).collect())
    }

    /// A call of the CLI with any arguments. Await it, after setting any of [`Command`]'s options.
    /// Nothing runs until then, so it can be given to [`defer`](Self::defer).
    #[track_caller]
    pub fn openshell<I>(&self, args: I) -> Command
    where
        I: IntoIterator<Item: AsRef<OsStr>>,
    {
        let target = Recipient::Cli(Arc::clone(self.attempt.context()));
        Command::new(Request::new(target, words(args), self.attempt.settings().operation_timeout))
    }

    /// A Kubernetes client for the gateway's cluster, whose default namespace is that of the sandboxes.
    ///
    /// It works on any runtime. What the test creates through it is the test's to remove.
    pub fn kube(&self) -> Result<kube::Client> {
        Ok(self.attempt.context().cluster()?.client(&self.attempt.settings().namespace))
    }

    /// The namespace of the gateway's sandboxes. In a managed workspace, a sandbox's
    /// [`resource`](SandboxGuard::resource) names another.
    pub fn namespace(&self) -> &str {
        &self.attempt.settings().namespace
    }

    /// Lets sandboxes reach a server that the test runs on `port`, and returns the address for them to use. The name
    /// `host.openshell.internal` leads there too.
    ///
    /// Where Pods cannot reach this machine, the lane's relay passes the port on until the test ends. Let the server
    /// listen on `0.0.0.0`, which works with a relay and without.
    pub async fn expose(&self, port: u16) -> Result<SocketAddr> {
        let context = Arc::clone(self.attempt.context());
        off_thread(move |_| context.lane().expose(context.settings(), port)).await
    }

    /// The address at which a sandbox reaches this machine, for a server that the test runs.
    ///
    /// A lane sets it as `OPENSHELL_E2E_HOST_GATEWAY_IP`, and makes `host.openshell.internal` resolve
    /// to it in sandboxes. The sandbox's policy must still allow the request.
    pub fn host_address(&self) -> Result<IpAddr> {
        self.attempt.settings().host_address()
    }

    /// Runs `cleanup` when the test ends: after its sandboxes have gone, latest first, each within
    /// `SANDBOX_E2E_DELETE_TIMEOUT`. A failure fails the test.
    ///
    /// It runs on a runtime of its own. It does not run if the process dies, or while
    /// `SANDBOX_E2E_KEEP=failed` keeps the sandboxes. For a CLI command, use
    /// [`defer_openshell`](Self::defer_openshell), which outlives the process.
    pub fn defer<T, E: fmt::Display>(
        &self,
        what: impl Into<String>,
        cleanup: impl IntoFuture<Output = Result<T, E>, IntoFuture: Send + 'static>,
    ) {
        self.attempt.defer(Deferred::new(what.into(), cleanup.into_future()));
    }

    /// Adds `bytes` to the test's evidence, as the file `attachments/NAME`. The report shows it if the test fails.
    ///
    /// Secrets are masked, except in compressed data. A second file of the same name replaces the first. The last 2 MiB
    /// of a file are kept, and 100 files and 16 MiB of one test. The evidence says what was left out.
    pub fn attach(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        self.attempt.cli().recorder.attach(name.as_ref(), bytes.as_ref());
    }

    /// What has happened to the test's sandboxes so far.
    pub fn timeline(&self) -> Timeline {
        self.attempt.context().catch_up();
        self.attempt.timeline()
    }

    /// Fails unless `invariants` hold on the timeline so far. A gap in the timeline fails it too.
    pub fn assert(&self, invariants: &[Invariant]) -> Result<()> {
        let verdict = self.timeline().check(invariants);
        if let Verdict::Violated(breaches) = &verdict {
            breaches.iter().for_each(|found| self.attempt.cli().recorder.note(Some(&found.sandbox), What::from(found)));
        }
        if verdict == Verdict::Holds { Ok(()) } else { Err(Error::Invariant(verdict)) }
    }

    /// Ends a test that has passed: removes its sandboxes, runs what it deferred, and audits.
    pub async fn finish(self) -> Result<()> {
        self.finish_with(Ok(())).await
    }

    /// Ends a test with the `result` of its body, which the evidence then records. The returned
    /// error holds that failure first, then any from cleaning up.
    ///
    /// For another error type, such as `anyhow::Error`, pass `result.map_err(Error::other)`.
    pub async fn finish_with(mut self, result: Result<()>) -> Result<()> {
        self.finished = true;
        let attempt = Arc::clone(&self.attempt);
        let outcome = if result.is_ok() { Outcome::Passed } else { Outcome::Failed };
        off_thread(move |_| attempt.end(outcome, result.err())).await
    }

    async fn with_cli<T: Send + 'static>(
        &self,
        job: impl FnOnce(&RecordingCli) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cli = self.attempt.cli().clone();
        self.attempt.context().step(move |cancel| job(&cli.until(cancel))).await
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if self.finished {
            return;
        }
        let outcome = if std::thread::panicking() { Outcome::Panicked } else { Outcome::Unfinished };
        if let Err(error) = self.attempt.end(outcome, None) {
            // A panic here takes the place of any error that the test was returning.
            guard::fail(&Error::Failed(format!("{error}{}", last_call(&self.attempt.cli().recorder.timeline()))));
        }
    }
}

impl fmt::Debug for Fixture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fixture").field("test", &self.attempt.test()).finish_non_exhaustive()
    }
}
