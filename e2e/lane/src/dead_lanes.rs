//! Finds the lanes whose supervisor and reaper have both died, for the next run and for `sweep`.
//!
//! On this machine a lane is dead when nobody holds its lock. From elsewhere, its Lease decides.

use anyhow::Result;
use sandbox_e2e_host::interrupt::Interrupted;
use sandbox_e2e_host::ui;
use sandbox_harness_core::cleanup::row::RowVerdict;
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::policy::owners::OwnerStatus;
use serde::Serialize;

use crate::leftovers::Spared;
use crate::state::{LaneFolder, LaneRecord, in_cluster};
use crate::takedown::{self, Manner};
use crate::{ClusterSource, Config, GatewaySource, Plan, Provider, Unfinished};

/// One lane, and what a sweep did with it.
#[derive(Serialize)]
pub struct LaneRow {
    pub run: RunId,
    pub what: String,
    /// That of the release, on a cluster that outlives its lane.
    pub namespace: Option<String>,
    pub verdict: RowVerdict,
    pub why: String,
    #[serde(skip)]
    owns_gateway: bool,
}

impl LaneRow {
    /// Whether the gateway in `namespace` goes with this lane. One that the lane had only attached to stays.
    pub fn takes_gateway_of(&self, namespace: &str) -> bool {
        self.owns_gateway && self.verdict != RowVerdict::Spared && self.namespace.as_deref() == Some(namespace)
    }

    pub fn table(rows: &[Self]) -> String {
        let cells =
            rows.iter().map(|row| [row.what.clone(), row.run.to_string(), row.verdict.to_string(), row.why.clone()]);
        ui::table(["LANE", "RUN", "VERDICT", "WHY"], cells)
    }
}

/// Removes the dead lanes that `plan` would run into. Their trouble is only a warning for this run.
pub fn clear_way(plan: &Plan, config: &Config) -> Result<()> {
    let sweep = LaneSweep { config, dry_run: false, only: None };
    let installs = plan.gateway == GatewaySource::Chart;
    let mut rows = sweep.local(|record| record.undo.is_empty() || installs && record.plan.cluster == plan.cluster)?;
    if installs && matches!(plan.cluster, ClusterSource::Context(_)) {
        match sweep.in_cluster(&rows) {
            Ok(more) => rows.extend(more),
            Err(error) if error.is::<Interrupted>() => return Err(error),
            Err(error) => ui::warn(format_args!("could not look for dead lanes: {}", ui::describe(&error))),
        }
    }
    for LaneRow { run, what, verdict, why, .. } in rows {
        match verdict {
            RowVerdict::Failed => {
                ui::warn(format_args!("could not remove all of the {what}, left by run {run}: {why}"))
            }
            RowVerdict::Spared => ui::say(format_args!("sandbox-e2e: the {what} belongs to run {run}, and {why}")),
            _ => {}
        }
    }
    Ok(())
}

pub struct LaneSweep<'a> {
    pub config: &'a Config,
    pub dry_run: bool,
    pub only: Option<&'a RunId>,
}

impl LaneSweep<'_> {
    /// Removes the dead lanes of the context that the settings name, and lists leftover Kind and k3d clusters.
    pub fn run(&self) -> Result<Vec<LaneRow>> {
        let mut rows = self.created_clusters()?;
        if let Some((_, context)) = self.config.settings.context.clone() {
            let source = ClusterSource::Context(context);
            rows.extend(self.local(|record| record.plan.cluster == source)?);
            match self.in_cluster(&rows) {
                // The Role for shared namespaces allows no install, and so no look at the records of installs.
                Err(error) if error.downcast_ref().and_then(sandbox_harness_core::Error::http_status) == Some(403) => {
                    ui::say(format_args!("sandbox-e2e: Helm releases of dead runs are not swept: {error}"));
                }
                more => rows.extend(more?),
            }
        }
        Ok(rows)
    }

    /// The dead lanes of this machine that `wanted` accepts.
    fn local(&self, wanted: impl Fn(&LaneRecord) -> bool) -> Result<Vec<LaneRow>> {
        let mut rows = Vec::new();
        for (folder, record) in LaneFolder::list(&self.config.environment)? {
            if wanted(&record) && self.covers(&record.run) && !folder.has_owner() {
                let row = self.remove(&record, || takedown::stop(folder, Manner::UnlessUsed, self.config));
                // A lane that installed nothing is worth a row only if something of its run stays.
                rows.extend(Some(row).filter(|row| !record.undo.is_empty() || row.verdict == RowVerdict::Failed));
            }
        }
        Ok(rows)
    }

    /// The lanes that are recorded in the namespace, but for those in `done`.
    fn in_cluster(&self, done: &[LaneRow]) -> Result<Vec<LaneRow>> {
        let settings = &self.config.settings;
        let Some(cluster) = self.config.cluster()? else { return Ok(Vec::new()) };
        let mut records = in_cluster::list(&cluster, &settings.namespace)?;
        records.retain(|record| self.covers(&record.run) && done.iter().all(|row| row.run != record.run));
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let local = LaneFolder::list(&self.config.environment)?;
        let lives_here = |run: &RunId| local.iter().any(|(folder, record)| record.run == *run && folder.has_owner());
        let watched: Vec<_> =
            records.iter().filter(|record| !lives_here(&record.run)).filter_map(in_cluster::lease_id).collect();

        let mut runs = Runs::read(&cluster, &settings.namespace)?;
        if !watched.is_empty() {
            ui::step("see whether an earlier lane is alive", || Ok(runs.watch(|id| watched.contains(&id))?))?;
        }
        if !self.dry_run {
            let dead: Vec<_> = watched.iter().filter(|id| runs.status(id) == OwnerStatus::Dead).collect();
            dead.into_iter().try_for_each(|id| runs.release(id))?;
        }
        let is_dead = |id: &RunId| matches!(runs.status(id), OwnerStatus::Dead | OwnerStatus::NoLease);
        let judge = |record: &LaneRecord| match in_cluster::lease_id(record) {
            Some(id) if watched.contains(&id) && is_dead(id) => {
                self.remove(record, || takedown::take_down(record.clone(), None, Manner::UnlessUsed, self.config))
            }
            Some(id) if watched.contains(&id) && runs.status(id) != OwnerStatus::Live => {
                row(record, RowVerdict::Spared, runs.status(id).to_string())
            }
            _ => row(record, RowVerdict::Spared, "its lane is alive".into()),
        };
        Ok(records.iter().map(judge).collect())
    }

    /// Another user's run may be alive on the same Docker engine, so these are only listed.
    fn created_clusters(&self) -> Result<Vec<LaneRow>> {
        let mut rows = Vec::new();
        for provider in [Provider::Kind, Provider::K3d] {
            if which::which(provider.program()).and(which::which("docker")).is_err() {
                continue;
            }
            let runs = provider.runs(&self.config.environment).unwrap_or_else(|error| {
                // Usually no Docker engine is running, and the program's last line says so.
                let why = ui::describe(&error).lines().last().unwrap_or_default().trim().to_owned();
                ui::say(format_args!("sandbox-e2e: the clusters of {} are not listed: {why}", provider.program()));
                Vec::new()
            });
            let lanes = LaneFolder::list(&self.config.environment)?;
            for run in runs.into_iter().filter(|run| self.covers(run)) {
                let why = match lanes.iter().find(|(_, record)| record.run == run) {
                    Some((folder, _)) if folder.has_owner() => continue,
                    Some(_) => format!("its run is over; remove it with `{}`", provider.delete_command(&run)),
                    None => "no run in this state folder holds it, so it may be another user's".into(),
                };
                let what = format!("{} cluster {}", provider.program(), run.resource_name());
                rows.push(LaneRow { run, what, namespace: None, verdict: RowVerdict::Left, why, owns_gateway: true });
            }
        }
        Ok(rows)
    }

    fn remove(&self, record: &LaneRecord, take_down: impl FnOnce() -> Result<Unfinished>) -> LaneRow {
        if self.dry_run {
            return row(record, RowVerdict::WouldRemove, "its run is over".into());
        }
        if !record.undo.is_empty() {
            ui::say(format_args!("sandbox-e2e: run {} is over, and has left its lane", record.run));
        }
        let errors = match take_down() {
            Err(in_use) if in_use.is::<Spared>() => return row(record, RowVerdict::Spared, in_use.to_string()),
            Err(error) => vec![error],
            Ok(unfinished) => {
                unfinished.warnings.iter().for_each(ui::warn);
                unfinished.errors
            }
        };
        match errors.iter().map(ui::describe).collect::<Vec<_>>() {
            errors if errors.is_empty() => row(record, RowVerdict::Removed, "its run is over".into()),
            errors => row(record, RowVerdict::Failed, errors.join("\n")),
        }
    }

    fn covers(&self, run: &RunId) -> bool {
        self.only.is_none_or(|only| only == run)
    }
}

fn row(record: &LaneRecord, verdict: RowVerdict, why: String) -> LaneRow {
    let namespace = matches!(record.plan.cluster, ClusterSource::Context(_)).then(|| record.namespace.clone());
    let owns_gateway = record.plan.owns_gateway();
    let what = match &namespace {
        Some(namespace) if owns_gateway => format!("release in namespace {namespace}"),
        Some(namespace) => format!("sandboxes in namespace {namespace}"),
        None => format!("cluster {}", record.run.resource_name()),
    };
    LaneRow { run: record.run.clone(), what, namespace, verdict, why, owns_gateway }
}
