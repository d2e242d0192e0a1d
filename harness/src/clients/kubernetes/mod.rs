//! The one door to Kubernetes. Every call blocks, and every call has a deadline.

mod link;
mod select;
mod watch;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kube::api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::link::{Failure, Link};
pub use self::select::Select;
use self::select::path;
pub(crate) use self::watch::{Change, Following};
use crate::clients::settings::Settings;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::process::shell_line;
use crate::{Error, Result};

const PAGE_SIZE: u32 = 2000;
const LONGEST_REQUEST: Duration = Duration::from_secs(30);

/// How long a read is repeated while the server is unreachable or asks for patience.
const RETRY_FOR: Duration = Duration::from_secs(2);

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// A cluster, as one kubeconfig context reaches it.
#[derive(Clone)]
pub struct Cluster {
    link: Arc<Link>,
    sandboxes: Arc<OnceLock<Kind>>,
    patience: Duration,
    deadline: Option<Deadline>,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: Cursor,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cursor {
    resource_version: String,
    r#continue: String,
}

#[derive(Clone, Deserialize)]
struct Partial {
    metadata: Object,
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

    /// The version of the Sandbox API that the gateway uses here.
    pub fn sandbox_kind(&self) -> Result<Kind> {
        if let Some(kind) = self.sandboxes.get() {
            return Ok(*kind);
        }
        let action = "find the Sandbox API";
        let versions = match self.read::<Value>(action, || bare("/apis/agents.x-k8s.io")) {
            Err(error) if error.http_status() == Some(404) => Vec::new(),
            group => group?["versions"].as_array().cloned().unwrap_or_default(),
        };
        let served: Vec<_> = versions.iter().filter_map(|version| version["groupVersion"].as_str()).collect();
        let kind = Kind::SANDBOXES.into_iter().find(|kind| served.contains(&kind.api_version)).ok_or_else(|| {
            let cause = match served.as_slice() {
                [] => "agents.x-k8s.io is not served; install Agent Sandbox, or name the gateway's cluster".into(),
                served => format!("v1beta1 or v1alpha1 is needed, but only {} is served", served.join(", ")),
            };
            self.failed(action, Failure { status: Some(404), cause })
        })?;
        Ok(*self.sandboxes.get_or_init(|| kind))
    }

    /// The metadata of the selected Sandboxes.
    pub fn sandboxes(&self, select: &Select) -> Result<Vec<Object>> {
        self.list(self.sandbox_kind()?, select)
    }

    /// The metadata of the selected objects, from a fresh read of every page.
    pub fn list(&self, kind: Kind, select: &Select) -> Result<Vec<Object>> {
        Ok(self.list_with_version(kind, select)?.0)
    }

    /// The selected objects, whole.
    pub fn list_whole(&self, kind: Kind, select: &Select) -> Result<Vec<Value>> {
        Ok(self.pages(kind, select, Request::list)?.0)
    }

    fn list_with_version(&self, kind: Kind, select: &Select) -> Result<(Vec<Object>, String)> {
        let (items, version) = self.pages::<Partial>(kind, select, Request::list_metadata)?;
        Ok((items.into_iter().map(|item| Object { kind, ..item.metadata }).collect(), version))
    }

    fn pages<T: DeserializeOwned>(
        &self,
        kind: Kind,
        select: &Select,
        list: fn(&Request, &ListParams) -> Built,
    ) -> Result<(Vec<T>, String)> {
        let action = format!("list {}", select.describe(kind));
        let request = Request::new(path(kind, select.namespace.as_deref()));
        let mut params = ListParams::default().limit(PAGE_SIZE);
        (params.label_selector, params.field_selector) = (select.labels.clone(), select.fields.clone());
        let mut items = Vec::new();
        loop {
            let page: Page<T> = self.read(&action, || list(&request, &params))?;
            items.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok((items, page.metadata.resource_version));
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    /// The JSON at `path`, such as `/version`.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.read(&format!("read {path}"), || bare(path))
    }

    /// Whether the API server says that it is ready.
    pub fn is_ready(&self) -> bool {
        let ask = |client: kube::Client| async move {
            Ok(client.request_text(bare("/readyz").map_err(Failure::other)?).await?)
        };
        self.link.block(self.request_deadline(), ask).is_ok()
    }

    /// Creates `object`, filling in its kind, and returns it whole.
    pub fn create(&self, kind: Kind, mut object: Value) -> Result<Value> {
        (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.name.into());
        let request = Request::new(path(kind, object["metadata"]["namespace"].as_str()));
        let action = format!("create {} {}", kind.name, object["metadata"]["name"].as_str().unwrap_or_default());
        self.write(action.trim(), request.create(&PostParams::default(), object.to_string().into()))
    }

    /// Applies a merge patch to `name`, which may end in `/status`, and returns the object whole.
    pub fn patch(&self, kind: Kind, namespace: Option<&str>, name: &str, patch: Value) -> Result<Value> {
        let (request, params, patch) =
            (Request::new(path(kind, namespace)), PatchParams::default(), Patch::Merge(patch));
        let built = match name.split_once('/') {
            Some((name, part)) => request.patch_subresource(part, name, &params, &patch),
            None => request.patch(name, &params, &patch),
        };
        self.write(&format!("patch {} {name}", kind.name), built)
    }

    /// Deletes `object` by UID, so never a successor of the same name. It may be gone already.
    ///
    /// A Sandbox is refused: only the library's cleanup layer may decide to delete one.
    pub fn delete(&self, object: &Object) -> Result<()> {
        if Kind::SANDBOXES.contains(&object.kind) {
            return Err(Error::Invalid(format!("{object} can be deleted only through its claim")));
        }
        self.delete_by_uid(object)
    }

    pub(crate) fn delete_by_uid(&self, object: &Object) -> Result<()> {
        let preconditions = Preconditions { uid: Some(object.uid.clone()), resource_version: None };
        let params = DeleteParams::background().preconditions(preconditions);
        let request = Request::new(path(object.kind, object.namespace.as_deref())).delete(&object.name, &params);
        match self.write(&format!("delete {object}"), request) {
            Err(error) if !matches!(error.http_status(), Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }

    /// The log of one container of `pod`.
    pub(crate) fn logs(&self, pod: &Object, params: &LogParams) -> Result<String> {
        let request = Request::new(path(Kind::POD, pod.namespace.as_deref())).logs(&pod.name, params);
        let bytes = self.link.block(self.request_deadline(), |client| async move {
            let stream = client.request_stream(request.map_err(Failure::other)?).await?;
            let mut bytes = Vec::new();
            futures_util::io::copy_buf(stream, &mut bytes).await.map_err(Failure::other)?;
            Ok(bytes)
        });
        let bytes = bytes.map_err(|failure| self.failed(&format!("read the log of {pod}"), failure))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn read<T: DeserializeOwned>(&self, action: &str, request: impl Fn() -> Built) -> Result<T> {
        let deadline = self.request_deadline();
        let mut result = self.send(deadline, request());
        for () in deadline.step(RETRY_FOR).ticks() {
            if !matches!(result, Err(Failure { status: None | Some(429 | 500..), .. })) || deadline.passed() {
                break;
            }
            result = self.send(deadline, request());
        }
        result.map_err(|failure| self.failed(action, failure))
    }

    fn write(&self, action: &str, request: Built) -> Result<Value> {
        self.send(self.request_deadline(), request).map_err(|failure| self.failed(action, failure))
    }

    fn send<T: DeserializeOwned>(&self, deadline: Deadline, request: Built) -> Result<T, Failure> {
        let request = request.map_err(Failure::other)?;
        let text = self.link.block(deadline, |client| async move { Ok(client.request_text(request).await?) })?;
        serde_json::from_str(&text).map_err(Failure::other)
    }

    fn request_deadline(&self) -> Deadline {
        self.deadline.map_or(Deadline::after(self.patience), |deadline| deadline.step(self.patience))
    }

    fn failed(&self, action: &str, Failure { status, cause }: Failure) -> Error {
        Error::Kubernetes { action: action.into(), context: self.context().into(), status, cause }
    }
}

fn bare(path: &str) -> Built {
    http::Request::get(path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)
}
