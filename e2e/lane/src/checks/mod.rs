//! Checks that a lane can run. `doctor` prints them, and `run` makes them before it changes anything.

mod cluster;
mod kernel;
mod release;
mod storage;
mod tools;

use std::fmt::Display;

use anyhow::{Result, bail};
use sandbox_harness_core::util::redact::redact;

use crate::gateway::simulator;
use crate::{ClusterSource, Config, GatewaySource, Helm, Plan};

pub(super) use self::cluster::sandbox_api;
pub use self::release::InstalledRelease;

/// Makes the checks, and returns all failures in one error. Warnings are not printed.
pub fn preflight(plan: &Plan, config: &Config) -> Result<()> {
    let describe = |check: &Check| {
        let remedy = check.remedy.as_ref().map(|remedy| format!("\n  {remedy}")).unwrap_or_default();
        format!("{}{remedy}", check.detail)
    };
    match Checks::make(plan, Ok(config), false).failures().map(describe).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        [only] => bail!("{only}"),
        several => bail!("lane {} cannot run:\n{}", plan.lane, several.join("\n")),
    }
}

/// Fails if the lane would install a release where there is one. `run` asks once dead lanes are removed.
pub fn refuse_existing_release(plan: &Plan, config: &Config) -> Result<()> {
    let (ClusterSource::Context(_), GatewaySource::Chart) = (&plan.cluster, plan.gateway) else { return Ok(()) };
    Helm::new(config, &config.settings.namespace)?.refuse_existing_gateway()
}

const FAILED: &str = "FAIL";
const WARNED: &str = "warn";

pub struct Check {
    pub level: &'static str,
    pub name: &'static str,
    pub detail: String,
    /// `None` where the detail already says what to do.
    pub remedy: Option<String>,
}

#[derive(Default)]
pub struct Checks(pub Vec<Check>);

impl Checks {
    /// `run` leaves out the checks that take time or that it makes later: the tools' versions and the release.
    pub fn make(plan: &Plan, config: Result<&Config>, for_doctor: bool) -> Self {
        let mut checks = Self::default();
        let config = config.and_then(|config| {
            match plan.gateway {
                GatewaySource::Running => config.settings.gateway.check_agreement(&config.settings.replicas)?,
                GatewaySource::Simulator => simulator::check_settings()?,
                GatewaySource::Chart => {}
            }
            Ok(config)
        });
        let Some(config) = checks.require("settings", config, None, |_| "valid".into()) else { return checks };
        checks.tools(plan, &config.settings, for_doctor);
        if plan.gateway == GatewaySource::Simulator && for_doctor {
            checks.confinement();
        }
        match plan.cluster {
            ClusterSource::Context(_) => checks.cluster(plan, config, for_doctor),
            ClusterSource::Created(_) if for_doctor && checks.failures().next().is_none() => {
                checks.kernel_of_docker(&config.environment);
            }
            _ => {}
        }
        checks
    }

    /// Records `result`, and passes its value on to the checks that depend on it.
    fn require<T, E: Display>(
        &mut self,
        name: &'static str,
        result: Result<T, E>,
        remedy: Option<&str>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        self.0.push(match &result {
            Ok(value) => Check { level: "ok", name, detail: describe(value), remedy: None },
            Err(error) => Check {
                level: FAILED,
                name,
                detail: redact(format!("{error:#}").trim()),
                remedy: remedy.map(String::from),
            },
        });
        result.ok()
    }

    /// Records a check whose success is a line of text.
    fn expect<E: Display>(&mut self, name: &'static str, result: Result<String, E>, remedy: &str) {
        self.require(name, result, Some(remedy), String::clone);
    }

    fn warn(&mut self, name: &'static str, detail: String, remedy: &str) {
        self.0.push(Check { level: WARNED, name, detail, remedy: Some(remedy.into()) });
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Check> {
        self.0.iter().filter(|check| check.level == WARNED)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.0.iter().filter(|check| check.level == FAILED)
    }
}
