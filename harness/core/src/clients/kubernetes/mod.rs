//! All access to Kubernetes. Every call blocks, and every call has a deadline.
//!
//! Paths, queries and decoding are kube's: `Api`, `ApiResource` and `watcher`. Three things are
//! written here. Paging, because `Api::list` returns one page. Waiting for objects to go, because
//! `watcher` retries for ever and cannot say when it last saw the truth. And the connection: `access`
//! says what kube's lacks, and `transport` adds the deadline for an answer and one policy for retries.

mod access;
mod anonymous;
mod diagnosis;
mod discovery;
mod failure;
mod link;
mod read;
mod retry;
mod select;
mod transport;
mod watch;
mod write;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::Client;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};

pub use self::anonymous::AnonymousClient;
pub use self::diagnosis::{Cause, Outlook};
use self::failure::Failure;
use self::link::Link;
pub(crate) use self::link::Task;
pub use self::select::Select;
use self::transport::Purpose;
pub(crate) use self::watch::Change;
use crate::clients::settings::Settings;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::process::shell_line;
use crate::{Error, Result};

/// The most time that a call gets if it has no deadline of its own.
const MOST_PATIENCE: Duration = Duration::from_secs(90);

/// A cluster, as one kubeconfig context reaches it.
///
/// Objects come in three forms. `list` gives only their metadata, as [`Object`]s. The methods that end in `_typed` give
/// the types of `k8s-openapi`, or a [`Sandbox`](crate::model::sandbox::Sandbox), and are for code that reads fields.
/// Those that end in `_whole` give JSON with every field, and are for evidence and for users.
///
/// A call retries by itself while the API server is away or busy, or a credential is being renewed.
#[derive(Clone)]
pub struct Cluster {
    link: Arc<Link>,
    sandboxes: Arc<OnceLock<Kind>>,
    deadline: Option<Deadline>,
}

impl Cluster {
    /// The cluster that `settings` name, if they name one. Nothing is contacted yet.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        let Some((variable, context)) = &settings.context else { return Ok(None) };
        let patience = settings.delete_timeout.min(MOST_PATIENCE);
        Ok(Some(Self {
            link: Arc::new(Link::new(&settings.environment, variable, context, patience)?),
            sandboxes: Arc::default(),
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

    pub fn server(&self) -> &str {
        &self.link.server
    }

    /// The plural of a kind's name, as URLs have it.
    pub fn plural_of(kind: &str) -> String {
        ApiResource::from_gvk(&GroupVersionKind::gvk("", "", kind)).plural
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

    /// A client for code that is not the harness's own, on any runtime. It shares this cluster's
    /// credential, its renewal and its retries. `namespace` is the client's default.
    pub fn client(&self, namespace: &str) -> Client {
        transport::client(&self.link, Purpose::Test, namespace)
    }

    /// A client that reaches and trusts the API server as this cluster does, but has no credential
    /// and impersonates nobody. It never retries and has no deadline.
    pub fn anonymous_client(&self) -> Result<AnonymousClient> {
        let session = self.link.anonymous_session();
        session.map(AnonymousClient).map_err(|failure| self.failed("prepare a connection", failure))
    }

    /// Runs `job` and blocks until it ends. In an error, `action` follows "could not".
    fn call<T, F>(&self, action: &str, job: impl FnOnce(Client) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let deadline = self.call_deadline();
        let client = transport::client(&self.link, Purpose::Call(deadline), "default");
        self.link.block(deadline, job(client)).map_err(|failure| self.failed(action, failure))
    }

    fn call_deadline(&self) -> Deadline {
        self.deadline.map_or_else(|| self.link.default_deadline(), |deadline| deadline.step(Duration::MAX))
    }

    fn failed(&self, action: &str, Failure { status, cause, .. }: Failure) -> Error {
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
