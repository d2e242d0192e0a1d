//! A lane that is up, as a process other than its supervisor sees it: starting it, or finding it and making sure that it
//! works and is the one that was asked for.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sandbox_e2e_host::interrupt;
use sandbox_e2e_host::tool::own_program;
use sandbox_harness_core::attempt::proxied::Findings;
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::faults::protocol::TurnOrder;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::deadline::{Deadline, brief};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::gateway::connect;
use crate::handle::create_scratch;
use crate::options::{FAULTS, replicas_in};
use crate::orders::LaneOrder;
use crate::runs::{Ending, RunRequest};
use crate::state::{LaneFolder, LaneRecord, is_private};
use crate::takedown::{self, Manner};
use crate::users::other_runs;
use crate::{ClusterSource, Config, GatewaySource, Helm, LaneHandle, Plan, Unfinished, checks, config_folder, inputs};

const LONGEST_SET_UP: Duration = Duration::from_secs(60 * 60);
const REACH: Duration = Duration::from_secs(20);

/// A lane that a supervisor keeps up.
pub struct StandingLane {
    pub folder: LaneFolder,
    pub record: LaneRecord,
    /// While this is open, the lane counts this process as a user.
    supervisor: Option<Control>,
}

impl StandingLane {
    /// Starts the supervisor of a new lane. Unless that is told to [stay up](Self::stay_up), it lasts as long as the result.
    pub fn start(plan: &Plan, run: RunId, config: &Config) -> Result<Self> {
        let folder = LaneFolder::create(&config.environment, &run)?;
        let mut record = LaneRecord::new(run, plan.clone(), config);
        (record.local.scratch, record.local.users_config) = (create_scratch()?, config_folder::of_the_user());
        folder.save(&record)?;
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = config.environment.command(own_program()?);
        command.arg("supervise").arg(&folder.path).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        let mut supervisor = command.spawn().context("could not start the lane's supervisor")?;
        std::thread::spawn(move || supervisor.wait());
        Ok(Self { folder, record, supervisor: Some(Control::over(ours)?) })
    }

    /// Waits until the supervisor that was [started](Self::start) has set the lane up.
    pub fn await_set_up(&mut self, config: &Config) -> Result<()> {
        let joined = self.join(config);
        self.record = self.folder.read()?.context("the lane's record is empty")?;
        ensure!(joined?, "the lane went down at once");
        Ok(self.folder.cease_to_own()?)
    }

    /// Keeps the lane up until it has gone unused for `idle`.
    pub fn stay_up(&mut self, idle: Duration) -> Result<()> {
        self.ask::<()>(&LaneOrder::StayUp(idle))?;
        self.record.idle = Some(idle);
        Ok(())
    }

    /// Takes down the lane that this process has started, and whose sandboxes it has seen to.
    pub fn take_down(self, config: &Config) -> Result<Unfinished> {
        // The supervisor leaves the teardown to this process only if that has begun.
        self.folder.try_begin_teardown();
        self.folder.cease_to_own()?;
        drop(self.supervisor);
        takedown::stop(self.folder, Manner::Audited, config)
    }

    /// The live runs of others that have attached to its gateway.
    pub fn other_runs(&self, config: &Config) -> Result<Vec<String>> {
        other_runs(&LaneHandle::new(self.record.clone(), None, config)?, true)
    }

    /// Waits for the rollback after a test that was killed while it had the release changed.
    pub fn await_rollback(&self, config: &Config) -> Result<()> {
        self.ask(&TurnOrder::AwaitRollback(config.install_timeout * 2))
    }

    /// Gets a run its gateway proxy and its queue for room. The result is the variables for its command, or why the
    /// proxy cannot stand in between.
    pub fn begin_run(&self, request: RunRequest) -> Result<Result<BTreeMap<String, String>, String>> {
        self.ask(&LaneOrder::BeginRun(request))
    }

    /// Returns once all that the command has created through the proxy has been seen to.
    pub fn end_run(&self, ending: Ending) -> Result<Findings> {
        self.ask(&LaneOrder::EndRun(ending))
    }

    /// The tests that wait for room, of one run or of all: a number for each wait, and a sentence.
    pub fn waiting(&self, run: Option<&RunId>) -> Result<Vec<(u64, String)>> {
        self.ask(&LaneOrder::Waiting(run.cloned()))
    }

    /// Counts this process as a user, and says whether the lane is still up.
    pub fn join(&mut self, config: &Config) -> Result<bool> {
        let who = config.settings.leased_run.as_ref().map_or("`sandbox-e2e`".into(), |run| format!("run {run}"));
        let order = LaneOrder::Join(format!("{who} (process {})", std::process::id()));
        let supervisor = match &mut self.supervisor {
            Some(supervisor) => supervisor,
            none => none.insert(self.record.connect()?),
        };
        let joined = supervisor.ask_until(&order, Deadline::after(LONGEST_SET_UP), || interrupt::check().is_err());
        interrupt::check()?;
        Ok(joined?)
    }

    fn ask<T: DeserializeOwned>(&self, order: &impl Serialize) -> Result<T> {
        match &self.supervisor {
            Some(supervisor) => Ok(supervisor.ask_until(order, Deadline::after(LONGEST_SET_UP), || false)?),
            None => Ok(self.record.connect()?.ask(order)?),
        }
    }

    /// They are in the same order each time.
    pub fn list(environment: &Environment) -> Result<Vec<Self>> {
        let mut lanes = LaneFolder::list(environment)?;
        lanes.retain(|(folder, record)| record.idle.is_some() && folder.has_owner() && !folder.is_stopping());
        lanes.sort_by_key(|(_, record)| (!record.is_selected_in(environment), record.run.clone()));
        Ok(lanes.into_iter().map(|(folder, record)| Self { folder, record, supervisor: None }).collect())
    }

    /// The lane that is up and fits `plan`. It stays up for as long as the result is held.
    ///
    /// It is an error if that lane is broken, or was set up from other inputs than `config` names now.
    pub fn begin_use(plan: &Plan, config: &Config) -> Result<Option<Self>> {
        for mut lane in Self::in_place_of(plan, config)?.into_iter().filter(|lane| lane.lacks(plan).is_none()) {
            // One that cannot be joined and is not going down is broken, and the checks say how.
            if lane.join(config).unwrap_or_else(|_| !lane.folder.is_stopping()) {
                return lane.verify(plan, config).map(|()| Some(lane));
            }
        }
        // On a cluster of its own a run can have a second lane, but a namespace has room for one release.
        if let (ClusterSource::Context(_), GatewaySource::Chart) = (&plan.cluster, plan.gateway) {
            Self::refuse_second(plan, config)?;
        }
        Ok(None)
    }

    /// Fails if this lane is up already, but not with the flags of `plan`.
    pub fn refuse_second(plan: &Plan, config: &Config) -> Result<()> {
        for lane in Self::in_place_of(plan, config)? {
            if let Some(flag) = lane.lacks(plan) {
                bail!("{} is up without {flag}\n  {}", lane.record.describe(), lane.how_to_replace());
            }
        }
        Ok(())
    }

    /// Like [`begin_use`](Self::begin_use)'s checks, for a shell that is about to get the lane's settings.
    pub fn verify_for_shell(&self, config: &Config) -> Result<()> {
        let environment = &config.environment;
        let wanted =
            Plan { faults: environment.flag(FAULTS)?, replicas: replicas_in(environment)?, ..self.record.plan.clone() };
        if let Some(flag) = self.lacks(&wanted) {
            bail!("{} is up without {flag}\n  {}", self.record.describe(), self.how_to_replace());
        }
        self.verify(&wanted, &config.with_environment(inputs::adopted(&self.record, environment)))
    }

    /// Fails once the lane has lost a server, or is going down.
    pub fn check(&self) -> Result<()> {
        ensure!(self.folder.has_owner() && !self.folder.is_stopping(), "the lane went down");
        self.ask(&LaneOrder::Check)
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
    fn in_place_of(plan: &Plan, config: &Config) -> Result<Vec<Self>> {
        let (namespace, mut lanes) = (&*config.settings.namespace, Self::list(&config.environment)?);
        lanes.retain(|Self { record, .. }| {
            let same_cluster = match &plan.cluster {
                ClusterSource::Context(context) => record.has_context(context, config),
                source => *source == record.plan.cluster,
            };
            plan.lane == record.plan.lane && same_cluster && record.namespaces().contains(namespace)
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

    fn verify(&self, wanted: &Plan, config: &Config) -> Result<()> {
        let (lane, differences) = (self.record.describe(), inputs::differences(&self.record, config)?);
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
        self.check_health(wanted, config).map_err(|error| anyhow!("{lane} cannot be used: {error:#}\n  {remedy}"))
    }

    fn check_health(&self, wanted: &Plan, config: &Config) -> Result<()> {
        let LaneRecord { plan, local, namespace, run, .. } = &self.record;
        ensure!(is_private(&local.scratch), "its folder {} has gone", local.scratch.display());
        self.check()?;
        let lane = LaneHandle::new(self.record.clone(), None, config)?;
        lane.cluster()?.by(Deadline::after(REACH)).get("/version")?;
        checks::sandbox_api(&lane.cluster()?, wanted, &config.environment)?;
        config_folder::refresh(local)?;
        if plan.gateway == GatewaySource::Chart {
            Helm::new(&lane.cluster_config(), namespace)?.check_unchanged(run)?;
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
