//! Watching: waiting for objects to go, and following a kind for the timeline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use kube::api::{WatchEvent, WatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;

use super::failure::Failure;
use super::link::Task;
use super::transport::{self, Purpose};
use super::{Cluster, Select, api, to_json};
use crate::Result;
use crate::model::object::{Kind, Object};
use crate::util::deadline::Deadline;
use crate::util::threads::lock;

/// How long a silent watch is believed before the objects are listed again.
const LONGEST_WATCH: Duration = Duration::from_secs(10);

/// The time that a list gets even when the deadline is nearer.
const SHORTEST_LOOK: Duration = Duration::from_secs(1);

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

impl Cluster {
    /// Waits until `objects` are gone, by UID, and returns those that are not, as last seen.
    ///
    /// It fails if the API server is still away at the deadline, because then nobody knows.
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
                let is_last_look = deadline.remaining() < SHORTEST_LOOK;
                let look = self.by(Deadline::after(deadline.remaining().max(SHORTEST_LOOK)));
                let (mut listed, version) = match look.list_with_version(kind, &select) {
                    Err(_) if is_last_look => break,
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
        let deadline = deadline.step(LONGEST_WATCH);
        let client = transport::client(&self.link, Purpose::Call(deadline), "default");
        let watched = self.link.block(deadline, async move {
            let watch = async {
                let mut events = pin!(api(client, kind, namespace.as_deref()).watch_metadata(&params, &version).await?);
                while !left.is_empty() {
                    match events.try_next().await? {
                        Some(WatchEvent::Deleted(gone)) => drop(left.remove(&gone.metadata.uid.unwrap_or_default())),
                        Some(WatchEvent::Modified(changed)) => {
                            let changed = Object::new(kind, changed.metadata);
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

    /// Reports every change to `kind` in `namespace`, on the harness's own thread, until the task is dropped.
    pub(crate) fn follow(&self, kind: Kind, namespace: &str, report: impl FnMut(Change) + Send + 'static) -> Task {
        let report = Mutex::new(report);
        let report = Arc::new(move |change| lock(&report)(change));
        // Until the first list, there is nothing that a delay could make the caller miss.
        let has_listed = Arc::new(AtomicBool::new(false));
        let (on_failure, is_established) = (Arc::clone(&report), Arc::clone(&has_listed));
        let purpose = Purpose::Watch(Arc::new(move |failure| {
            if is_established.load(Ordering::Relaxed) {
                on_failure(Change::Broken(failure.cause.clone()));
            }
        }));
        let api = api(transport::client(&self.link, purpose, namespace), kind, Some(namespace));
        Task::spawn(async move {
            let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
            let mut uids = HashSet::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(watcher::Event::Init) => uids.clear(),
                    Ok(watcher::Event::InitApply(object)) => {
                        uids.extend(object.metadata.uid.clone());
                        report(Change::Seen(to_json(object)));
                    }
                    Ok(watcher::Event::InitDone) => {
                        has_listed.store(true, Ordering::Relaxed);
                        report(Change::Listed { uids: std::mem::take(&mut uids) });
                    }
                    Ok(watcher::Event::Apply(object)) => report(Change::Seen(to_json(object))),
                    Ok(watcher::Event::Delete(object)) => report(Change::Gone(to_json(object))),
                    Err(error) => report(Change::Broken(cause(error))),
                }
            }
        })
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
