//! Finds the lanes that are up, for `run`, `up`, `env` and `down`.

use anyhow::{Result, bail, ensure};
use sandbox_harness::tooling::clients::{Environment, Settings};
use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::brief;

use super::state::{LaneFolder, Record};
use super::{ACTIVE_CONTEXT, CONTEXT, ClusterSource, Lane, Plan};
use crate::sys::ui;

/// A lane that a holder keeps up.
pub struct StandingLane {
    pub folder: LaneFolder,
    pub record: Record,
}

impl StandingLane {
    pub fn list(environment: &Environment) -> Result<Vec<Self>> {
        let lanes = LaneFolder::list(environment)?.into_iter().map(|(folder, record)| Self { folder, record });
        Ok(lanes.filter(|lane| lane.record.idle.is_some() && lane.check().is_ok()).collect())
    }

    /// The lane that `run` set up, if it is up.
    pub fn of(run: &RunId, environment: &Environment) -> Result<Option<Self>> {
        Ok(Self::list(environment)?.into_iter().find(|lane| lane.record.run == *run))
    }

    /// The lane that is up and fits `plan`. It stays up for as long as the result is held.
    pub fn begin_use(plan: &Plan, environment: &Environment) -> Result<Option<Self>> {
        let namespace = Settings::read(environment.clone())?.namespace;
        let lanes = Self::list(environment)?;
        let found = lanes.into_iter().find(|lane| lane.fits(plan, &namespace) && lane.folder.begin_use());
        for name in found.iter().flat_map(|lane| lane.record.outdated_settings(environment)) {
            ui::warn(format_args!(
                "the lane that is up has another {name}; to apply yours, run `sandbox-e2e down` first"
            ));
        }
        Ok(found)
    }

    /// The one lane that the user means: the only one that is up, or the one that the settings single out.
    pub fn choose(wanted: Option<Lane>, environment: &Environment) -> Result<Option<Self>> {
        let mut lanes = Self::list(environment)?;
        lanes.retain(|lane| wanted.is_none_or(|wanted| lane.record.plan.lane == wanted));
        let (kind, namespace) = (environment.text("SANDBOX_E2E_LANE"), Settings::read(environment.clone())?.namespace);
        let context = environment.text(ACTIVE_CONTEXT).or(environment.text(CONTEXT));
        let hints: [&dyn Fn(&Self) -> bool; 3] = [
            &|lane| kind.as_ref().is_some_and(|kind| kind.eq_ignore_ascii_case(&lane.record.plan.lane.to_string())),
            &|lane| lane.variable(CONTEXT) == context.as_deref(),
            &|lane| lane.has_namespace(&namespace) && lane.variable(CONTEXT) == context.as_deref(),
        ];
        for hint in hints {
            if lanes.iter().any(hint) {
                lanes.retain(hint);
            }
        }
        if lanes.len() > 1 {
            let names: Vec<_> = lanes.iter().map(|lane| lane.record.describe()).collect();
            bail!("several lanes are up; choose one with --lane or {CONTEXT}:\n  {}", names.join("\n  "));
        }
        Ok(lanes.pop())
    }

    /// Fails once the lane is going down.
    pub fn check(&self) -> Result<()> {
        ensure!(self.folder.has_owner() && !self.folder.is_stopping(), "the lane went down");
        Ok(())
    }

    /// How to use the lane and how it ends.
    pub fn instructions(&self) -> String {
        format!(
            "  use it     sandbox-e2e run --lane {}, or eval \"$(sandbox-e2e env)\"\n  \
             remove it  sandbox-e2e down; it also goes, with its sandboxes, after {} without use",
            self.record.plan.lane,
            brief(self.record.idle.unwrap_or_default())
        )
    }

    fn fits(&self, wanted: &Plan, namespace: &str) -> bool {
        let own = &self.record.plan;
        let same_cluster = match &wanted.cluster {
            // In a shell that `env` has set up, the context is that of the lane, even of one that it created.
            ClusterSource::Context(context) => self.variable(CONTEXT) == Some(context),
            source => *source == own.cluster,
        };
        let same_api = wanted.api.is_none_or(|api| api == own.api.unwrap_or_default());
        wanted.lane == own.lane
            && same_cluster
            && same_api
            && (own.faults || !wanted.faults)
            && self.has_namespace(namespace)
    }

    /// The sandboxes' namespace differs from the release's if the chart's values say so.
    fn has_namespace(&self, namespace: &str) -> bool {
        self.record.namespace == namespace || self.variable("OPENSHELL_E2E_SANDBOX_NAMESPACE") == Some(namespace)
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.record.local.variables.get(name)?.as_deref()
    }
}
