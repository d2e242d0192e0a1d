//! Watching, in place of polling.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use kube::core::Request;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use tokio::task::AbortHandle;

use super::link::{Failure, RUNTIME};
use super::{Cluster, Partial, Select, path};
use crate::Result;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;

/// Lets a watch hand over what it saw last, just after its deadline.
const HANDOVER: Duration = Duration::from_millis(100);

/// What a followed kind did.
pub(crate) enum Change {
    Seen(Value),
    Gone(Value),
    /// A list has ended. A relist reports no deletions, so whatever is not in `uids` went unseen.
    Listed {
        uids: HashSet<String>,
    },
    /// The watch failed, and will be retried.
    Broken(String),
}

/// A watch that ends when this is dropped.
pub(crate) struct Following(AbortHandle);

impl Drop for Following {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Cluster {
    /// Waits until `objects` are gone, by UID, and returns those that are not, as last seen.
    pub fn await_gone(&self, objects: Vec<Object>, deadline: Deadline) -> Result<Vec<Object>> {
        let mut groups = BTreeMap::<_, Vec<Object>>::new();
        for object in objects {
            groups.entry((object.kind, object.namespace.clone())).or_default().push(object);
        }
        let mut left = Vec::new();
        for ((kind, _), mut group) in groups {
            let select = match group.as_slice() {
                [only] => Select::beside(only).named(&only.name),
                several => Select::beside(&several[0]),
            };
            for () in deadline.ticks() {
                let (mut listed, version) = match self.by(deadline).list_with_version(kind, &select) {
                    Err(_) if deadline.passed() => break,
                    listed => listed?,
                };
                let wanted: HashSet<_> = group.into_iter().map(|object| object.uid).collect();
                listed.retain(|object| wanted.contains(&object.uid));
                group =
                    if listed.is_empty() { listed } else { self.watch_until_gone(listed, &select, &version, deadline) };
                if group.is_empty() {
                    break;
                }
            }
            left.extend(group);
        }
        Ok(left)
    }

    /// Returns early if the watch breaks, as the caller then lists again.
    fn watch_until_gone(
        &self,
        objects: Vec<Object>,
        select: &Select,
        version: &str,
        deadline: Deadline,
    ) -> Vec<Object> {
        let kind = objects[0].kind;
        let params = WatchParams { field_selector: select.fields.clone(), bookmarks: false, ..WatchParams::default() };
        let request = Request::new(path(kind, select.namespace.as_deref())).watch_metadata(&params, version);
        let mut left: HashMap<_, _> = objects.iter().map(|object| (object.uid.clone(), object.clone())).collect();
        let watched = self.link.block(Deadline::after(deadline.remaining() + HANDOVER), move |client| async move {
            let watch = async {
                let mut events = pin!(client.request_events::<Partial>(request.map_err(Failure::other)?).await?);
                while !left.is_empty() {
                    match events.try_next().await? {
                        Some(WatchEvent::Deleted(gone)) => drop(left.remove(&gone.metadata.uid)),
                        Some(WatchEvent::Modified(Partial { metadata })) => {
                            left.entry(metadata.uid.clone()).and_modify(|seen| *seen = Object { kind, ..metadata });
                        }
                        Some(WatchEvent::Added(_) | WatchEvent::Bookmark(_)) => {}
                        Some(WatchEvent::Error(_)) | None => break,
                    }
                }
                Ok::<_, Failure>(())
            };
            let _ = tokio::time::timeout(deadline.remaining(), watch).await;
            Ok(left.into_values().collect())
        });
        watched.unwrap_or(objects)
    }

    /// Reports every change to `kind` in `namespace`, on the harness's own thread.
    pub(crate) fn follow(
        &self,
        kind: Kind,
        namespace: &str,
        mut report: impl FnMut(Change) + Send + 'static,
    ) -> Following {
        let (link, namespace) = (Arc::clone(&self.link), namespace.to_owned());
        let (group, version) = kind.group_and_version();
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name), kind.plural);
        let whole = |object: DynamicObject| serde_json::to_value(object).unwrap_or_default();
        let task = RUNTIME.spawn(async move {
            let client = match link.client().await {
                Ok(client) => client,
                Err(failure) => return report(Change::Broken(failure.cause)),
            };
            let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &resource);
            let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
            let mut uids = HashSet::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => uids.clear(),
                    Ok(watcher::Event::InitApply(object)) => {
                        uids.extend(object.metadata.uid.clone());
                        report(Change::Seen(whole(object)));
                    }
                    Ok(watcher::Event::InitDone) => report(Change::Listed { uids: std::mem::take(&mut uids) }),
                    Ok(watcher::Event::Apply(object)) => report(Change::Seen(whole(object))),
                    Ok(watcher::Event::Delete(object)) => report(Change::Gone(whole(object))),
                    Err(error) => report(Change::Broken(cause(error))),
                }
            }
        });
        Following(task.abort_handle())
    }
}

fn cause(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Failure::from(error).cause,
        WatchError(status) => status.message,
        other => other.to_string(),
    }
}
