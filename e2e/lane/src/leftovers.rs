//! Deletes objects that a lane leaves, waits for them to go, and says why one does not.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sandbox_e2e_host::{interrupt, ui};
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::policy::lane::LaneOwnership;
use sandbox_harness_core::policy::{Permit, Refusal};
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::threads::parallel;

use crate::{LaneHandle, occupants};

const MOST_NAMED: usize = 10;

/// The error of a step that may not touch its object. It is never retried, and no command is advised for it.
#[derive(Debug)]
pub struct Spared(pub String);

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Spared {}

/// The permit for `object` if it carries the lane's label. Without that, it was never the lane's.
pub fn if_ours(ownership: &LaneOwnership, object: &Object) -> Result<Option<Permit<Object>>> {
    match ownership.for_object(object) {
        Err(Refusal::Unmarked) => Ok(None),
        permit => Ok(Some(permit.map_err(|refusal| spared(object, refusal))?)),
    }
}

pub fn spared(object: &Object, refusal: Refusal) -> Spared {
    Spared(format!("{object} was left alone, because {refusal}"))
}

/// Deletes `objects` by UID, and waits for them to go. One failure never stops the next.
pub fn remove(lane: &LaneHandle, objects: Vec<Result<Permit<Object>>>, timeout: Duration) -> Result<()> {
    let cluster = &lane.cluster()?;
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for result in parallel(objects, |permit| delete(lane, cluster, permit?)) {
        match result {
            Ok(object) => deleted.extend(object),
            Err(error) => errors.push(error),
        }
    }
    errors.extend(await_gone(cluster, deleted, timeout).err());
    let message = errors.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("; ");
    match errors.as_slice() {
        [] => Ok(()),
        errors if errors.iter().all(anyhow::Error::is::<Spared>) => bail!(Spared(message)),
        _ => bail!(message),
    }
}

/// Waits for `objects` to go. The error gives Kubernetes' reasons for each one that stays.
pub fn await_gone(cluster: &Cluster, mut objects: Vec<Object>, timeout: Duration) -> Result<()> {
    let deadline = Deadline::after(timeout);
    while !objects.is_empty() && !deadline.passed() {
        interrupt::check()?;
        objects = cluster.await_gone(objects, deadline.step(Duration::from_secs(2)))?;
    }
    let explain = |object: &Object| {
        let reasons = ui::indent(&format!("\n{}", cluster.why_not_gone(object).join("\n")));
        format!("after {}, {object} is {}{reasons}", brief(timeout), object.why_it_remains())
    };
    ensure!(objects.is_empty(), objects.iter().map(explain).collect::<Vec<_>>().join("\n"));
    Ok(())
}

/// Deletes the object unless that would take something of somebody else's with it.
fn delete(lane: &LaneHandle, cluster: &Cluster, permit: Permit<Object>) -> Result<Option<Object>> {
    let (object, others) = (Object::clone(&permit), occupants::of(cluster, &permit, &lane.run)?);
    match permit.unless_it_holds(&others) {
        Ok(permit) => cluster.delete(&permit)?,
        Err(why) => {
            lane.leave(&object, why, &others);
            return Ok(None);
        }
    }
    Ok(Some(object))
}

impl LaneHandle {
    /// Notes that `what` stays for the sake of `others`. That is no failure, and no command is advised for it.
    pub(crate) fn leave(&self, what: impl fmt::Display, why: impl fmt::Display, others: &[String]) {
        let more = others.len().saturating_sub(MOST_NAMED);
        let more = (more > 0).then(|| format!("and {more} more"));
        let named = Vec::from_iter(others.iter().take(MOST_NAMED).chain(&more).map(String::as_str));
        self.warn(format!("{what} stays, because {why}:\n  {}", named.join("\n  ")));
    }
}

/// Whether the cluster serves Agent Sandbox's API group, in any version.
pub fn serves_sandboxes(cluster: &Cluster) -> Result<bool> {
    match cluster.get("/apis/agents.x-k8s.io") {
        Err(error) if error.http_status() == Some(404) => Ok(false),
        group => Ok(group.map(|_| true)?),
    }
}

/// The selected Sandboxes, of which there are none if Agent Sandbox is not installed.
pub fn sandboxes(cluster: &Cluster, select: &Select) -> Result<Vec<Object>> {
    Ok(if serves_sandboxes(cluster)? { cluster.sandboxes(select)? } else { Vec::new() })
}

/// Removes the lane's own objects of these `kinds` that have this name in the release's namespace.
pub(crate) fn remove_named(lane: &LaneHandle, name: &str, kinds: &[Kind]) -> Result<()> {
    let (cluster, ownership) = (lane.cluster()?, lane.ownership()?);
    let (select, mut permits) = (Select::within(&lane.record().namespace).named(name), Vec::new());
    for kind in kinds {
        let found = cluster.list(*kind, &select)?;
        permits.extend(found.iter().filter_map(|object| if_ours(&ownership, object).transpose()));
    }
    remove(lane, permits, lane.config.install_timeout)
}
