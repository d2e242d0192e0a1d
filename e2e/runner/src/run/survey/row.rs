//! Sightings as `audit` and `sweep` print them.

use std::time::Duration;

use sandbox_harness::tooling::store::RunId;
use sandbox_harness::tooling::util::brief;
use serde::Serialize;

use super::{Sighting, Standing};
use crate::sys::ui;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub workspace: String,
    pub namespace: Option<String>,
    pub age_seconds: u64,
    pub run: Option<RunId>,
    pub test: Option<String>,
    pub standing: Standing,
    /// What was found or done.
    pub verdict: &'static str,
    pub why: String,
}

impl Row {
    pub fn new(Sighting { resource, run, claim, standing }: &Sighting, verdict: &'static str) -> Self {
        let hold = resource.is_terminating().then(|| format!("; it is {}", resource.why_it_remains()));
        Self {
            name: resource.sandbox_name().into(),
            workspace: resource.workspace().into(),
            namespace: resource.namespace.clone(),
            age_seconds: resource.age().as_secs(),
            run: run.clone(),
            test: claim.as_ref().map(|claim| claim.test.clone()),
            standing: *standing,
            verdict,
            why: format!("{standing}{}", hold.unwrap_or_default()),
        }
    }

    pub fn table(rows: &[Self]) -> String {
        let dash = || "-".to_owned();
        let cells = rows.iter().map(|row| {
            let age = brief(Duration::from_secs(row.age_seconds.max(1)));
            let (run, test) =
                (row.run.as_ref().map_or_else(dash, RunId::to_string), row.test.clone().unwrap_or_else(dash));
            [
                row.name.clone(),
                row.namespace.clone().unwrap_or_else(dash),
                age,
                run,
                test,
                row.verdict.into(),
                row.why.clone(),
            ]
        });
        ui::table(["SANDBOX", "NAMESPACE", "AGE", "RUN", "TEST", "VERDICT", "WHY"], cells)
    }
}
