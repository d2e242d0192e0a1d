//! What `audit` and `sweep` both print.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use sandbox_e2e_host::ui;
use sandbox_harness_core::cleanup::row::Row;
use sandbox_harness_core::cleanup::runs::Runs;
use sandbox_harness_core::model::item::Noun;
use sandbox_harness_core::model::look::Unchecked;
use sandbox_harness_core::model::names::RunId;
use sandbox_harness_core::util::deadline::brief;

/// Watches the Leases of the `undecided` runs, and says so, as that can take a Lease's whole duration.
pub fn watch(runs: &mut Runs, undecided: &BTreeSet<RunId>) -> Result<()> {
    if !undecided.is_empty() {
        ui::say(format_args!("sandbox-e2e: watch the Leases of {}", ui::count(undecided.len(), "run")));
    }
    Ok(runs.watch(|run| undecided.contains(run))?)
}

pub fn print(rows: &[Row]) {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let cells = rows.iter().map(|row| {
        [
            row.kind.to_string(),
            row.name.clone(),
            or_dash(row.namespace.clone()),
            brief(Duration::from_secs(row.age_seconds.max(1))),
            or_dash(row.run.as_ref().map(RunId::to_string)),
            or_dash(row.test.clone()),
            row.verdict.to_string(),
            row.why.clone(),
        ]
    });
    if !rows.is_empty() {
        ui::result(ui::table(["KIND", "NAME", "NAMESPACE", "AGE", "RUN", "TEST", "VERDICT", "WHY"], cells));
    }
}

/// The rows of sandboxes, and those of providers and workspaces, which the JSON keeps apart.
pub fn split(rows: &[Row]) -> (Vec<&Row>, Vec<&Row>) {
    rows.iter().partition(|row| row.kind == Noun::Sandbox)
}

/// Prints each thing that could not be checked, and returns the words that end the result's last line.
pub fn print_unchecked(unchecked: &Unchecked) -> &'static str {
    unchecked.lines().for_each(|line| ui::error(&anyhow::anyhow!("{line}")));
    if unchecked.is_empty() { "" } else { "; not everything could be checked" }
}
