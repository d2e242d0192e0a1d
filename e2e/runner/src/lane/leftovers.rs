//! Deletes objects that a lane leaves, waits for them to go, and says why one does not.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sandbox_harness_core::clients::kubernetes::{Cluster, Select};
use sandbox_harness_core::model::object::{Kind, Object};
use sandbox_harness_core::model::upstream::is_spare;
use sandbox_harness_core::policy::lane::LaneWarrant;
use sandbox_harness_core::policy::{Permit, Refusal};
use sandbox_harness_core::util::deadline::{Deadline, brief};
use sandbox_harness_core::util::threads::parallel;

use crate::sys::{interrupt, ui};

/// The error of a step that leaves its object because somebody else depends on it. It is never retried.
#[derive(Debug)]
pub struct Spared(pub String);

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Spared {}

/// The permit for `object` if it carries the lane's label. Without that, it was never the lane's.
pub fn if_ours(warrant: &LaneWarrant, object: &Object) -> Result<Option<Permit<Object>>> {
    match warrant.for_object(object) {
        Err(Refusal::Unmarked) => Ok(None),
        permit => Ok(Some(permit.map_err(|refusal| spared(object, refusal))?)),
    }
}

pub fn spared(object: &Object, refusal: Refusal) -> Spared {
    Spared(format!("{object} was left alone, because {refusal}"))
}

/// Deletes `objects` by UID, and waits for them to go. One failure never stops the next.
pub fn remove(cluster: &Cluster, objects: Vec<Result<Permit<Object>>>, timeout: Duration) -> Result<()> {
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for result in parallel(objects, |permit| delete(cluster, permit?)) {
        match result {
            Ok(object) => deleted.push(object),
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

/// The lane's own sandboxes have been deleted by now, so any other in a namespace keeps that alive. A spare is nobody's.
fn delete(cluster: &Cluster, permit: Permit<Object>) -> Result<Object> {
    let object = Object::clone(&permit);
    let inside =
        if object.kind == Kind::NAMESPACE { sandboxes(cluster, &Select::within(&object.name))? } else { Vec::new() };
    let names = Vec::from_iter(
        inside
            .iter()
            .filter(|found| !found.is_terminating() && !is_spare(found))
            .map(|found| found.sandbox_name().to_owned()),
    );
    let in_use =
        |_| Spared(format!("{object} holds sandboxes that are not this run's to delete: {}", names.join(", ")));
    cluster.delete(&permit.unless_it_holds(&names).map_err(in_use)?)?;
    Ok(object)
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
