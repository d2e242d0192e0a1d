//! Reading: lists, discovery and logs.

use std::time::Duration;

use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;
use kube::api::{Api, ListParams, LogParams, ObjectList};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::Failure;
use super::transport::{self, Purpose};
use super::{Cluster, Select, api, to_json};
use crate::Result;
use crate::model::fields::decode;
use crate::model::object::{Kind, Object};

const PAGE_SIZE: u32 = 2000;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

impl Cluster {
    /// The version of the Sandbox API that the gateway uses here.
    pub fn sandbox_kind(&self) -> Result<Kind> {
        if let Some(kind) = self.sandboxes.get() {
            return Ok(*kind);
        }
        let action = "find the Sandbox API";
        let versions = match self.call(action, |client| get_json(client, "/apis/agents.x-k8s.io".into())) {
            Err(error) if error.http_status() == Some(404) => Vec::new(),
            group => decode::<APIGroup>(&group?).versions,
        };
        let served: Vec<_> = versions.iter().map(|version| version.group_version.as_str()).collect();
        let kind = Kind::SANDBOXES.into_iter().find(|kind| served.contains(&kind.api_version)).ok_or_else(|| {
            let cause = match served.as_slice() {
                [] => "agents.x-k8s.io is not served; install Agent Sandbox, or name the gateway's cluster".into(),
                served => format!("v1beta1 or v1alpha1 is needed, but only {} is served", served.join(", ")),
            };
            self.failed(action, Failure { status: Some(404), ..Failure::other(cause) })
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

    /// The selected objects, with their spec and status. An odd field reads as missing, and hides no object.
    pub fn list_typed<K: Resource + DeserializeOwned + Default>(&self, select: &Select) -> Result<Vec<K>> {
        Ok(self.list_whole(Kind::of::<K>(), select)?.iter().map(decode).collect())
    }

    /// `object` with its spec and status, or `None` if it has gone. A successor of the same name does not count.
    pub(crate) fn read_typed<K: DeserializeOwned + Default>(&self, object: &Object) -> Result<Option<K>> {
        Ok(self.read_whole(object)?.as_ref().map(decode))
    }

    /// The JSON of the selected objects.
    pub fn list_whole(&self, kind: Kind, select: &Select) -> Result<Vec<Value>> {
        let (namespace, params) = (select.namespace.clone(), first_page(select));
        self.call(&format!("list {}", select.describe(kind)), move |client| async move {
            let api = &api(client, kind, namespace.as_deref());
            Ok(all_pages(params, |params| async move { api.list(&params).await }, to_json).await?.0)
        })
    }

    /// The JSON of `object`, or `None` if it has gone. A successor of the same name does not count.
    pub(crate) fn read_whole(&self, object: &Object) -> Result<Option<Value>> {
        let named = self.list_whole(object.kind, &Select::beside(object).named(&object.name))?;
        // The items of a list leave these two out.
        Ok(named.into_iter().find(|whole| whole["metadata"]["uid"] == object.uid).map(|mut whole| {
            whole["apiVersion"] = object.kind.api_version.into();
            whole["kind"] = object.kind.name.into();
            whole
        }))
    }

    /// Also returns the resource version from which a watch can go on.
    pub(super) fn list_with_version(&self, kind: Kind, select: &Select) -> Result<(Vec<Object>, String)> {
        let (namespace, params) = (select.namespace.clone(), first_page(select));
        self.call(&format!("list {}", select.describe(kind)), move |client| async move {
            let api = &api(client, kind, namespace.as_deref());
            let page = |params| async move { api.list_metadata(&params).await };
            all_pages(params, page, |item| Object::new(kind, item.metadata)).await
        })
    }

    /// The JSON at `path`, such as `/version`.
    pub fn get(&self, path: &str) -> Result<Value> {
        let (action, path) = (format!("read {path}"), path.to_owned());
        self.call(&action, |client| get_json(client, path))
    }

    /// The same as a `T`. An answer of another shape is an error.
    pub fn get_typed<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        serde_json::from_value(self.get(path)?)
            .map_err(|cause| self.failed(&format!("read {path}"), Failure::other(cause)))
    }

    /// Whether the API server says that it is ready. It is asked only once.
    pub fn is_ready(&self) -> bool {
        let deadline = self.call_deadline().step(PROBE_TIMEOUT);
        let client = transport::client(&self.link, Purpose::Probe(deadline), "default");
        self.link.block(deadline, async move { Ok(client.request_text(get("/readyz")?).await?) }).is_ok()
    }

    /// The log of one container of `pod`.
    pub(crate) fn logs(&self, pod: &Object, params: &LogParams) -> Result<String> {
        let (name, namespace, params) = (pod.name.clone(), pod.namespace.clone().unwrap_or_default(), params.clone());
        self.call(&format!("read the log of {pod}"), |client| async move {
            // `Api::logs` fails on a log that is not UTF-8.
            let stream = Api::<Pod>::namespaced(client, &namespace).log_stream(&name, &params).await?;
            let mut bytes = Vec::new();
            futures_util::io::copy_buf(stream, &mut bytes).await.map_err(Failure::other)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        })
    }
}

fn get(path: &str) -> Result<http::Request<Vec<u8>>, Failure> {
    http::Request::get(path).body(Vec::new()).map_err(Failure::other)
}

async fn get_json(client: Client, path: String) -> Result<Value, Failure> {
    Ok(client.request(get(&path)?).await?)
}

fn first_page(select: &Select) -> ListParams {
    let (label_selector, field_selector) = (select.labels.clone(), select.fields.clone());
    ListParams { label_selector, field_selector, ..ListParams::default().limit(PAGE_SIZE) }
}

/// The converted items of every page, and the list's resource version.
async fn all_pages<K: Clone, T, F>(
    mut params: ListParams,
    page: impl Fn(ListParams) -> F,
    convert: impl Fn(K) -> T,
) -> Result<(Vec<T>, String), Failure>
where
    F: Future<Output = kube::Result<ObjectList<K>>>,
{
    let mut items = Vec::new();
    loop {
        let page = match page(params.clone()).await.map_err(Failure::from) {
            // The server has dropped the snapshot that the earlier pages came from.
            Err(Failure { status: Some(410), .. }) if params.continue_token.take().is_some() => {
                items.clear();
                continue;
            }
            page => page?,
        };
        items.extend(page.items.into_iter().map(&convert));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((items, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}
