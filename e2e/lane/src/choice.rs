//! Which lane `env` and `down` mean.

use anyhow::{Result, bail};
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::clients::settings::Settings;
use sandbox_harness_core::model::names::RunId;

use crate::state::LaneRecord;
use crate::{Config, Lane, StandingLane};

#[derive(clap::Args)]
pub struct Choice {
    /// Which lane [default: SANDBOX_E2E_LANE, or the only one that is up]
    #[arg(long, ignore_case = true)]
    lane: Option<Lane>,
    /// The lane with this id, whatever the settings say
    #[arg(long, value_name = "ID", conflicts_with = "lane")]
    pub run: Option<RunId>,
}

impl Choice {
    /// Whether neither the flags nor the settings name another lane than this one.
    pub fn admits(&self, record: &LaneRecord, config: &Config) -> Result<bool> {
        if let Some(run) = &self.run {
            return Ok(record.run == *run);
        }
        let Config { environment, settings: Settings { context, namespace, .. }, .. } = config;
        let takes_context = matches!(record.plan.lane, Lane::Kubernetes | Lane::Openshift | Lane::Attach);
        Ok(Lane::named(self.lane, environment)?.is_none_or(|lane| lane == record.plan.lane)
            && context.as_ref().is_none_or(|(_, context)| !takes_context || record.has_context(context, config))
            && (environment.text("OPENSHELL_E2E_SANDBOX_NAMESPACE").is_none()
                || record.namespaces().contains(&**namespace)))
    }

    /// The one lane that is up and is meant: the only one that is admitted, or the one that the settings suit best.
    pub fn find(&self, config: &Config) -> Result<Option<StandingLane>> {
        let environment = &config.environment;
        let mut lanes = Vec::new();
        for lane in StandingLane::list(environment)? {
            if self.admits(&lane.record, config)? {
                lanes.push(lane);
            }
        }
        let Settings { context, namespace, .. } = &config.settings;
        let has_context =
            |record: &LaneRecord| context.as_ref().is_some_and(|(_, context)| record.has_context(context, config));
        let hints: [&dyn Fn(&LaneRecord) -> bool; 3] =
            [&|record| record.is_selected_in(environment), &has_context, &|record| {
                has_context(record) && record.namespaces().contains(&**namespace)
            }];
        for hint in hints {
            if lanes.iter().any(|lane| hint(&lane.record)) {
                lanes.retain(|lane| hint(&lane.record));
            }
        }
        if lanes.len() > 1 {
            bail!("several lanes are up; choose one with --lane or --run:{}", list(&lanes));
        }
        Ok(lanes.pop())
    }

    /// What to say when [`find`](Self::find) has found none.
    pub fn explain_absence(environment: &Environment) -> Result<String> {
        Ok(match &StandingLane::list(environment)?[..] {
            [] => "no lane is up".into(),
            others => {
                format!("no lane is up that fits the flags and settings; --run names one of these:{}", list(others))
            }
        })
    }
}

fn list(lanes: &[StandingLane]) -> String {
    lanes.iter().map(|lane| format!("\n  {}", lane.record.describe())).collect()
}
