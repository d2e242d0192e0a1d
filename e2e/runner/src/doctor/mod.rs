//! `sandbox-e2e doctor`, whose checks `run` also makes before it changes anything.

mod cluster;
mod tools;

use std::fmt::Display;

use anyhow::{Result, bail};
use sandbox_harness::tooling::{Environment, Settings, redact};

use crate::arguments::Target;
use crate::lane::{ClusterSource, GatewaySource, Plan};
use crate::{status, ui};

pub fn main(target: Target) -> Result<u8> {
    let environment = Environment::default();
    let plan = Plan::new(target, &environment)?;
    let checks = Checks::make(&plan, &environment, true);
    let rows = checks.0.iter().map(|check| {
        let remedy = check.remedy.as_ref().map(|remedy| format!("\nremedy: {remedy}")).unwrap_or_default();
        [check.level.to_owned(), check.name.to_owned(), format!("{}{remedy}", check.detail)]
    });
    ui::result(ui::table(["", "CHECK", "RESULT"], rows));
    let failures = checks.failures().count();
    ui::result(match failures {
        0 => format!("lane {} can run", plan.lane),
        _ => format!("lane {} cannot run: {} failed", plan.lane, ui::count(failures, "check")),
    });
    Ok(if failures == 0 { status::CLEAN } else { status::UNKNOWN })
}

/// Fails with every check that does. Warnings are left to the step that they concern.
pub fn preflight(plan: &Plan, environment: &Environment) -> Result<()> {
    let describe = |check: &Check| {
        let remedy = check.remedy.as_ref().map(|remedy| format!("\n  {remedy}")).unwrap_or_default();
        format!("{}{remedy}", check.detail)
    };
    match Checks::make(plan, environment, false).failures().map(describe).collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        [only] => bail!("{only}"),
        several => bail!("lane {} cannot run:\n{}", plan.lane, several.join("\n")),
    }
}

const FAILED: &str = "FAIL";

struct Check {
    level: &'static str,
    name: &'static str,
    detail: String,
    /// `None` where the detail already says what to do.
    remedy: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    /// Asking each tool for its version takes time, so `run` does without.
    fn make(plan: &Plan, environment: &Environment, with_versions: bool) -> Self {
        let mut checks = Self::default();
        let settings = Settings::read(environment.clone()).map_err(anyhow::Error::from).and_then(|settings| {
            crate::run::lease_duration(environment)?;
            if plan.gateway == GatewaySource::Simulator {
                sandbox_sim::Behaviour::from_environment()?;
            }
            Ok(settings)
        });
        let Some(settings) = checks.require("settings", settings, None, |_| "valid".into()) else { return checks };
        checks.tools(plan, &settings, with_versions);
        if let ClusterSource::Context(_) = plan.cluster {
            checks.cluster(plan, &settings);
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
        self.0.push(Check { level: "warn", name, detail, remedy: Some(remedy.into()) });
    }

    fn failures(&self) -> impl Iterator<Item = &Check> {
        self.0.iter().filter(|check| check.level == FAILED)
    }
}
