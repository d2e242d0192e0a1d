//! Watching: waiting for objects to go, and following a kind for the timeline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use tokio::task::AbortHandle;

use super::link::{Failure, RUNTIME};
use super::read::object_of;
use super::{Cluster, Select, api, to_json};
use crate::Result;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;

/// How long after its deadline a watch may take to return what it saw last.
const HANDOVER: Duration = Duration::from_millis(100);

/// An event of a watch that [`Cluster::follow`] keeps open.
pub(crate) enum Change {
    Seen(Value),
    Gone(Value),
    /// A list has ended. It reports no deletions, so any earlier object that is not in `uids` is gone.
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
        let (namespace, version) = (select.namespace.clone(), version.to_owned());
        let mut left: HashMap<_, _> = objects.iter().map(|object| (object.uid.clone(), object.clone())).collect();
        let watched = self.link.block(Deadline::after(deadline.remaining() + HANDOVER), move |client| async move {
            let watch = async {
                let mut events = pin!(api(client, kind, namespace.as_deref()).watch_metadata(&params, &version).await?);
                while !left.is_empty() {
                    match events.try_next().await? {
                        Some(WatchEvent::Deleted(gone)) => drop(left.remove(&gone.metadata.uid.unwrap_or_default())),
                        Some(WatchEvent::Modified(changed)) => {
                            let changed = object_of(kind, changed.metadata);
                            left.entry(changed.uid.clone()).and_modify(|seen| *seen = changed);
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
        let task = RUNTIME.spawn(async move {
            let client = match link.client().await {
                Ok(client) => client,
                Err(failure) => return report(Change::Broken(failure.cause)),
            };
            let api = api(client, kind, Some(&namespace));
            let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
            let mut uids = HashSet::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => uids.clear(),
                    Ok(watcher::Event::InitApply(object)) => {
                        uids.extend(object.metadata.uid.clone());
                        report(Change::Seen(to_json(object)));
                    }
                    Ok(watcher::Event::InitDone) => report(Change::Listed { uids: std::mem::take(&mut uids) }),
                    Ok(watcher::Event::Apply(object)) => report(Change::Seen(to_json(object))),
                    Ok(watcher::Event::Delete(object)) => report(Change::Gone(to_json(object))),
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
