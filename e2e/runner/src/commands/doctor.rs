//! `sandbox-e2e doctor`.

use anyhow::{Result, anyhow};
use sandbox_e2e_host::{status, ui};
use sandbox_e2e_lane::checks::Checks;
use sandbox_e2e_lane::{Config, LaneFlags, Plan};
use sandbox_harness_core::clients::environment::Environment;

pub fn main(target: LaneFlags) -> Result<u8> {
    let environment = Environment::default();
    let plan = Plan::asked_for(target, &environment)?;
    let config = Config::read(environment);
    let checks = Checks::make(&plan, config.as_ref().map_err(|error| anyhow!("{error:#}")), true);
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
