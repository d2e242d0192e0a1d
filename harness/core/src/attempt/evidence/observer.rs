//! Putting what Kubernetes does to a test's sandboxes on its timeline.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde_json::Value;

use super::audit_log::AuditLog;
use crate::cleanup::backends::Backends;
use crate::clients::kubernetes::{Change, Cluster, Task};
use crate::model::claim::{Claim, Proof};
use crate::model::fields::decode;
use crate::model::object::{Kind, Object};
use crate::model::timeline::{Event, What};
use crate::model::upstream::is_spare;
use crate::store::run_folder::recorder::Recorder;
use crate::util::clock;
use crate::util::threads::lock;

/// How many Pod events may wait for the event of their Sandbox, which comes on another stream.
const MOST_EARLY_PODS: usize = 4096;

/// Watches Sandboxes and Pods for one attempt.
pub(crate) struct Observer {
    cluster: Option<Cluster>,
    namespace: String,
    start_timeout: Duration,
    watches: Mutex<HashMap<String, Vec<Task>>>,
    tracker: Arc<Mutex<Tracker>>,
    audit_log: Option<Mutex<AuditLog>>,
}

impl Observer {
    /// Watches nothing until the test has a sandbox.
    pub(crate) fn new(backends: &Backends, recorder: Arc<Recorder>) -> Self {
        Self {
            cluster: backends.cluster.clone(),
            namespace: backends.settings.namespace.clone(),
            start_timeout: backends.settings.delete_timeout,
            watches: Mutex::default(),
            tracker: Arc::new(Mutex::new(Tracker { recorder, ..Tracker::default() })),
            audit_log: backends.settings.audit_log.as_deref().map(|path| Mutex::new(AuditLog::from_its_end(path))),
        }
    }

    /// Follows the claimed sandbox from before its create.
    pub(crate) fn expect(&self, claim: &Claim) {
        lock(&self.tracker).ours.insert((claim.workspace.clone(), claim.name.clone()));
        self.watch(&self.namespace);
    }

    /// Watches the sandbox's own namespace too. That of a managed workspace is not known beforehand.
    pub(crate) fn found(&self, resource: &Object) {
        if resource.namespace.as_ref().is_some_and(|namespace| self.watch(namespace)) {
            lock(&self.tracker).recorder.note(Some(resource.sandbox_name()), What::WatchedFromHere);
        }
    }

    /// Returns once the watches are established, and says whether they are new.
    fn watch(&self, namespace: &str) -> bool {
        let mut watches = lock(&self.watches);
        let Some(cluster) = self.cluster.as_ref().filter(|_| !watches.contains_key(namespace)) else { return false };
        let gap = |why: String| lock(&self.tracker).recorder.note(None, What::Gap { why });
        let Ok(sandboxes) = cluster.sandbox_kind().map_err(|error| gap(error.to_string())) else { return false };

        let (established, wait) = mpsc::channel::<()>();
        let follow = |kind: Kind| {
            let (tracker, mut established) = (Arc::clone(&self.tracker), Some(established.clone()));
            let mut stream = Stream { kind, namespace: namespace.into(), last: HashMap::new(), broken: false };
            cluster.follow(kind, namespace, move |change| {
                let is_first_answer = matches!(change, Change::Listed { .. } | Change::Broken(_));
                stream.apply(change, &mut lock(&tracker));
                established.take_if(|_| is_first_answer);
            })
        };
        watches.insert(namespace.into(), [sandboxes, Kind::POD].map(follow).into());
        drop(established);
        if wait.recv_timeout(self.start_timeout) == Err(mpsc::RecvTimeoutError::Timeout) {
            gap(format!("the watches in namespace {namespace} were slow to start"));
        }
        true
    }

    /// The UIDs of all the Pods that the Sandbox with this UID has had. Once they are gone, nothing
    /// else ties their Secrets to it.
    pub(crate) fn pods_of(&self, uid: &str) -> Vec<String> {
        lock(&self.tracker).pods.get(uid).into_iter().flatten().cloned().collect()
    }

    /// Notes in `claim` where its resource is or was, if the watch has seen that and `claim` has not.
    pub(crate) fn place(&self, claim: &mut Claim) {
        let tracker = lock(&self.tracker);
        let mut namesakes =
            tracker.resources.iter().filter(|resource| claim.resource.is_none() && claim.matches(resource));
        let ours = match (&claim.id, claim.proof) {
            (Some(_), _) | (_, Proof::Generated) => namesakes.next_back(),
            // Once the name has had a second sandbox, the gateway's record no longer tells which was first.
            (None, Proof::Vouched) => {
                let mut new = namesakes.filter(|resource| !resource.is_terminating());
                new.next().filter(|_| new.next().is_some())
            }
            (None, Proof::Labelled | Proof::Witnessed) => None,
        };
        ours.inspect(|resource| claim.place(resource));
    }

    /// Whether the sandbox is one of this test's.
    pub(crate) fn follows(&self, workspace: String, name: String) -> bool {
        lock(&self.tracker).ours.contains(&(workspace, name))
    }

    pub(crate) fn read_audit_log(&self) {
        let Some(log) = &self.audit_log else { return };
        let (ours, recorder) = {
            let tracker = lock(&self.tracker);
            (tracker.ours.clone(), Arc::clone(&tracker.recorder))
        };
        lock(log).read(&ours).into_iter().for_each(|event| recorder.add(event));
    }

    pub(crate) fn stop(&self) {
        if !std::mem::take(&mut *lock(&self.watches)).is_empty() {
            self.read_audit_log();
        }
    }
}

/// Ties objects to the test's sandboxes.
#[derive(Default)]
struct Tracker {
    recorder: Arc<Recorder>,
    /// The test's sandboxes, by workspace and name.
    ours: HashSet<(String, String)>,
    /// The workspace and name of every Sandbox seen, by UID.
    owners: HashMap<String, (String, String)>,
    /// The Sandboxes that have had the name of one of ours, oldest first.
    resources: Vec<Object>,
    /// The UIDs of each one's Pods.
    pods: HashMap<String, HashSet<String>>,
    /// The events of Pods whose Sandbox has not been seen yet, with its UID.
    early: VecDeque<(String, Event)>,
}

impl Tracker {
    fn learn(&mut self, resource: &Object) {
        // A spare gets its name when a create claims it. Until then its Pods' events wait.
        if is_spare(resource) {
            return;
        }
        let identity = (resource.workspace().into(), resource.sandbox_name().into());
        let is_ours = self.ours.contains(&identity);
        if self.owners.insert(resource.uid.clone(), identity).is_none() {
            self.resources.extend(is_ours.then(|| resource.clone()));
            let (due, later) =
                std::mem::take(&mut self.early).into_iter().partition(|(owner, _)| *owner == resource.uid);
            self.early = later;
            due.into_iter().for_each(|(owner, event)| self.file(owner, event));
        }
    }

    fn file(&mut self, owner: String, event: Event) {
        match self.owners.get(&owner) {
            Some(identity) if self.ours.contains(identity) => {
                self.recorder.add(Event { sandbox: Some(identity.1.clone()), ..event })
            }
            Some(_) => {}
            None => {
                self.early.push_back((owner, event));
                self.early.drain(..self.early.len().saturating_sub(MOST_EARLY_PODS));
            }
        }
    }
}

/// One watch.
struct Stream {
    kind: Kind,
    namespace: String,
    /// By UID: the UID of the object's Sandbox, and the object's last state.
    last: HashMap<String, (String, What)>,
    broken: bool,
}

impl Stream {
    fn apply(&mut self, change: Change, tracker: &mut Tracker) {
        let was_broken = std::mem::take(&mut self.broken);
        match change {
            Change::Seen(whole) => self.see(&whole, false, tracker),
            Change::Gone(whole) => self.see(&whole, true, tracker),
            Change::Listed { uids } => {
                for (_, (owner, what)) in self.last.extract_if(|uid, _| !uids.contains(uid)) {
                    tracker.file(owner, Event::new(clock::now(), None, what.gone()));
                }
            }
            Change::Broken(cause) => {
                self.broken = true;
                if !was_broken {
                    let why =
                        format!("the watch of {} in namespace {} failed: {cause}", self.kind.plural, self.namespace);
                    tracker.recorder.note(None, What::Gap { why });
                }
            }
        }
    }

    fn see(&mut self, whole: &Value, gone: bool, tracker: &mut Tracker) {
        let object = Object::of(self.kind, whole);
        let (owner, what) = if self.kind == Kind::POD {
            let Some(owner) = object.owner_references.iter().find(|owner| owner.kind == "Sandbox") else { return };
            tracker.pods.entry(owner.uid.clone()).or_default().insert(object.uid.clone());
            (owner.uid.clone(), What::of_pod(&object, &decode(whole)))
        } else {
            tracker.learn(&object);
            (object.uid.clone(), What::of_resource(&object, &decode(whole)))
        };
        let what = if gone { what.gone() } else { what };
        let before = if gone {
            self.last.remove(&object.uid)
        } else {
            self.last.insert(object.uid, (owner.clone(), what.clone()))
        };
        if before.is_none_or(|(_, before)| before != what) {
            tracker.file(owner, Event::new(clock::now(), None, what));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stream(kind: Kind) -> Stream {
        Stream { kind, namespace: "ns".into(), last: HashMap::new(), broken: false }
    }

    fn sandbox(name: &str) -> Change {
        Change::Seen(json!({ "metadata": { "name": name, "uid": name } }))
    }

    fn pod(uid: &str, owner: &str) -> Change {
        let owners = json!([{ "kind": "Sandbox", "name": owner, "uid": owner }]);
        Change::Seen(json!({ "metadata": { "name": "pod", "uid": uid, "ownerReferences": owners } }))
    }

    #[test]
    fn a_dropped_watch_leaves_one_gap_and_loses_no_deletion() {
        let mut tracker = Tracker { ours: [("default".into(), "mine".into())].into(), ..Tracker::default() };
        let (mut sandboxes, mut pods) = (stream(Kind::SANDBOXES[0]), stream(Kind::POD));
        pods.apply(pod("first", "mine"), &mut tracker);
        pods.apply(pod("foreign", "theirs"), &mut tracker);
        sandboxes.apply(sandbox("theirs"), &mut tracker);
        sandboxes.apply(sandbox("mine"), &mut tracker);
        sandboxes.apply(sandbox("mine"), &mut tracker);
        pods.apply(Change::Broken("reset".into()), &mut tracker);
        pods.apply(Change::Broken("refused".into()), &mut tracker);
        pods.apply(pod("second", "mine"), &mut tracker);
        pods.apply(Change::Listed { uids: ["second".into()].into() }, &mut tracker);

        let lines: Vec<_> = tracker.recorder.timeline().events().iter().map(|event| event.what.to_string()).collect();
        insta::assert_snapshot!(lines.join("\n"), @r"
        Pod pod [first]: Pending
        Sandbox [mine]: wanted running
        GAP: the watch of pods in namespace ns failed: reset
        Pod pod [second]: Pending
        Pod pod [first] is gone
        ");
    }
}
