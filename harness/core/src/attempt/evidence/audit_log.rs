//! The API server's audit log, the only place where a rejected write shows.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::fields::decode;
use crate::model::object::{Kind, Object};
use crate::model::sandbox::Sandbox;
use crate::model::timeline::{Event, What};
use crate::util::clock::Clock;
use crate::util::warn;

/// A change of the wall clock up to this size is the error of reading it, and no step.
const JITTER: Duration = Duration::from_millis(20);

/// An `Event` of `audit.k8s.io`, for which `k8s-openapi` has no type. A line that lacks one of these fields is not
/// about a finished write to one object.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    stage: String,
    verb: String,
    user: User,
    object_ref: ObjectRef,
    /// An object, a merge patch or a JSON patch.
    request_object: Value,
    response_status: ResponseStatus,
    #[serde(with = "humantime_serde")]
    request_received_timestamp: SystemTime,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Deserialize)]
struct ObjectRef {
    resource: String,
    subresource: Option<String>,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct ResponseStatus {
    code: u16,
}

/// One step of a JSON patch.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PatchStep {
    op: String,
    path: String,
    value: Value,
}

pub(crate) struct AuditLog {
    path: PathBuf,
    offset: u64,
    /// The wall clock, which the API server writes by, as it was at the last reading.
    wall: Clock,
    /// The test's sandboxes, by the namespace and name of their resource.
    resources: HashMap<(String, String), String>,
}

impl AuditLog {
    pub(crate) fn from_its_end(path: &Path) -> Self {
        Self {
            path: path.into(),
            offset: path.metadata().map_or(0, |file| file.len()),
            wall: Clock::by_the_wall(),
            resources: HashMap::new(),
        }
    }

    /// What has been logged about `ours`, by workspace and name, since the last call.
    pub(crate) fn read(&mut self, ours: &HashSet<(String, String)>) -> Vec<Event> {
        let mut events = Vec::new();
        if let Err(cause) = self.read_into(&mut events, ours) {
            warn(format_args!("SANDBOX_E2E_AUDIT_LOG: cannot read {}: {cause}", self.path.display()));
        }
        // After a step, nothing shows which entries came before it. To misplace one could make up a violation.
        let before = std::mem::replace(&mut self.wall, Clock::by_the_wall());
        if before.distance(self.wall) > JITTER {
            return Vec::new();
        }
        events.into_iter().map(|event| Event { at: Clock::own().at(before.moment(event.at)), ..event }).collect()
    }

    fn read_into(&mut self, events: &mut Vec<Event>, ours: &HashSet<(String, String)>) -> io::Result<()> {
        let mut file = BufReader::new(File::open(&self.path)?);
        if file.get_ref().metadata()?.len() < self.offset {
            self.offset = 0; // The log was rotated.
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.offset += line.len() as u64;
            events.extend(serde_json::from_slice(&line).ok().and_then(|entry| self.interpret(entry, ours)));
            line.clear();
        }
        Ok(())
    }

    fn interpret(&mut self, entry: Entry, ours: &HashSet<(String, String)>) -> Option<Event> {
        let target = entry.object_ref;
        if entry.stage != "ResponseComplete" || target.resource != "sandboxes" || target.subresource.is_some() {
            return None;
        }
        let key = (target.namespace, target.name);
        let what = match entry.verb.as_str() {
            "create" => {
                let created = Object::of(Kind::default(), &entry.request_object);
                let (_, name) = ours.get(&(created.workspace().into(), created.sandbox_name().into()))?;
                self.resources.insert(key.clone(), name.clone());
                What::Audited
            }
            "patch" | "update" if suspends(&entry.request_object) => {
                What::SuspendAttempt { user: entry.user.username, status: entry.response_status.code }
            }
            _ => return None,
        };
        Some(Event::new(entry.request_received_timestamp, Some(self.resources.get(&key)?), what))
    }
}

/// Whether the body of a write asks for no Pod.
fn suspends(body: &Value) -> bool {
    let Some(steps) = body.as_array() else { return decode::<Sandbox>(body).asks_to_suspend() };
    steps.iter().map(decode::<PatchStep>).filter(|step| step.op != "test").any(|step| {
        step.path.strip_prefix("/spec/").is_some_and(|field| suspends(&json!({ "spec": { field: step.value } })))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(verb: &str, name: &str, body: Value, code: u16) -> String {
        let entry = json!({
            "stage": "ResponseComplete", "verb": verb, "user": { "username": "gateway" },
            "objectRef": { "resource": "sandboxes", "namespace": "ns", "name": name },
            "requestObject": body, "responseStatus": { "code": code },
            "requestReceivedTimestamp": "2026-12-25T08:00:00.123456Z",
        });
        format!("{entry}\n")
    }

    #[test]
    fn rejected_attempts_on_our_sandboxes_are_found() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut log = AuditLog::from_its_end(file.path());
        let suspend = json!({ "spec": { "operatingMode": "Suspended" } });
        let lines = [
            entry("create", "mine", json!({ "metadata": { "name": "mine" } }), 201),
            entry("patch", "theirs", suspend.clone(), 409),
            entry("patch", "mine", json!({ "spec": { "replicas": 1 } }), 200),
            entry("patch", "mine", suspend, 409),
            entry("patch", "mine", json!([{ "op": "replace", "path": "/spec/replicas", "value": 0 }]), 200),
            "{\"half a line".into(),
        ];
        std::fs::write(&file, lines.concat()).unwrap();

        let ours = [("default".into(), "mine".into())].into();
        let attempt = |status| What::SuspendAttempt { user: "gateway".into(), status };
        let seen: Vec<_> = log.read(&ours).into_iter().map(|event| event.what).collect();
        assert_eq!(seen, [What::Audited, attempt(409), attempt(200)]);
        assert_eq!(log.read(&ours), []);
    }
}
