//! A sandbox as it was just before removal: its objects, their events and its containers' logs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::{self as kubernetes, Pod};
use kube::api::LogParams;
use serde_json::{Value, json};

use crate::cleanup::backends::Backends;
use crate::cleanup::dependents::{self, Family, Lineage, Survivors};
use crate::clients::kubernetes::{Cluster, Select};
use crate::model::claim::{Claim, Proof};
use crate::model::fields::decode;
use crate::model::look::Unchecked;
use crate::model::object::{Kind, Object};
use crate::model::pod::container_statuses;
use crate::model::timeline::{Event, What};
use crate::store::run_folder::recording_cli::RecordingCli;
use crate::store::run_folder::{save, save_log};
use crate::util::clock;
use crate::util::deadline::Deadline;
use crate::util::redact::redact_object;
use crate::util::text::strip_ansi;
use crate::util::threads::parallel;
use crate::{Error, Result};

/// A phase that was read this recently is not read again.
const FRESH: Duration = Duration::from_millis(500);

const MOST_LOG_LINES: usize = 2000;
const MOST_FETCHED_BYTES: usize = 16 << 20;

/// Saves the snapshot in the attempt's folder, unless there is no folder or a snapshot already.
/// What cannot be read goes into `missing.txt`.
pub(crate) fn take(backends: &Backends, cli: &RecordingCli, claim: &mut Claim, deadline: Deadline) {
    let Some(folder) = folder(cli, claim).filter(|folder| !folder.exists()) else { return };
    let is_fresh = |event: &Event| matches!(event.what, What::Phase { .. }) && clock::since(event.at) < FRESH;
    let mut missing = Vec::new();
    if claim.id.is_none() || !cli.recorder.history(&claim.name).events().iter().any(is_fresh) {
        // This puts the sandbox's last phase on the timeline. A gateway that hangs must not use up the time.
        missing.extend(cli.by(deadline.step(deadline.budget() / 3)).record(claim).err());
    }
    match (backends.resource(claim, deadline).known(), &backends.cluster) {
        (Ok(Some(resource)), Some(cluster)) => {
            missing.extend(
                save_objects(&cluster.by(deadline), claim, &resource, &folder).unwrap_or_else(|error| vec![error]),
            );
        }
        (Ok(None), Some(_)) => missing.push(Error::Failed("there was no Sandbox resource".into())),
        (resource, _) => missing.extend(resource.err()),
    }
    note_missing(&folder, missing);
}

/// Where the sandbox's evidence goes, if the run collects any.
pub(crate) fn folder(cli: &RecordingCli, claim: &Claim) -> Option<PathBuf> {
    let name =
        if claim.proof == Proof::Generated { claim.name.clone() } else { format!("{}.{}", claim.name, claim.token) };
    Some(cli.recorder.folder()?.join(name))
}

fn save_objects(cluster: &Cluster, claim: &Claim, resource: &Object, folder: &Path) -> Result<Vec<Error>> {
    write_json(folder, "sandbox.json", whole(cluster, resource)?);

    let mut unchecked = Unchecked::default();
    let neighbours = dependents::list(cluster, resource.namespace.as_deref(), &mut unchecked)?;
    let members = Family::new(Lineage::of(claim, &[]).as_slice()).members(neighbours);
    let dependents: Vec<_> = members.into_values().flatten().collect();
    let mut missing: Vec<_> = unchecked.lines().cloned().map(Error::Failed).collect();
    missing.extend(save_dependents(cluster, resource, &dependents, folder)?);
    Ok(missing)
}

/// Saves the dependents that outlived their sandbox, in `survivors` inside that sandbox's folder.
pub fn save_survivors(cluster: &Cluster, cli: &RecordingCli, survivors: &Survivors) {
    let Some(folder) = folder(cli, &survivors.claim).map(|folder| folder.join("survivors")) else { return };
    let saved = save_dependents(cluster, &survivors.objects[0], &survivors.objects, &folder);
    note_missing(&folder, saved.unwrap_or_else(|error| vec![error]));
}

/// Saves a snapshot of a sandbox that nobody claims.
pub fn save_stray(backends: &Backends, cli: &RecordingCli, resource: &Object) {
    let mut description = Claim::new(resource.sandbox_name(), resource.workspace(), Proof::Vouched);
    description.place(resource);
    take(backends, cli, &mut description, Deadline::after(backends.settings.step_timeout()));
}

fn note_missing(folder: &Path, missing: Vec<Error>) {
    if !missing.is_empty() {
        save_log(folder, "missing.txt", &format!("{}\n", Error::Several(missing)));
    }
}

/// Saves `dependents` with their containers' logs, and their events with those of `owner`.
fn save_dependents(cluster: &Cluster, owner: &Object, dependents: &[Object], folder: &Path) -> Result<Vec<Error>> {
    let objects = parallel(dependents, |object| whole(cluster, object)).into_iter().collect::<Result<Vec<_>>>()?;
    write_json(folder, "dependents.json", objects.clone().into());
    let mut missing = Vec::from_iter(save_events(cluster, owner, dependents, folder).err());
    let pods = dependents.iter().zip(&objects).filter(|(object, _)| object.kind == Kind::POD);
    missing.extend(parallel(pods, |(_, pod)| save_logs(cluster, &decode(pod), folder)).into_iter().flatten());
    Ok(missing)
}

/// The whole object. For a Secret, only its metadata is ever requested.
fn whole(cluster: &Cluster, object: &Object) -> Result<Value> {
    let mut found = if object.kind == Kind::SECRET { None } else { cluster.read_whole(object)? };
    let whole = found.get_or_insert_with(|| json!({ "metadata": object }));
    whole["kind"] = object.kind.name.into();
    Ok(whole.take())
}

fn save_events(cluster: &Cluster, resource: &Object, dependents: &[Object], folder: &Path) -> Result<()> {
    // By name, so that the events of a Pod that a restart has replaced are kept too.
    let names: HashSet<_> = dependents.iter().chain([resource]).map(|object| object.name.as_str()).collect();
    let lists = parallel(names, |name| cluster.list_typed::<kubernetes::Event>(&Select::beside(resource).about(name)));
    let events = lists.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let mut lines: Vec<_> = events.iter().map(event_line).collect();
    lines.sort();
    save_log(folder, "events.txt", &lines.concat());
    Ok(())
}

fn event_line(event: &kubernetes::Event) -> String {
    let last = event.last_timestamp.as_ref().map(|time| time.0.to_string());
    let at = last.or_else(|| event.event_time.as_ref().map(|time| format!("{:.6}", time.0)));
    let about = &event.involved_object;
    let [at, level, kind, name, reason, message] =
        [&at, &event.type_, &about.kind, &about.name, &event.reason, &event.message]
            .map(|field| field.as_deref().unwrap_or("-"));
    format!("{at} {level} {kind} {name} {reason}: {message}\n")
}

/// Saves the current and previous log of each container of `pod`, and returns what failed.
pub fn save_logs(cluster: &Cluster, pod: &Pod, folder: &Path) -> Vec<Error> {
    let object = Object::from(pod);
    let logs = container_statuses(pod).flat_map(|status| {
        let (container, restarted) = (status.name.as_str(), status.restart_count > 0);
        [(container, false)].into_iter().chain(restarted.then_some((container, true)))
    });
    let save = |(container, previous): (&str, bool)| {
        let params = LogParams {
            container: Some(container.into()),
            previous,
            tail_lines: Some(MOST_LOG_LINES as i64),
            limit_bytes: Some(MOST_FETCHED_BYTES as i64),
            ..LogParams::default()
        };
        let log = cluster.logs(&object, &params)?;
        let mut text = strip_ansi(&log);
        if log.lines().count() >= MOST_LOG_LINES {
            text.insert_str(0, &format!("[only the last {MOST_LOG_LINES} lines were fetched]\n"));
        }
        if log.len() >= MOST_FETCHED_BYTES {
            text.push_str("\n[the rest was not fetched]\n");
        }
        save_log(folder, &format!("{}.{container}{}.log", object.name, if previous { ".previous" } else { "" }), &text);
        Ok(())
    };
    parallel(logs, save).into_iter().filter_map(Result::err).collect()
}

fn write_json(folder: &Path, name: &str, mut value: Value) {
    redact_object(&mut value);
    save(folder, name, &format!("{value:#}\n"));
}
