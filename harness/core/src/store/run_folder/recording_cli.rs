//! The CLI, with every call recorded on one attempt's timeline and in its `calls.log`.

use std::ffi::OsStr;
use std::panic::Location;
use std::process::Stdio;
use std::sync::Arc;

use super::live_output::LiveOutput;
use super::recorder::Recorder;
use crate::clients::cli::{Call, Cli, Invocation, PermittedCall, Reply, items, records};
use crate::model::item::{Item, Noun};
use crate::model::timeline::What;
use crate::policy::Permit;
use crate::util::deadline::Deadline;
use crate::util::process::Process;
use crate::util::threads::Cancel;
use crate::{Output, Record, Result};

/// A [`Cli`] whose calls are recorded.
#[derive(Clone)]
pub struct RecordingCli {
    /// The client underneath. Calls made through it directly are not recorded.
    pub client: Cli,
    pub recorder: Arc<Recorder>,
}

impl RecordingCli {
    /// For calls that belong to no test. They are recorded in memory only.
    pub fn outside_any_test(client: Cli) -> Self {
        Self { client, recorder: Arc::default() }
    }

    /// The same client, for calls that are not the test's own.
    pub(crate) fn unrecorded(&self) -> Self {
        Self::outside_any_test(self.client.clone())
    }

    /// The same recorder, with a changed client.
    pub fn with(&self, change: impl FnOnce(&Cli) -> Cli) -> Self {
        Self { client: change(&self.client), recorder: Arc::clone(&self.recorder) }
    }

    /// See [`Cli::in_workspace`].
    pub fn in_workspace(&self, workspace: &str) -> Self {
        self.with(|client| client.in_workspace(workspace))
    }

    /// See [`Cli::by`].
    pub fn by(&self, deadline: Deadline) -> Self {
        self.with(|client| client.by(deadline))
    }

    /// The same client, whose calls go to `replica` if one is named.
    pub(crate) fn on_replica(&self, replica: Option<usize>) -> Result<Self> {
        let client = replica.map_or_else(|| Ok(self.client.clone()), |replica| self.client.on_replica(replica))?;
        Ok(Self { client, recorder: Arc::clone(&self.recorder) })
    }

    /// The same client, for calls that this line of the test makes.
    pub fn called_from(&self, source: Option<&'static Location<'static>>) -> Self {
        let mut cli = self.clone();
        cli.client.source = source;
        cli
    }

    pub fn until(&self, cancel: Cancel) -> Self {
        self.with(|client| client.until(cancel))
    }

    pub fn start(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>, stdin: Stdio) -> Result<RecordedCall> {
        self.spawn(self.client.prepare(args)?, stdin)
    }

    /// Like [`start`](Self::start), for the call that has this `permit`.
    pub(crate) fn start_permitted(&self, permit: &impl PermittedCall, stdin: Stdio) -> Result<RecordedCall> {
        self.spawn(self.client.prepare_permitted(permit), stdin)
    }

    fn spawn(&self, mut invocation: Invocation, stdin: Stdio) -> Result<RecordedCall> {
        invocation.command.stdin(stdin);
        let span = tracing::info_span!(parent: &self.recorder.span, "cli", command = invocation.line);
        // Invariants rely on a request being on the timeline before it can have any effect.
        let number =
            self.recorder.called_from(&invocation.words, &invocation.line, self.client.replica, self.client.source);
        let call = invocation.spawn()?;
        let live = self.recorder.follow(number, call.process.files());
        Ok(RecordedCall { call, live, number, span, recorder: Arc::clone(&self.recorder) })
    }

    /// Runs the CLI to its end, whatever its status.
    pub fn call(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Reply> {
        self.start(args, Stdio::null())?.finish()
    }

    /// Runs the CLI, and fails unless it exits with status 0.
    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Output> {
        self.call(args)?.checked()
    }

    /// Asks the gateway to delete something. The CLI goes by the name, so the permit must be fresh.
    pub(crate) fn delete(&self, item: &Permit<Item>) -> Result<()> {
        self.around(item).start_permitted(item, Stdio::null())?.finish()?.check()
    }

    /// The provider, profile or workspace that now has the name of `wanted`, whoever owns it.
    pub fn get_item(&self, wanted: &Item) -> Result<Option<Item>> {
        items::get(wanted, |args| self.around(wanted).call(args))
    }

    /// The CLI in the workspace that holds `item`.
    pub(crate) fn around(&self, item: &Item) -> Self {
        if item.noun == Noun::Workspace { self.clone() } else { self.in_workspace(&item.workspace) }
    }

    /// The record that now has this name, whoever owns it. Its phase goes on the timeline.
    pub fn get(&self, name: &str) -> Result<Option<Record>> {
        let asked = self.recorder.now();
        let record = records::get(name, |args| self.call(args))?;
        Ok(record.inspect(|record| self.recorder.note(Some(name), What::Phase { phase: record.phase.clone(), asked })))
    }

    /// Every record that has all of `labels`. All pages share one deadline.
    pub fn list(&self, labels: &[(&str, &str)]) -> Result<Vec<Record>> {
        let cli = self.by(self.client.deadline());
        records::list(labels, |args| cli.call(args))
    }
}

/// A call that is under way. Dropping it records how it ended, and kills the CLI if that still runs.
pub struct RecordedCall {
    call: Call,
    live: Option<LiveOutput>,
    number: u64,
    span: tracing::Span,
    recorder: Arc<Recorder>,
}

impl RecordedCall {
    /// Waits for the CLI to exit, whatever its status.
    pub(crate) fn finish(mut self) -> Result<Reply> {
        self.call.finish_while(|| self.live.iter_mut().for_each(LiveOutput::update))
    }

    /// The whole command line, without secrets.
    pub(crate) fn line(&self) -> &str {
        &self.call.line
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.call.process
    }
}

impl Drop for RecordedCall {
    fn drop(&mut self) {
        let output = self.call.process.output().ok();
        self.span.in_scope(|| tracing::info!(status = output.as_ref().and_then(Output::status), "returned"));
        self.recorder.returned(self.number, output.as_ref());
        self.live.take().into_iter().for_each(LiveOutput::discard);
    }
}
