//! The connection to one API server, shared by all clones of a `Cluster`.
//!
//! Requests run on a runtime of the harness's own. `Drop` may run on a single-threaded runtime,
//! which it blocks, or on no runtime at all, so the caller's cannot be used.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use super::access::{Access, Session, plugin_silence};
use super::failure::{Class, Failure, server_silence};
use super::retry::History;
use crate::Result;
use crate::clients::environment::Environment;
use crate::util::deadline::Deadline;
use crate::util::threads::lock;
use crate::util::warn;

/// How long a blocked caller waits past its deadline for the job's own, more telling, result.
const HANDOVER: Duration = Duration::from_millis(250);

/// After this long, a blocked caller tells the user what it is waiting for.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(10);

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("sandbox-harness").enable_all().build().expect("a thread can be started")
});

/// A task on the harness's runtime, which ends when this is dropped.
pub struct Task(pub(super) AbortHandle);

impl Task {
    pub(super) fn spawn(job: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(job).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) struct Link {
    pub(super) context: String,
    pub(super) server: String,
    /// The time for a request that has no deadline of its own, and for a credential plugin.
    pub(super) patience: Duration,
    pub(super) history: Mutex<History>,
    /// Locked while a plugin runs, so that concurrent requests share one run.
    access: Arc<tokio::sync::Mutex<Access>>,
    has_plugin: bool,
}

impl Link {
    /// Finds `context` in the kubeconfig. Nothing is contacted yet.
    pub(super) fn new(
        environment: &Environment,
        variable: &'static str,
        context: &str,
        patience: Duration,
    ) -> Result<Self> {
        let access = Access::new(environment, variable, context, patience)?;
        Ok(Self {
            context: context.into(),
            server: access.server().into(),
            patience,
            history: Mutex::default(),
            has_plugin: access.has_plugin(),
            access: Arc::new(access.into()),
        })
    }

    /// The deadline of a call that was given none.
    pub(super) fn default_deadline(&self) -> Deadline {
        Deadline::after(lock(&self.history).patience_left(self.patience))
    }

    /// The session for the next request.
    pub(super) async fn session(&self) -> Result<Arc<Session>, Failure> {
        let mut access = Arc::clone(&self.access).lock_owned().await;
        let session = tokio::task::spawn_blocking(move || access.session()).await.map_err(Failure::other)?;
        session.map_err(|problem| Failure::new(Class::Untrusted, problem))
    }

    /// The failure of a request whose deadline passed before it had a session.
    pub(super) fn slow_session(&self, deadline: Deadline) -> Failure {
        let silence = if self.has_plugin { plugin_silence } else { server_silence };
        Failure::new(Class::Unreachable, silence(deadline.budget()))
    }

    /// Connections that carry no credential.
    pub(super) fn anonymous_session(self: &Arc<Self>) -> Result<Session, Failure> {
        let access = Arc::clone(&self.access);
        let open = async move { access.lock().await.anonymous_session().map_err(Failure::other) };
        self.block(Deadline::after(self.patience), open)
    }

    /// Runs `job` to its end or to the deadline, blocking the caller.
    pub(super) fn block<T: Send + 'static>(
        &self,
        deadline: Deadline,
        job: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let (sender, receiver) = mpsc::channel();
        let _task = Task::spawn(async move { drop(sender.send(job.await)) });
        let limit = Deadline::after(deadline.remaining() + HANDOVER);
        loop {
            match receiver.recv_timeout(limit.remaining().min(ANNOUNCE_AFTER)) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if deadline.remaining() > HANDOVER => self.announce_outage(),
                Err(RecvTimeoutError::Timeout) if !limit.passed() => {}
                Err(_) => return Err(Failure::new(Class::Uncertain, server_silence(deadline.budget()))),
            }
        }
    }

    /// Says once for each outage why nothing is happening.
    fn announce_outage(&self) {
        let mut history = lock(&self.history);
        let Some(outage) = history.outage.as_mut().filter(|outage| !outage.announced) else { return };
        outage.announced = true;
        let message = format!("still trying to reach Kubernetes (context {}): {}", self.context, outage.cause);
        drop(history);
        warn(message);
    }
}
