//! `sandbox-e2e audit`: what is in the namespace, and which of it is a leak. It changes nothing.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail};
use sandbox_harness::tooling::cleanup::Dependents;
use sandbox_harness::tooling::clients::{Environment, Scope};
use sandbox_harness::tooling::kubernetes::Object;
use sandbox_harness::tooling::util::Deadline;
use serde::Serialize;
use serde_json::{Value, json};

use crate::run::survey::{Row, Sighting, Standing, Surveyor};
use crate::sys::{status, ui};

/// What `--json` prints.
#[derive(Serialize)]
struct Audit<'a> {
    format: u32,
    namespace: &'a str,
    leaks: usize,
    sandboxes: Vec<Row>,
    orphans: Vec<Value>,
    not_audited: BTreeSet<String>,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn main(Arguments { json: as_json }: Arguments) -> Result<u8> {
    let surveyor = Surveyor::new(Environment::default())?;
    let settings = &surveyor.backends.settings;
    let sightings = survey(&surveyor)?;
    let namespace = &settings.namespace;
    if sightings.is_empty()
        && surveyor
            .cluster
            .get(&format!("/api/v1/namespaces/{namespace}"))
            .is_err_and(|error| error.http_status() == Some(404))
    {
        bail!("OPENSHELL_E2E_SANDBOX_NAMESPACE: context {} has no namespace {namespace}", surveyor.cluster.context());
    }

    let mut listing = Dependents::default();
    let orphans =
        if settings.scope == Scope::Namespace { orphans(&surveyor, &sightings, &mut listing)? } else { Vec::new() };
    let rows: Vec<_> = sightings
        .iter()
        .map(|found| Row::new(found, if is_leak(found.standing, settings.scope) { "leak" } else { "ok" }))
        .collect();
    let leaks = rows.iter().filter(|row| row.verdict == "leak").count() + orphans.len();

    if as_json {
        let orphan = |found: &Object| {
            json!({
                "kind": found.kind.name,
                "name": found.name,
                "namespace": found.namespace,
                "why": found.why_it_remains(),
            })
        };
        let orphans = orphans.iter().map(orphan).collect();
        ui::result(serde_json::to_string_pretty(&Audit {
            format: 1,
            namespace,
            leaks,
            sandboxes: rows,
            orphans,
            not_audited: listing.not_audited,
        })?);
    } else {
        listing.not_audited.iter().for_each(ui::warn);
        if !rows.is_empty() {
            ui::result(Row::table(&rows));
        }
        for orphan in &orphans {
            let inspect = surveyor.cluster.kubectl("describe", orphan);
            ui::result(format_args!(
                "{orphan} has outlived its Sandbox, and is {}\n  inspect: {inspect}",
                orphan.why_it_remains()
            ));
        }
        ui::result(format_args!(
            "namespace {namespace}: {}, {}",
            ui::count(rows.len(), "sandbox"),
            ui::count(leaks, "leak")
        ));
    }
    Ok(if leaks == 0 { status::CLEAN } else { status::FINDING })
}

/// The sandboxes, with the fate of each one's run decided.
fn survey(surveyor: &Surveyor) -> Result<Vec<Sighting>> {
    let resources = surveyor.resources()?;
    let mut sightings = surveyor.attribute(resources, &surveyor.runs()?)?;
    let undecided: HashSet<_> = sightings
        .iter()
        .filter(|found| found.standing == Standing::Undecided)
        .flat_map(|found| found.run.clone())
        .collect();
    if !undecided.is_empty() {
        ui::say(format_args!("sandbox-e2e: watch the Leases of {}", ui::count(undecided.len(), "run")));
        let mut runs = surveyor.runs()?;
        surveyor.decide(&mut runs, |run| undecided.contains(run))?;
        // What came meanwhile is newer than the Leases, and what went is no leak.
        let still: HashSet<_> = surveyor.resources()?.into_iter().map(|resource| resource.uid).collect();
        let resources =
            sightings.into_iter().map(|found| found.resource).filter(|resource| still.contains(&resource.uid));
        sightings = surveyor.attribute(resources.collect(), &runs)?;
    }
    Ok(sightings)
}

/// In a shared namespace, only a sandbox that is known to be a finished run's is a leak.
fn is_leak(standing: Standing, scope: Scope) -> bool {
    match standing {
        Standing::Dead | Standing::Abandoned => true,
        Standing::Nobodys | Standing::NoLease => scope == Scope::Namespace,
        Standing::Kept | Standing::Live | Standing::Undecided | Standing::UnreadableLease => false,
    }
}

/// The objects whose Sandbox is gone, and that do not follow it within the audit's timeout.
fn orphans(surveyor: &Surveyor, sightings: &[Sighting], listing: &mut Dependents) -> Result<Vec<Object>> {
    let settings = &surveyor.backends.settings;
    let namespaces =
        sightings.iter().filter_map(|found| found.resource.namespace.as_deref()).chain([settings.namespace.as_str()]);
    let mut objects = listing.list(&surveyor.cluster, namespaces.collect::<BTreeSet<_>>().into_iter())?;
    let keep_orphans = |objects: &mut Vec<Object>, sandboxes: HashSet<&String>| {
        objects.retain(|object| {
            object.owner_references.iter().any(|owner| owner.kind == "Sandbox" && !sandboxes.contains(&owner.uid))
        });
    };
    keep_orphans(&mut objects, sightings.iter().map(|found| &found.resource.uid).collect());
    if !objects.is_empty() {
        // Their Sandbox may just be newer than the first list.
        keep_orphans(&mut objects, surveyor.resources()?.iter().map(|resource| &resource.uid).collect());
    }
    Ok(surveyor.cluster.await_gone(objects, Deadline::after(settings.audit_timeout))?)
}
