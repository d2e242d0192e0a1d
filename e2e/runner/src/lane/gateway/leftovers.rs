//! Deletes objects that a lane leaves, waits for them to go, and says why one does not.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sandbox_harness::tooling::kubernetes::{Cluster, Kind, Object, Select};
use sandbox_harness::tooling::util::{Deadline, brief, parallel};

use crate::lane::Spared;
use crate::lane::cluster::agent_sandbox;
use crate::sys::{interrupt, ui};

/// Deletes `objects` by UID, and waits for them to go. One failure never stops the next.
pub fn remove(cluster: &Cluster, objects: Vec<Object>, timeout: Duration) -> Result<()> {
    let (mut deleted, mut errors) = (Vec::new(), Vec::new());
    for result in parallel(objects, |object| delete(cluster, &object).map(|()| object)) {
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

/// The lane's own sandboxes have been deleted by now, so any other in a namespace keeps that alive.
fn delete(cluster: &Cluster, object: &Object) -> Result<()> {
    if object.kind == Kind::NAMESPACE {
        let sandboxes = agent_sandbox::sandboxes(cluster, &Select::within(&object.name))?;
        let names: Vec<_> =
            sandboxes.iter().filter(|found| !found.is_terminating()).map(Object::sandbox_name).collect();
        let names = names.join(", ");
        ensure!(
            names.is_empty(),
            Spared(format!("{object} holds sandboxes that are not this run's to delete: {names}"))
        );
    }
    Ok(cluster.delete(object)?)
}
