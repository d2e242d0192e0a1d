//! All access to Kubernetes. Every call blocks, and every call has a deadline.
//!
//! Paths, queries and decoding are kube's: `Api`, `ApiResource` and `watcher`. Three things are
//! written here. Paging, because `Api::list` returns one page. Waiting for objects to go, because
//! `watcher` retries for ever and cannot say when it last saw the truth. And the connection, because
//! kube's has no read timeout and runs a credential plugin with no deadline.

mod link;
mod read;
mod select;
mod watch;
mod write;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

use self::link::{Failure, Link};
pub use self::select::Select;
pub(crate) use self::watch::{Change, Following};
use crate::clients::settings::Settings;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::process::shell_line;
use crate::{Error, Result};

const LONGEST_REQUEST: Duration = Duration::from_secs(30);

/// How long a read is repeated while the server is unreachable or busy.
const RETRY_FOR: Duration = Duration::from_secs(2);

/// A cluster, as one kubeconfig context reaches it.
#[derive(Clone)]
pub struct Cluster {
    link: Arc<Link>,
    sandboxes: Arc<OnceLock<Kind>>,
    patience: Duration,
    deadline: Option<Deadline>,
}

impl Cluster {
    /// The cluster that `settings` name, if they name one. Nothing is contacted yet.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        let Some((variable, context)) = &settings.context else { return Ok(None) };
        Ok(Some(Self {
            link: Arc::new(Link::new(&settings.environment, variable, context)?),
            sandboxes: Arc::default(),
            patience: settings.delete_timeout.min(LONGEST_REQUEST),
            deadline: None,
        }))
    }

    /// The same cluster, with one deadline for all its calls.
    pub fn by(&self, deadline: Deadline) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// The name of the context.
    pub fn context(&self) -> &str {
        &self.link.context
    }

    pub(crate) fn server(&self) -> &str {
        &self.link.server
    }

    /// The kubectl command that applies `verb` to `object`.
    pub fn kubectl(&self, verb: &str, object: &Object) -> String {
        let kind = object.kind.name.to_lowercase();
        let namespace = object.namespace.iter().flat_map(|name| ["-n", name]);
        shell_line(["kubectl", "--context", self.context()].into_iter().chain(namespace).chain([
            verb,
            &kind,
            &object.name,
        ]))
    }

    /// Like [`call`](Self::call), but repeats `job` for a moment while the server is away.
    fn read<T, F>(&self, action: &str, job: impl FnOnce(Client) -> F + Clone + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        let deadline = self.call_deadline();
        let mut result = self.link.block(deadline, job.clone());
        for () in deadline.step(RETRY_FOR).ticks() {
            if !matches!(result, Err(Failure { status: None | Some(429 | 500..), .. })) || deadline.passed() {
                break;
            }
            result = self.link.block(deadline, job.clone());
        }
        result.map_err(|failure| self.failed(action, failure))
    }

    /// Runs `job` and blocks until it ends. In an error, `action` follows "could not".
    fn call<T, F>(&self, action: &str, job: impl FnOnce(Client) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send,
    {
        self.link.block(self.call_deadline(), job).map_err(|failure| self.failed(action, failure))
    }

    fn call_deadline(&self) -> Deadline {
        self.deadline.map_or(Deadline::after(self.patience), |deadline| deadline.step(self.patience))
    }

    fn failed(&self, action: &str, Failure { status, cause }: Failure) -> Error {
        Error::Kubernetes { action: action.into(), context: self.context().into(), status, cause }
    }
}

/// kube's interface to `kind`, in one namespace or in all.
fn api(client: Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let (group, version) = kind.group_and_version();
    let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name), kind.plural);
    match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    }
}

fn to_json(object: DynamicObject) -> serde_json::Value {
    serde_json::to_value(object).unwrap_or_default()
}
