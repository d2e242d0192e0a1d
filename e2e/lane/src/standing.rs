//! A lane that is up: finding it, and making sure that it works and is the one that was asked for.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use tempfile::NamedTempFile;

use crate::gateway::connect;
use crate::options::{FAULTS, replicas_in};
use crate::state::{LaneFolder, LaneRecord, is_private};
use crate::{ClusterSource, GatewaySource, Helm, LaneHandle, Plan, inputs};
use crate::{checks, config_folder};
use sandbox_e2e_host::presence;
use sandbox_e2e_host::tool::check_server;

const REACH: Duration = Duration::from_secs(20);

/// A lane that a holder keeps up.
pub struct StandingLane {
    pub folder: LaneFolder,
    pub record: LaneRecord,
    /// Names this process to a `down` that it is in the way of.
    presence: Option<NamedTempFile>,
}

impl StandingLane {
    /// They are in the same order each time.
    pub fn list(environment: &Environment) -> Result<Vec<Self>> {
        let mut lanes = LaneFolder::list(environment)?;
        lanes.retain(|(folder, record)| record.idle.is_some() && folder.has_owner() && !folder.is_stopping());
        lanes.sort_by_key(|(_, record)| (!record.is_selected_in(environment), record.run.clone()));
        Ok(lanes.into_iter().map(|(folder, record)| Self { folder, record, presence: None }).collect())
    }

    /// The lane that `run` set up, if it is up.
    pub fn of(run: &RunId, environment: &Environment) -> Result<Option<Self>> {
        Ok(Self::list(environment)?.into_iter().find(|lane| lane.record.run == *run))
    }

    /// The lane that is up and fits `plan`. It stays up for as long as the result is held.
    ///
    /// It is an error if that lane is broken, or was set up from other inputs than `environment` names now.
    pub fn begin_use(plan: &Plan, environment: &Environment) -> Result<Option<Self>> {
        let mut lanes = Self::in_place_of(plan, environment)?.into_iter();
        let Some(mut lane) = lanes.find(|lane| lane.lacks(plan).is_none() && lane.folder.begin_use()) else {
            // On a cluster of its own a run can have a second lane, but a namespace has room for one release.
            if let (ClusterSource::Context(_), GatewaySource::Chart) = (&plan.cluster, plan.gateway) {
                Self::refuse_second(plan, environment)?;
            }
            return Ok(None);
        };
        lane.verify(plan, environment)?;
        let who = environment.text("SANDBOX_E2E_RUN").map_or("`up`".into(), |run| format!("run {run}"));
        let who = format!("{who} (process {})", std::process::id());
        lane.presence = Some(presence::show(&lane.record.local.users(), &who)?);
        Ok(Some(lane))
    }

    /// Fails if this lane is up already, but not with the flags of `plan`.
    pub fn refuse_second(plan: &Plan, environment: &Environment) -> Result<()> {
        for lane in Self::in_place_of(plan, environment)? {
            if let Some(flag) = lane.lacks(plan) {
                bail!("{} is up without {flag}\n  {}", lane.record.describe(), lane.how_to_replace());
            }
        }
        Ok(())
    }

    /// Like [`begin_use`](Self::begin_use)'s checks, for a shell that is about to get the lane's settings.
    pub fn verify_for_shell(&self, environment: &Environment) -> Result<()> {
        let wanted =
            Plan { faults: environment.flag(FAULTS)?, replicas: replicas_in(environment)?, ..self.record.plan.clone() };
        if let Some(flag) = self.lacks(&wanted) {
            bail!("{} is up without {flag}\n  {}", self.record.describe(), self.how_to_replace());
        }
        self.verify(&wanted, &inputs::adopted(&self.record, environment))
    }

    /// Fails once the lane has lost a server, or is going down.
    pub fn check(&self) -> Result<()> {
        ensure!(self.folder.has_owner() && !self.folder.is_stopping(), "the lane went down");
        self.record.local.logs.iter().try_for_each(|log| check_server(log))
    }

    /// How to use the lane and how it ends.
    pub fn instructions(&self) -> String {
        let is_alone = Self::list(&Environment::default()).is_ok_and(|lanes| lanes.len() == 1);
        let which = if is_alone { String::new() } else { format!(" --run {}", self.record.run) };
        format!(
            "  use it     sandbox-e2e run --lane {}, or eval \"$(sandbox-e2e env{which})\"\n  \
             remove it  sandbox-e2e down{which}; it also goes, with its sandboxes, after {} without use, once none is kept",
            self.record.plan.lane,
            brief(self.record.idle.unwrap_or_default())
        )
    }

    /// The lanes of the kind, cluster and namespace that `plan` asks for.
    fn in_place_of(plan: &Plan, environment: &Environment) -> Result<Vec<Self>> {
        let (namespace, mut lanes) = (Settings::read(environment.clone())?.namespace, Self::list(environment)?);
        lanes.retain(|Self { record, .. }| {
            let same_cluster = match &plan.cluster {
                ClusterSource::Context(context) => record.has_context(context, environment),
                source => *source == record.plan.cluster,
            };
            plan.lane == record.plan.lane && same_cluster && record.namespaces().contains(&*namespace)
        });
        Ok(lanes)
    }

    /// A flag of `wanted` that the lane was not started with.
    fn lacks(&self, wanted: &Plan) -> Option<String> {
        let own = &self.record.plan;
        // Which version a context serves is not up to the lane, so the cluster is asked for that later.
        let is_chosen = !matches!(own.cluster, ClusterSource::Context(_));
        let api = wanted.api.filter(|api| is_chosen && *api != own.api.unwrap_or_default());
        let replicas = wanted.replicas.filter(|count| own.replicas != Some(*count));
        (api.map(|api| format!("--sandbox-api {api}")))
            .or((wanted.faults && !own.faults).then(|| "--faults".into()))
            .or(replicas.map(|count| format!("--replicas {count}")))
    }

    fn verify(&self, wanted: &Plan, environment: &Environment) -> Result<()> {
        let (lane, differences) = (self.record.describe(), inputs::differences(&self.record, environment)?);
        let remedy = format!(
            "{}\n  to use it as it is: eval \"$(sandbox-e2e env --run {})\"",
            self.how_to_replace(),
            self.record.run
        );
        ensure!(
            differences.is_empty(),
            "{lane} is up, but is not what the settings describe:\n  {}\n  {remedy}",
            differences.join("\n  ")
        );
        self.check_health(wanted, environment).map_err(|error| anyhow!("{lane} cannot be used: {error:#}\n  {remedy}"))
    }

    fn check_health(&self, wanted: &Plan, environment: &Environment) -> Result<()> {
        let LaneRecord { plan, local, namespace, run, .. } = &self.record;
        ensure!(is_private(&local.scratch), "its folder {} has gone", local.scratch.display());
        self.check()?;
        let lane = LaneHandle::resume(self.record.clone(), None, environment.clone())?;
        lane.cluster()?.by(Deadline::after(REACH)).get("/version")?;
        checks::sandbox_api(&lane.cluster()?, wanted, environment)?;
        config_folder::refresh(local)?;
        if plan.gateway == GatewaySource::Chart {
            Helm::new(lane.cluster_environment(), namespace)?.check_unchanged(run)?;
        }
        // The simulated gateway is one of the servers.
        if plan.gateway != GatewaySource::Simulator {
            connect::await_answer(&lane).context("its gateway does not answer")?;
        }
        Ok(())
    }

    fn how_to_replace(&self) -> String {
        format!("to replace it, first run: sandbox-e2e down --run {}", self.record.run)
    }
}
