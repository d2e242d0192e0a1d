//! Keeps a lane up after the process that set it up has exited.
//!
//! That process hands the lane to `sandbox-e2e hold`, which renews the Lease, runs the port-forward and
//! keeps the servers alive. The holder undoes nothing: when it exits, for whatever reason, its helper does.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::util::deadline::brief;

use crate::gateway::connect;
use crate::state::LaneFolder;
use crate::users::Activity;
use crate::{ClusterSource, GatewaySource, LaneHandle};
use sandbox_e2e_host::background::{self, Background};
use sandbox_e2e_host::tool::check_server;
use sandbox_e2e_host::{interrupt, reaper, ui};

const HOLDER_START: Duration = Duration::from_secs(180);
const STOP_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_USE_INTERVAL: Duration = Duration::from_secs(5);

/// How long a lane may go unused, unless `up --idle` says otherwise.
pub fn default_idle(environment: &Environment) -> Result<Duration> {
    Ok(environment.duration("SANDBOX_E2E_IDLE", Duration::from_secs(2 * 60 * 60))?)
}

impl LaneHandle {
    /// Starts the holder. After that, call [`let_go`](Self::let_go); after a failure, tear the lane down.
    pub fn start_holder(&mut self, idle: Duration) -> Result<()> {
        self.update(|record| {
            record.store_variables(&self.environment);
            record.local.logs = self.servers.iter().map(|server| server.log.clone()).collect();
        })?;
        let folder = self.own_folder()?;
        // The servers' reapers now wait for the holder's end too.
        Background::start("hold", &folder.path, reaper::keep_alive_handle()?.into(), HOLDER_START)?;
        // The holder has stored its own ports. Others use the lane from the moment that it has an idle time.
        let stored = folder.read()?.context("the lane's record is empty")?;
        self.update(|record| {
            *record = stored;
            record.idle = Some(idle);
        })
    }

    /// Leaves the lane to its holder.
    pub fn let_go(self) {
        // Dropping a server would kill it.
        std::mem::forget(self.servers);
        self.helper.into_iter().for_each(Background::kill);
    }
}

/// What `sandbox-e2e hold` does. It returns when the lane should go down.
pub fn hold(path: &Path) -> Result<()> {
    background::detach()?;
    let folder = LaneFolder::open(path)?;
    let record = folder.read()?.context("the lane's record is empty")?;
    let is_chart = record.plan.gateway == GatewaySource::Chart;
    // Nothing is left of a local lane that has lost a server. Other lanes keep their sandboxes.
    let vital = if record.plan.cluster == ClusterSource::ControlPlane { record.local.logs.clone() } else { Vec::new() };
    let mut lane = LaneHandle::resume(record, Some(folder), Environment::default())?;
    lane.take_ownership()?;
    lane.resume_renewal()?;
    if is_chart {
        connect::connect(&mut lane)?;
        connect::await_answer(&lane)?;
    }
    let mut activity = Activity::new(&lane)?;
    background::report_ready();

    let (mut unused_since, mut next_look) = (Instant::now(), Instant::now());
    loop {
        if !lane.helper.as_mut().is_some_and(Background::is_running) {
            lane.start_helper()?;
        }
        let folder = lane.own_folder()?;
        if let Some(reason) = interrupt::reason() {
            ui::say(format_args!("sandbox-e2e: {reason}"));
            return Ok(());
        } else if folder.is_stopping() {
            return Ok(());
        } else if let Err(error) = vital.iter().try_for_each(|log| check_server(log))
            // A run that is using the lane notices too, and first saves the servers' logs.
            && folder.request_stop()?
        {
            return Err(error);
        }
        // `up` may have changed the idle time.
        let idle = if Instant::now() >= next_look { folder.read()?.and_then(|record| record.idle) } else { None };
        if let Some(idle) = idle {
            if activity.has_happened(folder) {
                unused_since = Instant::now();
            } else if unused_since.elapsed() >= idle && !activity.would_lose_kept() && folder.request_stop()? {
                ui::say(format_args!("sandbox-e2e: the lane was not used for {}", brief(idle)));
            }
            next_look = Instant::now() + (idle / 10).min(LONGEST_USE_INTERVAL);
        }
        std::thread::sleep(STOP_INTERVAL);
    }
}
